"""Between a cloud and the named columns that most formats store."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointdata.cloud import Columns, PointCloud, Source
from pointdata.errors import DataError
from pointdata.formats import names
from pointdata.formats.registry import Output

_RGB, _NORMAL = ["red", "green", "blue"], ["nx", "ny", "nz"]
_DEGREES = "+proj=longlat +ellps=WGS84 +type=crs"


def from_columns(
    columns: Columns, path: Path, format: str, block: np.ndarray | None = None, **source: Any
) -> PointCloud:
    """Split coordinates from fields. `block` is x, y and z as one (N, 3) array, if they are one."""
    axes = names.axes(columns)
    if not axes:
        raise DataError(f"no x, y and z among the columns {names.listed(columns)}")
    for axis in axes:
        if columns[axis].ndim != 1 or columns[axis].dtype.kind not in "iuf":
            raise DataError(f"the coordinate {axis!r} must be one number a point")
    with np.errstate(invalid="ignore"):
        if block is None:
            pos = np.stack([columns[axis] for axis in axes], axis=1, dtype=np.float64)
        else:
            pos = np.ascontiguousarray(block, np.float64)
    if names.plain(axes[0]).startswith("lon") and not source.get("crs_text"):
        source["crs_text"] = _DEGREES
    fields = {name: native(values) for name, values in columns.items() if name not in axes}
    types = {name: values.dtype.newbyteorder("=") for name, values in columns.items()}
    return PointCloud(pos, fields, Source(path, format, columns=types, axes=axes, **source))


def to_columns(cloud: PointCloud, axes: Sequence[str] | None = None) -> Columns:
    """Coordinates and fields, in the source's order and types wherever that loses nothing."""
    source, columns = cloud.source, dict(cloud.fields)
    renamed = dict(zip(source.axes, axes or source.axes, strict=True))
    narrow = [cast(cloud.pos[:, i], source.columns.get(a, "f8")) for i, a in enumerate(renamed)]
    exact = all(same(narrow[i], cloud.pos[:, i]) for i in range(3))
    for i, axis in enumerate(renamed.values()):
        if axis in columns:
            raise DataError(f"the field {axis!r} has the name of a coordinate")
        columns[axis] = narrow[i] if exact else cloud.pos[:, i]
    order = [renamed.get(name, name) for name in source.columns or source.axes]
    return {name: columns[name] for name in [*order, *columns] if name in columns}


def flatten(columns: Columns, output: Output, kinds: str = "biuf") -> Columns:
    """One value a point in each column: (N, k) becomes name_0, name_1... and bool a byte."""
    flat = []
    for name, values in columns.items():
        if values.dtype.kind not in kinds:
            output.lose(f"the field {name!r}, of type {values.dtype}")
            continue
        values = storable(unpacked(name, values))
        if values.ndim == 1:
            flat.append((name, values))
        else:
            parts = values.reshape(len(values), math.prod(values.shape[1:])).T
            flat += [(f"{name}_{i}", part) for i, part in enumerate(parts)]
    return named(flat)


def named(pairs: Sequence[tuple[str, np.ndarray]]) -> Columns:
    columns = dict(pairs)
    if len(columns) < len(pairs):
        every = [name for name, _ in pairs]
        raise DataError(f"two columns are called {max(every, key=every.count)!r}")
    return columns


def one_word(columns: Columns) -> Columns:
    """The same columns under names that fit a header split by spaces."""
    return named([("_".join(name.split()) or "unnamed", v) for name, v in columns.items()])


def unpacked(name: str, values: np.ndarray) -> np.ndarray:
    """Colour that PCD packs into a float, as the integer it is: as a float it may be NaN."""
    packed = name.lower() in ("rgb", "rgba") and values.dtype == np.float32 and values.ndim == 1
    return values.view(np.uint32) if packed else values


def storable(values: np.ndarray) -> np.ndarray:
    wider = {"bool": "u1", "float16": "f4"}.get(values.dtype.name)
    return values.astype(wider) if wider else native(values)


def native(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Convert without warnings; check the result with `same`."""
    with np.errstate(invalid="ignore", over="ignore"):
        return values.astype(dtype, copy=False)


def same(converted: np.ndarray, values: np.ndarray) -> bool:
    """Whether a `cast` lost nothing. Both ways, as NumPy compares big integers as floats."""
    return converted is values or (
        np.array_equal(converted, values, equal_nan=True)
        and np.array_equal(cast(converted, values.dtype), values, equal_nan=True)
    )


def records(columns: Columns, order: Any = "<") -> np.ndarray:
    """Interleave columns into a packed structured array."""
    dtype = [(name, v.dtype.newbyteorder(order), v.shape[1:]) for name, v in columns.items()]
    table = np.empty(len(next(iter(columns.values()))), dtype)
    for name, values in columns.items():
        table[name] = values
    return table


def name_columns(
    values: Sequence[np.ndarray], given: Sequence[str] | None = None, *, pts: bool = False
) -> Columns:
    """Name headerless columns as `given`, or else as far as their values leave no doubt."""
    if given is not None and len(given) != len(values):
        raise DataError(f"{len(given)} columns were named, but it has {len(values)}")
    if len(values) < 3:
        raise DataError(f"a point cloud needs three columns, but it has {len(values)}")
    if given is None:
        sample = [column[:: len(column) // 10_000 + 1] for column in values[3:]]
        known = _guess(sample, pts) if all(c.dtype.kind in "iuf" for c in sample) else []
        given = ["x", "y", "z", *known]
        given = [*given, *(f"column{i + 1}" for i in range(len(given), len(values)))]
    return named(list(zip(given, values, strict=True)))


def _guess(rest: list[np.ndarray], pts: bool) -> list[str]:
    """Names for the first of the columns after x, y and z."""
    if pts and len(rest) in (1, 4) and (len(rest) == 1 or _is_color(rest[1:])):
        return ["intensity", *_RGB][: len(rest)]
    if len(rest) == 4 and not _is_normal(rest[:3]):  # intensity first, or a label last?
        if _is_color(rest[1:]) and not _is_color(rest[:1]) and not _is_codes(rest[3]):
            return ["intensity", *_RGB]
        if not _is_codes(rest[3]) or any(map(_is_codes, rest[:3])):
            return []
    found: list[str] = []
    while len(triple := rest[len(found) : len(found) + 3]) == 3:
        if "nx" not in found and _is_normal(triple):
            found += _NORMAL
        elif "red" not in found and _is_color(triple):
            found += _RGB
        else:
            break
    if found and len(rest) == len(found) + 1 and _is_codes(rest[-1]):
        found.append("label")
    return found


def _is_normal(triple: list[np.ndarray]) -> bool:
    length = np.linalg.norm(np.array(triple, np.float64), axis=0)
    length = length[length > 0]
    return len(length) > 0 and bool(np.mean(abs(length - 1) < 0.02) > 0.95)


def _is_color(columns: list[np.ndarray]) -> bool:
    return all(same(cast(column, np.uint8), column) for column in columns)


def _is_codes(column: np.ndarray) -> bool:
    codes = np.unique(column[np.isfinite(column)])
    return len(codes) <= 64 and same(cast(codes, np.int32), codes)
