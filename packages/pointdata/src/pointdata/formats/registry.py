"""Which module handles which suffix, and how their failures reach the user."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pointdata.errors import DataError
from pointdata.extras import needs_extra

_MODULES = {
    **dict.fromkeys([".las", ".laz"], "las"),
    ".ply": "ply",
    ".pcd": "pcd",
    **dict.fromkeys([".xyz", ".txt", ".pts", ".csv", ".tsv", ".asc"], "text"),
    **dict.fromkeys([".npy", ".npz", ".h5", ".hdf5"], "arrays"),
    ".bin": "kitti",
}
SUFFIXES = tuple(_MODULES)

logger = logging.getLogger(__name__)


def is_text(path: Path) -> bool:
    return _MODULES.get(path.suffix.lower()) == "text"


def is_las(path: Path) -> bool:
    return _MODULES.get(path.suffix.lower()) == "las"


def format_of(path: Path) -> ModuleType:
    """The module with `read(path, columns)` and `write(path, cloud, output)` for this suffix."""
    if path.suffix.lower() not in _MODULES:
        raise DataError(f"unknown format {path.suffix!r}; use one of {' '.join(SUFFIXES)}")
    with needs_extra("pointdata", "laz") if is_las(path) else nullcontext():
        return import_module(f"pointdata.formats.{_MODULES[path.suffix.lower()]}")


@contextmanager
def blame(path: Path | None, doing: str = "") -> Iterator[None]:
    """Turn a failure into a `DataError` that names the file; libraries raise many other types."""
    prefix = f"{path}: " if path else ""
    try:
        yield
    except DataError as error:
        if str(error).startswith(prefix):
            raise
        raise DataError(f"{prefix}{error}") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise DataError(f"{prefix}{error.strerror}") from error
        raise DataError(f"{prefix}{doing}{str(error) or type(error).__name__}") from error


CORRUPT = "truncated or corrupt: "


def require_bytes(count: int, each: int, available: int, what: str = "points") -> None:
    """Refuse a header's count before anything is allocated for it."""
    if count < 0 or count * each > available:
        raise DataError(
            f"{CORRUPT}the header claims {count} {what}, but the file has room for at most "
            f"{max(available, 0) // max(each, 1)}"
        )


def require_count(claimed: int, found: int, what: str = "points") -> None:
    if claimed != found:
        raise DataError(f"{CORRUPT}the header claims {claimed} {what}, but the file holds {found}")


@dataclass(frozen=True)
class Output:
    """The file that the user asked for, while a format writes its temporary stand-in."""

    path: Path
    allow_loss: bool = False
    encoding: str | None = None
    _lost: set[str] = field(default_factory=set)

    def lose(self, what: str) -> None:
        """Refuse to go on without `what`, unless loss is allowed."""
        if not self.allow_loss:
            raise DataError(
                f"{self.path.suffix} cannot hold {what}; choose another format or allow the loss "
                "(allow_loss=True, --allow-loss)"
            )
        if what not in self._lost:
            self._lost.add(what)
            logger.warning(f"{self.path} is written without {what}.")

    def choose_encoding(self, default: str, *choices: str) -> str:
        if self.encoding not in (None, *choices):
            raise DataError(f"the encoding must be one of {', '.join(choices)}")
        return self.encoding or default
