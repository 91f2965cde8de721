"""XYZ, TXT, PTS and CSV."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointdata.cloud import Columns, PointCloud, Source
from pointdata.errors import DataError
from pointdata.formats import impostors, names, table
from pointdata.formats.headers import to_utf8
from pointdata.formats.layout import COMMENT, COUNT, Layout, detect, is_comment, is_point
from pointdata.formats.registry import Output, require_count

_HEAD = 1 << 18
_ADVICE = "name the columns in order (columns=, --columns)"
_SWAP = str.maketrans(".,", ",.")
_FORMULA = ("=", "+", "-", "@")  # a spreadsheet runs text that starts so, unless ' precedes it


def _head(data: bytes) -> list[str]:
    lines = data[:_HEAD].decode("utf-8", "replace").split("\n")
    return lines[:-1] if len(data) > _HEAD else lines


def is_prose(path: Path) -> bool:
    """Whether a file has text, but hardly a line that could be a point."""
    with path.open("rb") as file:
        lines = to_utf8(file.read(_HEAD // 16)).decode("utf-8", "replace").splitlines()
    lines = [line for line in lines if line.strip() and not is_comment(line)][-20:]
    points = list(map(_may_be_point, lines))
    return bool(lines) and 2 * sum(points) < len(lines) and not points[-1]


def _may_be_point(line: str) -> bool:
    """True for a damaged row too, or one whose numbers have units or thousands separators."""
    numerals = len(re.findall(r"(?:^|[\s,;|])[-+]?\d", line)) >= 3
    numerals = numerals and 2 * sum(map(str.isalpha, line)) < sum(map(str.isdigit, line))
    return "\0" in line or ((numerals or is_point(line)) and "=" not in line)


def names_its_axes(path: Path) -> bool:
    """Whether a file has a header with x, y and z."""
    with path.open("rb") as file:
        return bool(names.axes(detect(_head(to_utf8(file.read(2 * _HEAD)))).header or []))


def read(path: Path, columns: Sequence[str] | None = None) -> PointCloud:
    from pointdata.formats.rows import read_rows

    data = path.read_bytes()
    marked = not data.isascii() and data.decode("utf-8-sig", "ignore").encode() != data
    data = to_utf8(data)
    layout = detect(_head(data), columns)
    layout.marked_encoding = marked
    start = _start(data, layout)
    if layout.delimiter != "," and data.find(b".", start) < 0 <= data.find(b",", start):
        layout.decimal = ","
    given = list(columns) if columns else layout.header
    if given and not names.axes(given):
        raise DataError(f"no x, y and z among the columns {names.listed(given)}; {_ADVICE}")
    axes = [given.index(axis) for axis in names.axes(given)] if given else [0, 1, 2]
    numeric = [i for i in axes if i < layout.width]
    values = read_rows(
        memoryview(data)[start:],
        layout.width,
        layout.delimiter,
        layout.decimal,
        line=layout.first_row + 1,
        numeric=numeric,
        **_filters(layout),
    )
    layout.points = len(values[0])
    if layout.count is not None and layout.count != layout.points:
        scans = re.findall(rb"\n *(\d+)[ \r]*(?=\n)", data[start:])  # each scan has its count
        require_count(layout.count + sum(map(int, scans)), layout.points)
    _refuse_impostors(values, numeric, layout, bool(given))
    found = _name(values, given, path)
    found = {_unescape(k): _map_text(_unescape, v) for k, v in found.items()}
    return table.from_columns(found, path, "text", header=layout)


def _refuse_impostors(
    values: list[np.ndarray], axes: list[int], layout: Layout, named: bool
) -> None:
    if not named and impostors.starts_with_point_numbers(values):
        raise DataError(
            f"it has no header, and its first column looks like point numbers, not x; {_ADVICE}, "
            "as in id,x,y,z or, for northings first, id,y,x,z"
        )
    if not layout.header and impostors.starts_with_column_numbers(values):
        raise DataError(
            "its first row looks like a data frame's column numbers: put names such as x,y,z in "
            "its place or, if it is a point, above it"
        )
    if row := impostors.summary_row(values, axes):
        raise DataError(f"its {row} sums up the others: delete that row")


def _start(data: bytes, layout: Layout) -> int:
    start = 0
    for _ in range(layout.first_row):
        start = data.find(b"\n", start) + 1 or len(data)
    return start


def _filters(layout: Layout) -> dict[str, Any]:
    """The patterns of the lines to skip among the rows, and of those to keep."""
    skip = [COUNT] if layout.count is not None else []
    if layout.header:  # files joined end to end repeat it
        skip.append("^" + re.sub(r"([^\w\s\x80-\U0010ffff])", r"\\\1", layout.header_line.strip()))
    return {"skip": "|".join(skip), "keep": layout.marked_row}


def _as_spelt(source: Source, columns: Columns, delimiter: str) -> dict[str, Any]:
    """The source file's own cells, with decimal points, for the columns of numbers that still
    equal them. A number alone cannot tell 007 from 7, or an empty cell from nan."""
    import pyarrow.compute as pc

    from pointdata.formats.rows import read_cells, read_rows

    layout, count = source.header, len(next(iter(columns.values())))
    if source.path is None or count != layout.points or not count:
        return {}
    try:
        data = to_utf8(source.path.read_bytes())
        rows = memoryview(data)[_start(data, layout) :], layout.width, layout.delimiter
        values = read_rows(*rows, layout.decimal, numeric=[], **_filters(layout))
        cells = read_cells(*rows, count, **_filters(layout))
    except (OSError, DataError):  # it has been moved or changed since
        return {}
    empty = "nan" if delimiter == " " else ""
    return {
        name: pc.if_else(pc.equal(text, ""), empty, pc.replace_substring(text, ",", "."))
        for name, numbers, text in zip(source.columns, values, cells, strict=False)
        if name in columns and len(text) == count and _same_numbers(numbers, columns[name])
    }


def _same_numbers(a: np.ndarray, b: np.ndarray) -> bool:
    return "U" not in (a.dtype.kind, b.dtype.kind) and table.same(a, b)


def _name(values: list[np.ndarray], given: list[str] | None, path: Path) -> Columns:
    while len(values) > 3 and values[-1].dtype.kind == "f" and np.isnan(values[-1]).all():
        if given and given[len(values) - 1 :] not in ([], [""]):
            break
        values = values[:-1]  # after a trailing delimiter
        given = given and given[: len(values)]
    if given:
        if len(given) != len(values):
            raise DataError(
                f"{len(given)} columns are named ({names.listed(given)}), but the rows have "
                f"{len(values)} values; {_ADVICE}"
            )
        given = [name or f"column{i + 1}" for i, name in enumerate(given)]
    return table.name_columns(values, given, pts=path.suffix.lower() == ".pts")


def _escape(text: str) -> str:
    bare = text.lstrip("'")
    runs = len(bare) > 1 and bare.startswith(_FORMULA) and not names.NUMBER.fullmatch(text)
    return f"'{text}" if runs else text


def _unescape(text: str) -> str:
    return text[1:] if text[:1] == "'" and _escape(text[1:]) == text else text


def _map_text(function: Callable[[str], str], values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "U":
        return values
    distinct, inverse = np.unique(values, return_inverse=True)
    return np.array([function(str(text)) for text in distinct], str)[inverse]


def _needs_header(columns: Columns, suffix: str) -> bool:
    """Whether the rows alone would not read back as these columns."""
    values = list(columns.values())
    return (
        not len(values[0])
        or list(table.name_columns(values, pts=suffix == ".pts")) != list(columns)
        or all(column[0] == i for i, column in enumerate(values))
        or impostors.starts_with_point_numbers(values)
        or impostors.starts_with_column_numbers(values)
    )


def write(path: Path, cloud: PointCloud, output: Output) -> None:
    from pointdata.formats.rows import write_rows

    source, suffix = cloud.source, path.suffix.lower()
    kept = source.format == "text" and source.path and source.path.suffix.lower() == suffix
    layout = source.header if kept else Layout({".csv": ",", ".tsv": "\t"}.get(suffix, " "))
    columns = table.flatten(table.to_columns(cloud), output, "biufU")
    spelt = _as_spelt(source, columns, layout.delimiter) if source.format == "text" else {}
    if layout.delimiter == " ":
        columns = table.one_word(columns)
    columns = {_escape(k): _map_text(_escape, v) for k, v in columns.items()}
    head = io.StringIO()
    notes = (line for note in layout.notes for line in note.split("\n"))
    head.writelines(f"{'' if is_comment(note) else '# '}{note}\n" for note in notes)
    count = f"{len(cloud)}\n" * (layout.count is not None or (suffix == ".pts" and not kept))
    count_last = layout.count_last and layout.header is not None
    head.write("" if count_last else count)
    spreadsheet = suffix in (".csv", ".tsv")
    if layout.header or (spreadsheet and not kept) or _needs_header(columns, suffix):
        mark = re.match(rf"(({COMMENT}) ?)?", layout.header_line)
        head.write(mark[0] if mark and (layout.header or spreadsheet) else "# ")
        csv.writer(head, delimiter=layout.delimiter, lineterminator="\n").writerow(columns)
    head.write(count if count_last else "")
    with path.open("wb") as file:
        if spreadsheet and source.format == "text" and source.header.marked_encoding:
            file.write(codecs.BOM_UTF8)  # without it, Excel takes UTF-8 for Windows-1252
        file.write(head.getvalue().encode())
        if layout.decimal == "," and layout.delimiter != ",":
            # Points and commas swap throughout, and in text twice.
            columns = {k: _map_text(lambda t: t.translate(_SWAP), v) for k, v in columns.items()}
            write_rows(body := io.BytesIO(), columns, layout.delimiter, spelt=spelt)
            file.write(body.getvalue().translate(bytes.maketrans(b".,", b",.")))
        else:
            write_rows(file, columns, layout.delimiter, spelt=spelt)
