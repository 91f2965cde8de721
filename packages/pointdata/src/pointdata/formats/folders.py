"""Which files of a folder are point clouds, and which only accompany one."""

import os
import re
from pathlib import Path

from pointdata.errors import DataError
from pointdata.formats.registry import SUFFIXES, blame

_HIDDEN = re.compile(r"^[.~]|^__MACOSX$|\.(tmp|part|partial)\.\w+$", re.I)
_NOTES = re.compile(r"(readme|licen[cs]e|calib|poses|times)\.txt", re.I)


def label_paths(path: Path) -> list[Path]:
    """Where data sets keep the labels of a `.bin` or `.npy` file, best first."""
    folder, suffix = path.absolute().parent, path.suffix.lower()
    found = []
    if suffix == ".bin":
        if folder.name == "velodyne":
            found.append(folder.with_name("labels") / f"{path.stem}.label")
        found += [folder / f"{path.stem}.label", folder / f"{path.stem}.LABEL"]
    if suffix == ".npy" and path.stem.endswith("_vert"):
        found.append(folder / f"{path.stem.removesuffix('_vert')}_sem_label.npy")
    if suffix in (".bin", ".npy") and folder.name in ("points", "velodyne"):
        found.append(
            folder.with_name("semantic_mask" if suffix == ".bin" else "labels") / path.name
        )
    return found


def companions(path: str | os.PathLike[str]) -> list[Path]:
    """The other files that `read(path)` reads: its label file, if it has one."""
    return [labels for labels in label_paths(Path(path)) if labels.is_file()][:1]


def list_files(folder: str | os.PathLike[str]) -> list[Path]:
    """The point-cloud files in `folder` and below, sorted. A file lists itself.

    Left out are hidden and temporary files, label files that accompany a cloud, and `.txt` files
    of notes rather than numbers.
    """
    return clouds_and_notes(Path(folder), (".txt",))[0]


def clouds_and_notes(folder: Path, suffixes: tuple[str, ...]) -> tuple[list[Path], list[Path]]:
    """As `list_files`, and apart from those, the files with `suffixes` that hold words."""
    if folder.is_file():
        return [folder], []
    if not folder.is_dir():
        raise DataError(f"{folder}: no such file or folder")

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename}: {error.strerror}") from error

    found, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _HIDDEN.search(name))
        found += [Path(parent, name) for name in files if not _HIDDEN.search(name)]
    found = [path for path in found if path.suffix.lower() in SUFFIXES]
    labels = {labels for path in found for labels in label_paths(path)}
    found = sorted(p for p in found if p.absolute() not in labels and not _NOTES.fullmatch(p.name))
    notes = {path for path in found if path.suffix.lower() in suffixes and _is_note(path)}
    return [path for path in found if path not in notes], sorted(notes)


def _is_note(path: Path) -> bool:
    from pointdata.formats.text import is_prose

    try:
        with blame(path):
            return is_prose(path)
    except DataError:
        return False  # reading it will say what is wrong
