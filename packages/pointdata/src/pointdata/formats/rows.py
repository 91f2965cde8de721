"""Rows of text to columns and back, on Arrow's CSV reader and writer."""

import re
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from pointdata.cloud import Columns
from pointdata.errors import DataError
from pointdata.formats import names
from pointdata.formats.layout import COMMENT, ERROR_ROW, SPREADSHEET_ERRORS, count_numbers
from pointdata.formats.table import cast, same

_EMPTY = ["", "NA", "N/A", "n/a", "NULL", "null", "None", "-nan(ind)", *SPREADSHEET_ERRORS]
_EXACT_WHOLE = 2**53  # doubles skip whole numbers from here on


def read_rows(
    body: bytes | memoryview,
    width: int,
    delimiter: str = " ",
    decimal: str = ".",
    *,
    line: int = 1,
    skip: str = "",
    keep: str = ERROR_ROW,
    numeric: range | list[int] | None = None,
) -> list[np.ndarray]:
    """Parse UTF-8 rows into `width` columns: int64, float64 (NaN where empty) or str.

    A space as `delimiter` means any run of blanks. Empty rows, comments and rows that match `skip`
    are left out, unless they match `keep`. The columns `numeric` (default: all) must hold numbers.
    In others, whole numbers that neither type can hold are str. Errors count lines from `line`.
    """
    numeric = range(width) if numeric is None else numeric
    table = _parse(body, width, delimiter, decimal)
    free = [i for i in range(width) if i not in numeric]
    if table is None or not all(map(_is_number, table.columns)) or _rounded(table, free):
        lines, numbers = _tidy(body, delimiter, skip, keep, line)
        if not len(lines):
            return [np.empty(0) for _ in range(width)]

        def where(row: int) -> str:
            return f"line {numbers[row]}"

        table = _parse_lines(lines, width, delimiter, decimal, where)
        for i in numeric:
            if not _is_number(table.column(i)):
                _refuse_text(table.column(i).to_pylist(), decimal, where)
        if rounded := _rounded(table, free):
            cells = read_cells(body, width, delimiter, len(table), skip=skip, keep=keep)
            for i in rounded:
                given = cells[i].filter(table.column(i).is_valid())
                if pc.all(pc.match_substring_regex(given, r"^[-+]?\d+$")).as_py():
                    table = table.set_column(i, str(i), cells[i])
    if all(column.null_count for column in table.columns):  # rows of delimiters alone
        table = table.filter(np.any([c.is_valid().to_numpy() for c in table.columns], axis=0))
    return [_to_numpy(column) for column in table.columns]


def read_cells(
    body: bytes | memoryview, width: int, delimiter: str, count: int, *, skip: str, keep: str
) -> list[pa.ChunkedArray]:
    """The columns of the `count` rows that `read_rows` finds, as they were typed."""
    text = list(map(str, range(width)))
    table = _parse(body, width, delimiter, ".", text)
    if table is None or len(table) != count:
        table = _parse(_joined(_tidy(body, delimiter, skip, keep)[0]), width, delimiter, ".", text)
    if table is None:
        raise DataError("its rows differ in length")
    return [pc.utf8_trim_whitespace(column) for column in table.columns]


def read_typed_rows(body: bytes, types: list[tuple[str, np.dtype]], line: int) -> list[np.ndarray]:
    """Parse the rows of an ASCII PLY or PCD file into the types that its header declares."""
    columns = read_rows(body.replace(b",", b"."), len(types), line=line)
    return [as_declared(name, v, dtype) for (name, dtype), v in zip(types, columns, strict=True)]


def as_declared(name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Parsed numbers in their declared type, or as doubles if the text is much finer than that."""
    converted = cast(values, dtype)
    if dtype.kind != "f" and not same(converted, values):
        raise DataError(f"{name!r} is {dtype.name}, but holds {values[converted != values][0]}")
    with np.errstate(invalid="ignore"):  # survey coordinates are often mislabelled as float
        rounded = names.plain(name) in ("x", "y", "z") and (abs(converted - values) > 1e-4).any()
    return values.astype(np.float64) if rounded else converted


def write_rows(
    file: BinaryIO,
    columns: Columns,
    delimiter: str = " ",
    typed: bool = False,
    spelt: Mapping[str, pa.ChunkedArray] | None = None,
) -> None:
    """Write each number with the fewest digits that read back as the same value, or as `spelt`.

    If a header declares the columns' types (`typed`), a float32 needs fewer than a double.
    """
    arrays = [pa.array(np.ascontiguousarray(values)) for values in columns.values()]
    for i, values in enumerate(columns.values()):
        if values.dtype == np.float32 and (not typed or (abs(values) > 1024).any()):
            arrays[i] = arrays[i].cast(pa.float64())  # see `as_declared`
    if spelt:  # Arrow's writer would put them in quotes
        cells = [spelt.get(name) or _cells(a) for name, a in zip(columns, arrays, strict=True)]
        for chunk in pc.binary_join_element_wise(*cells, delimiter).chunks:
            file.write(_joined(chunk.cast(pa.large_string())))
    else:
        options = csv.WriteOptions(include_header=False, delimiter=delimiter)
        csv.write_csv(pa.table(arrays, names=list(columns)), file, options)


def _cells(values: pa.Array) -> pa.Array:
    if not pa.types.is_string(values.type):
        return values.cast(pa.string())
    return pc.binary_join_element_wise('"', pc.replace_substring(values, '"', '""'), '"', "")


def _parse(
    body: Any,
    width: int,
    delimiter: str,
    decimal: str,
    text: list[str] | None = None,
    on_invalid: Callable[[Any], str] | None = None,
) -> pa.Table | None:
    # Arrow's threads let go of the input late. If it were Python's, that could abort an exit.
    owned = pa.allocate_buffer(len(body))
    pa.FixedSizeBufferWriter(owned).write(body)
    try:
        return csv.read_csv(
            pa.BufferReader(owned),
            csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=not on_invalid),
            csv.ParseOptions(
                delimiter=delimiter,
                invalid_row_handler=on_invalid,
                newlines_in_values=bool(text or on_invalid),
            ),
            csv.ConvertOptions(
                null_values=_EMPTY,
                decimal_point=decimal,
                column_types=dict.fromkeys(text or [], pa.string()),
            ),
        )
    except pa.ArrowInvalid:
        return None


def _tidy(
    body: bytes | memoryview, delimiter: str, skip: str, keep: str, line: int = 1
) -> tuple[pa.Array, np.ndarray]:
    """The rows that hold data, without padding, and the numbers of their first lines."""
    text = pa.array([str(body, "utf-8", "replace")], pa.large_string())
    lines = pc.utf8_trim(pc.split_pattern(text, "\n").flatten(), " \r\x1a\xa0")
    unwanted = rf'^\s*({COMMENT}|[\s,;|"]*$)' + (f"|{skip}" if skip else "")
    wanted = pc.invert(pc.match_substring_regex(lines, unwanted))
    wanted = _mask(pc.or_(wanted, pc.match_substring_regex(lines, keep)))
    starts = _row_starts(lines, wanted, delimiter, line)
    if len(starts) < len(lines):
        lines = _grouped(lines, starts)
    lines = lines.filter(wanted[starts])
    if delimiter != " ":
        padded = rf'("[^"]*")|[ \xa0]*({re.escape(delimiter)})[ \xa0]*'
        if pc.any(pc.match_substring_regex(lines, r"[ \xa0]")).as_py():
            lines = pc.replace_substring_regex(lines, padded, r"\1\2")
    elif pc.any(pc.match_substring(lines, '"')).as_py():
        spaced = pc.replace_substring_regex(lines, r'\s*((?:"[^"]*")+|\S+)\s*', r"\1 ")
        lines = pc.ascii_rtrim_whitespace(spaced)
    else:
        cells = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
        lines = pc.binary_join(cells, pa.scalar(" ", lines.type))
    return lines, starts[wanted[starts]] + line


def _row_starts(lines: pa.Array, wanted: np.ndarray, delimiter: str, line: int) -> np.ndarray:
    """The lines that do not continue a quoted cell. Refuses a quote that swallows points."""
    starts, quotes = np.ones(len(lines), bool), pc.count_substring(lines, '"').to_numpy()
    if not quotes.any():
        return np.flatnonzero(starts)
    gap = r"\s" if delimiter == " " else rf"\x{ord(delimiter):02x}"
    quoted = r' *"(?:[^"]|"")*'
    cell = rf'{quoted}"(?:[^"{gap}][^{gap}]*)?| *(?:[^" {gap}][^{gap}]*)?'
    opens = _mask(pc.match_substring_regex(lines, rf"^(?:(?:{cell})[{gap}])*{quoted}$"))
    closing = np.flatnonzero(quotes % 2)
    for first in np.flatnonzero(opens & wanted):
        if not starts[first]:
            continue
        if len(later := closing[np.searchsorted(closing, first, "right") :]):
            head, *middle, tail = lines[first : later[0] + 1].to_pylist()
            inside = "\n".join([head.rpartition('"')[2], *middle, tail.partition('"')[0]])
            if count_numbers([part.strip() for part in re.split(rf"[{gap}\n]", inside)]) < 3:
                starts[first + 1 : later[0] + 1] = False
                continue
        raise DataError(f'line {first + line} opens a quote (") that its row never closes')
    return np.flatnonzero(starts)


def _mask(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def _grouped(lines: pa.Array, starts: np.ndarray) -> pa.Array:
    """The lines from each of `starts` to the next, as one text."""
    groups = pa.LargeListArray.from_arrays(np.append(starts, len(lines)), lines)
    return pc.binary_join(groups, pa.scalar("\n", lines.type))


def _joined(lines: pa.Array) -> bytes:
    whole = _grouped(lines, np.zeros(1, np.int64))[0]
    return whole.as_buffer().to_pybytes() + b"\n" * bool(len(lines))


def _parse_lines(
    lines: pa.Array, width: int, delimiter: str, decimal: str, where: Callable[[int], str]
) -> pa.Table:
    body, invalid = _joined(lines), []

    def note(row: Any) -> str:
        invalid.append(row)
        return "error"

    table = _parse(body, width, delimiter, decimal, on_invalid=note)
    if table is not None:  # dates, times and booleans stay as they were typed
        text = [name for name in table.column_names if not _is_number(table[name])]
        return _parse(body, width, delimiter, decimal, text) if text else table
    if not invalid:
        raise DataError("a line is too long to be a point")
    row = invalid[0]
    raise DataError(
        f"{where(row.number - 1)} has {row.actual_columns} values, not {width}, so the file is "
        f"truncated or mixes layouts: {row.text[:60]!a}"
    )


def _is_number(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.int64(), pa.float64(), pa.null())


def _rounded(table: pa.Table, among: list[int]) -> list[int]:
    """The columns of numbers that may lose whole digits as doubles."""

    def huge(column: pa.ChunkedArray) -> bool:
        if column.type != pa.float64() and not (column.type == pa.int64() and column.null_count):
            return False
        ends = pc.min_max(column).as_py().values()
        return any(abs(end or 0) >= _EXACT_WHOLE for end in ends)

    return [i for i in among if huge(table.column(i))]


def _refuse_text(cells: list[str], decimal: str, where: Callable[[int], str]) -> None:
    other = "," if decimal == "." else "."
    for row, cell in enumerate(cells):
        if cell not in _EMPTY and (other in cell or not names.NUMBER.fullmatch(cell)):
            raise DataError(
                f"{where(row)}: {cell[:40]!a} is not a plain number with {decimal!r} as its "
                "decimal mark and no thousands separator"
            )
    raise DataError("a column that must hold numbers holds text")


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    if column.type == pa.null():
        return np.full(len(column), np.nan)
    values = column.to_numpy()
    return np.require(values, requirements="W") if _is_number(column) else values.astype(str)
