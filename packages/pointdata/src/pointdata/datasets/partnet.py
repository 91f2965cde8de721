"""PartNet's semantic segmentation release, read from its HDF5 files one shape at a time."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from pointdata.datasets.base import Dataset, Sample, Schema
from pointdata.datasets.cache import content_digest
from pointdata.datasets.options import DataOptions
from pointdata.datasets.shapes import ShapeFraming
from pointdata.datasets.sources import (
    check_shape,
    checked_labels,
    checked_points,
    listed_files,
    open_h5,
    reading,
)
from pointdata.datasets.splits import SPLITS, Splits, without_empty
from pointdata.errors import DataError

# How many parts each category has at each of its levels, not counting label 0, "other".
PART_COUNTS = {
    "Bag": {1: 3},
    "Bed": {1: 3, 2: 9, 3: 14},
    "Bottle": {1: 5, 3: 8},
    "Bowl": {1: 3},
    "Chair": {1: 5, 2: 29, 3: 38},
    "Clock": {1: 5, 3: 10},
    "Dishwasher": {1: 2, 2: 4, 3: 6},
    "Display": {1: 2, 3: 3},
    "Door": {1: 2, 2: 3, 3: 4},
    "Earphone": {1: 5, 3: 9},
    "Faucet": {1: 7, 3: 11},
    "Hat": {1: 5},
    "Keyboard": {1: 2},
    "Knife": {1: 4, 3: 9},
    "Lamp": {1: 17, 2: 27, 3: 40},
    "Laptop": {1: 2},
    "Microwave": {1: 2, 2: 4, 3: 5},
    "Mug": {1: 3},
    "Refrigerator": {1: 2, 2: 5, 3: 6},
    "Scissors": {1: 2},
    "StorageFurniture": {1: 6, 2: 18, 3: 23},
    "Table": {1: 10, 2: 41, 3: 50},
    "TrashCan": {1: 4, 3: 10},
    "Vase": {1: 3, 3: 5},
}
_FOLDERS = {f"{name}-{n}": (name, n) for name, levels in PART_COUNTS.items() for n in levels}

_LAYOUT = (
    "sem_seg_h5/<Category>-<level>/<split>_files.txt naming h5 files with data (S, N, 3), "
    "data_num (S,) and label_seg (S, N)"
)


class _Shape(NamedTuple):
    path: Path
    row: int
    size: int
    category: str


class PartNet(Dataset):
    """Every category of a level in one label space, as in the paper, or one category as in the
    official benchmark, which trains on "other" too and leaves the points as stored."""

    kind: ClassVar[str] = "partnet"
    layouts: ClassVar[tuple[str, ...]] = (_LAYOUT,)
    absent_parts = "skip"

    @staticmethod
    def recognises(root: Path) -> bool:
        return bool(_category_folders(root))

    def __init__(self, root: Path, options: DataOptions, seed: int = 0) -> None:
        folders = _category_folders(root)
        self._counts, level, self._single = _selection(root, options)
        present = [name for name in self._counts if (name, level) in folders]
        if not present:
            wanted = next(iter(self._counts)) if self._single else "<Category>"
            raise DataError(f"{root} has no folder {wanted}-{level}. Expected {_LAYOUT}.")

        self._shapes: dict[str, _Shape] = {}
        self._files: list[Path] = []
        splits: Splits = {split: [] for split in SPLITS}
        for name in present:
            for split in SPLITS:
                for path in listed_files(folders[name, level] / f"{split}_files.txt", _LAYOUT):
                    splits[split] += self._index(path, name)
        self.splits = without_empty(splits)
        self.split_origin = "the folder's own lists"
        if len(present) < len(self._counts):
            self.split_origin += f", for {len(present)} of {len(self._counts)} categories"
        self.framing = ShapeFraming(options.points or 10_000, options.resample, not self._single)
        self.schema = _schema(self._counts, self._single)

    def load(self, name: str) -> Sample:
        path, row, size, category = self._shapes[name]
        with open_h5(path, _LAYOUT) as file, reading(f"{path}, shape {row}", _LAYOUT):
            pos = checked_points(file["data"][row, :size])
            own = checked_labels(
                file["label_seg"][row, :size], size, range(self._counts[category] + 1)
            )
        classes = np.array([0 if self._single else -1, *self.schema.categories[category]], np.int64)
        return Sample(pos, pos[:, :0], classes[own], list(self._counts).index(category))

    def draw(self, name: str, rng: np.random.Generator) -> Sample:
        """With all categories, each shape's labelled points share the same total weight."""
        sample = super().draw(name, rng)
        if self._single:
            return sample
        labelled = sample.labels >= 0
        weights = labelled * (len(labelled) / max(int(labelled.sum()), 1))
        return replace(sample, weights=weights.astype(np.float32))

    def fingerprint(self) -> str:
        return content_digest(self._files, _LAYOUT)

    def _index(self, path: Path, category: str) -> list[str]:
        """Notes where the file's shapes are, and returns their names."""
        with open_h5(path, _LAYOUT) as file:
            check_shape("points", file["data"], None, None, 3)
            count, width, _ = file["data"].shape
            check_shape("labels", file["label_seg"], count, width)
            sizes = file["data_num"][:].reshape(-1)
            if len(sizes) != count or not ((sizes >= 1) & (sizes <= width)).all():
                raise DataError(f"data_num must hold {count} sizes from 1 to {width}")
        shapes = {
            f"{category}/{path.stem}/{row}": _Shape(path, row, int(size), category)
            for row, size in enumerate(sizes)
        }
        self._shapes.update(shapes)
        self._files.append(path)
        return list(shapes)


def _category_folders(root: Path) -> dict[tuple[str, int], Path]:
    candidates = [root, *root.glob("*-[123]"), *root.glob("sem_seg_h5/*-[123]")]
    return {
        _FOLDERS[path.name]: path
        for path in candidates
        if path.name in _FOLDERS and (any(path.glob("*_files.txt")) or any(path.glob("*.h5")))
    }


def _selection(root: Path, options: DataOptions) -> tuple[dict[str, int], int, bool]:
    """The part count of each category to learn, the level, and whether one was singled out.
    The path of a category's own folder names both the category and the level."""
    category, level = _FOLDERS.get(root.name, (None, options.level))
    category = options.category or category
    counts = {name: levels[level] for name, levels in PART_COUNTS.items() if level in levels}
    if category is None:
        return counts, level, False
    for name, count in counts.items():
        if name.casefold() == category.casefold():
            return {name: count}, level, True
    raise DataError(f"PartNet has no {category!r} at level {level}, only {', '.join(counts)}.")


def _schema(counts: dict[str, int], single: bool) -> Schema:
    names = ["other"] if single else []
    categories = {}
    for category, count in counts.items():
        categories[category] = tuple(range(len(names), len(names) + count))
        names += [f"{category}/{label}" for label in range(1, count + 1)]
    return Schema(
        class_names=tuple(names),
        class_codes=tuple(range(len(names))),
        categories=categories,
        unscored=(0,) if single else (),
    )
