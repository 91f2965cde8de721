"""How a text file is laid out, worked out from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pointdata.errors import DataError
from pointdata.formats import names

COMMENT = r"#|//|%"
SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
ERROR_ROW = r"^\s*#(N/A|[A-Z/0]+[!?])([\s,;|]|$)"  # a point without x, not a comment
COUNT = r"^\s*\"?(\d+)\"?[\s,;|]*$"
_DELIMITERS = ";\t|, "


@dataclass
class Layout:
    """What precedes the rows, and how they are split. A space stands for any run of blanks."""

    delimiter: str = " "
    decimal: str = "."
    width: int = 0
    first_row: int = 0  # lines before it
    header: list[str] | None = None
    header_line: str = ""
    count: int | None = None
    count_last: bool = False  # whether the count follows the header
    notes: list[str] = field(default_factory=list)
    marked_row: str = ERROR_ROW  # matches the rows that start as a comment does
    points: int = 0  # once they are read
    marked_encoding: bool = False  # whether the file is anything but plain UTF-8


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    return [c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def is_comment(line: str) -> bool:
    return bool(re.match(rf"\s*({COMMENT})", line)) and not re.match(ERROR_ROW, line)


def count_numbers(cells: list[str]) -> int:
    return sum(bool(names.NUMBER.fullmatch(cell)) for cell in cells)


def is_point(line: str) -> bool:
    return any(count_numbers(split(line, delimiter)) >= 3 for delimiter in _DELIMITERS)


def detect(lines: list[str], columns: Sequence[str] | None = None) -> Layout:
    """Find the delimiter, decimal mark, header, point count and first row. `columns` stand in for
    the header."""
    marked = ERROR_ROW
    if any(map(_may_be_named, lines)):
        with suppress(DataError):
            marked = _marked_row(_detect(lines, _may_be_named), columns)
    layout = _detect(lines, re.compile(marked).match)
    layout.marked_row = _marked_row(layout, columns)
    return layout


def _may_be_named(line: str) -> bool:
    return bool(re.match(rf"\s*({COMMENT})\S", line)) and is_point(line)


def _marked_row(layout: Layout, columns: Sequence[str] | None) -> str:
    """Where rows start with a name, a whole row is a point even if that name is like #5."""
    given = columns or layout.header or []
    if not (axes := names.axes(given)) or given[0] in axes:
        return ERROR_ROW
    blank = layout.delimiter == " "
    gap = r"\s" if blank else re.escape(layout.delimiter).replace("\\\t", r"\t")
    number = rf'"?[-+]?[\d.{"," * (gap != ",")}]+([eE][-+]?\d+)?"?'
    other = rf'(("[^"]*")+|[^{gap}]{"+" if blank else "*"})'
    first = rf"({COMMENT})[^{gap}]{'+' if blank else '*'}"
    between = r"\s+" if blank else f" *{gap} *"
    # One coordinate is enough, so that a damaged row is reported.
    rows = (
        between.join([first, *(number if n == axis else other for n in given[1:])]) for axis in axes
    )
    return rf"{ERROR_ROW}|^ *({'|'.join(rows)}){gap}?\s*$"


def _detect(lines: list[str], is_row: Callable[[str], object]) -> Layout:
    content = {i: line for i, line in enumerate(lines) if not is_comment(line) or is_row(line)}
    sample = [line for line in content.values() if line.strip(" \t\r,;|")]
    sample = sample[:100] + sample[100 :: len(sample) // 100 + 1]
    layout, best = Layout(), 0
    for delimiter in _DELIMITERS:
        score: Counter[int] = Counter()
        for cells in (split(line, delimiter) for line in sample):
            numbers = count_numbers(cells)
            score[len(cells)] += numbers if numbers >= 3 else 0
        for width, numbers in score.items():
            if numbers > best:
                layout, best = Layout(delimiter, width=width), numbers
    rows = (i for i, line in content.items() if _starts_rows(line, layout))
    layout.first_row = next(rows, len(lines))
    if not layout.first_row and _numbers_its_columns(lines, layout):
        layout.first_row = 1
    _read_preamble([line.strip("\r") for line in lines[: layout.first_row]], layout)
    if not layout.width:
        if layout.first_row < len(lines) or (layout.header is None and layout.count is None):
            raise DataError("no row of three or more numbers, such as '1.5 2.25 3', at its start")
        layout.width = len(layout.header or "xyz")
    cells = [cell for line in sample for cell in split(line, layout.delimiter)]
    numerals = "".join(cell for cell in cells if names.NUMBER.fullmatch(cell))
    layout.decimal = "," if numerals.count(",") > numerals.count(".") else "."
    return layout


def _numbers_its_columns(lines: list[str], layout: Layout) -> bool:
    """Whether the first line is a data frame's 0,1,2 rather than one more row of whole numbers."""
    first, *rows = [split(line, layout.delimiter) for line in lines[:10]] or [[]]
    fractions = any(re.search("[.,]", cell) for row in rows for cell in row[:3])
    return fractions and first == list(map(str, range(layout.width)))


def _starts_rows(line: str, layout: Layout) -> bool:
    """True for a damaged row too, so that it is reported rather than skipped as a title."""
    cells = split(line, layout.delimiter) if layout.width else re.split(r"[\s,;|]+", line.strip())
    if re.match(COUNT, line) or cells == ["", *map(str, range(len(cells) - 1))]:
        return False  # a point count, or the header of an unnamed data frame
    if len(cells) == layout.width and not names.axes(cells):
        return 2 * count_numbers(cells) > sum(map(bool, cells)) or count_numbers(cells) >= 3
    return count_numbers(cells[:2]) == 2 or (is_point(line) and not re.search(r"[^\W\deE]", line))


def _whole_rows(lines: list[str]) -> list[str]:
    """`lines`, with those joined that a quoted cell spans."""
    quoted = r'(?<![^\s,;|])"(?:[^"]|"")*+"(?![^\s,;|])'
    return re.findall(rf"(?:{quoted}|.)+", "\n".join(lines))


def _read_preamble(lines: list[str], layout: Layout) -> None:
    lines = [line for line in _whole_rows(lines) if line.strip(" \t,;|")]
    for line in reversed(lines):
        if (count := re.match(COUNT, line)) and layout.count is None:
            layout.count, layout.count_last = int(count[1]), layout.header is None
        elif layout.header is None and (header := _header(line, layout)):
            layout.header, layout.header_line = header, line
        elif not line.lower().startswith(("sep=", '"sep=')):
            layout.notes.insert(0, line)
    if layout.header is None and layout.notes and layout.width > 3:
        line = layout.notes[-1]
        cells = split(line, layout.delimiter)
        if len(cells) == layout.width and all(cells[1:4]) and not is_comment(line):
            layout.header, layout.header_line = cells, layout.notes.pop()


def _header(line: str, layout: Layout) -> list[str] | None:
    """The names on `line`, if x, y and z are among them."""
    text = re.sub(rf"^\s*({COMMENT})+\s*((columns|fields)\s*[:=]\s*)?", "", line, flags=re.I)
    for delimiter in layout.delimiter + _DELIMITERS:
        cells = split(re.sub(r" +(?=[(\[])", "_", text) if delimiter == " " else text, delimiter)
        while len(cells) > layout.width and cells and not cells[-1]:
            cells.pop()
        axes = names.axes(cells)
        if axes and (layout.width in (0, len(cells)) or (cells[0] in axes and "#" not in line)):
            return cells
    return None
