"""Which of a file's rows are titles, the header or a total. In doubt, a row is data."""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise, takewhile, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from siluet._text import folded
from siluet.table.columns import Date, Number
from siluet.table.delimited import Row

_MOST_TITLE_ROWS = 50
_COMPARED_ROWS = 100
_TOTAL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|totale|totaal|合計|総計|합계|총계) ?(\(.*\))?:?"
)
_SUMMARY = re.compile(r"(average|mean|median|min|max|count) ?:?")


class Expected(NamedTuple):
    """What is known before the file is opened, all of it folded."""

    names: Collection[str]  # that a header may have
    levels: Collection[str]  # that data may have
    missing: Collection[str]
    quantities: Collection[str] = ()  # The first rows' cells that are numbers or dates.


class Layout(NamedTuple):
    titles: int  # rows above the header, or above the data
    header: Row | None
    width: int


def _quantities_among(cells: Collection[str], *kinds: Number | Date) -> set[str]:
    texts = pa.array(cells, pa.string())
    values = np.fmax.reduce([way for kind in kinds for way in kind.parse(texts)])
    return {*texts.filter(~np.isnan(values)).to_pylist()}


def _count_quantities(cells: Iterable[str], expected: Expected) -> int:
    return sum(folded(cell) in expected.quantities for cell in cells)


def _filled(row: Row) -> Row:
    return [cell for cell in row if cell]


def _has_expected_names(row: Row, expected: Expected) -> bool:
    cells = {folded(cell) for cell in _filled(row)}
    named = {cell for cell in cells if cell in expected.names and cell not in expected.levels}
    # A lone number may be the target's position, and no name.
    return (len(named) > 1 and named == cells) or _count_quantities(named, expected) < len(named)


def _counts_columns(row: Row) -> bool:
    """Whether it runs 0, 1, 2, as pandas names columns, or 2019, 2020, 2021."""
    numbers = [int(cell) for cell in row if re.fullmatch(r"\d{1,5}", cell)]
    if len(numbers) < 3 or any(after != before + 1 for before, after in pairwise(numbers)):
        return False
    return 1900 <= numbers[0] <= 2100 or (numbers[0] == 0 and len(numbers) == len(_filled(row)))


def _is_header(rows: list[Row], expected: Expected) -> bool:
    """Whether the first row is unlike those below it."""
    first = [*map(folded, rows[0])]
    body = [[*map(folded, row)] for row in rows[1 : 1 + _COMPARED_ROWS] if row != rows[0]]
    words_over_quantities = recurring = 0
    has_quantities = has_categories = False
    for cell, *below in zip_longest(first, *body, fillvalue=""):
        values = Counter(value for value in below if value not in expected.missing)
        is_quantities = _count_quantities(values.elements(), expected) > 0.8 * values.total()
        has_quantities |= is_quantities
        if cell in values or cell in expected.levels:
            recurring += 1
        elif cell in expected.missing or cell in expected.quantities:
            continue
        elif _has_expected_names([cell], expected):
            return True
        elif is_quantities:
            words_over_quantities += 1
        else:
            has_categories |= values.total() >= 10 and min(values.values()) > 2

    if _counts_columns(first):  # a short run may be chance
        return len(first) > 4 or (bool(body) and not recurring)
    quantities = _count_quantities(first, expected)
    if words_over_quantities:  # else the word is more likely a mistake in a row of data
        return words_over_quantities > recurring and 2 * words_over_quantities >= quantities
    if recurring:
        return False
    if quantities:
        return _has_expected_names(first, expected)
    return has_categories or not has_quantities


def _is_remark(row: Row, width: int, expected: Expected) -> bool:
    """Whether it cannot be data: it is of another width, and is one phrase or a comment."""
    cells = _filled(row)
    is_prose = len(cells) == 1 or cells[0].startswith("#")
    return len(row) != width and is_prose and not _count_quantities(cells, expected)


def _first_full_row(rows: list[Row], width: int, expected: Expected) -> int:
    usual = statistics.median_high(len(_filled(row)) for row in rows)

    def is_full(row: Row) -> bool:
        is_beside_index = width == 2 and len(row) == 2 and not row[0]
        has_enough = len(_filled(row)) > usual / 2 and len(row) >= usual
        return is_beside_index or (has_enough and not _is_remark(row, width, expected))

    full = [i for i, row in enumerate(rows[:_MOST_TITLE_ROWS]) if is_full(row)]
    start = full[0] if full else 0
    # A title with commas in it can look full; the header is then the next row of words.
    while (
        len(rows[start]) != width
        and start + 1 in full
        and start + 2 < len(rows)
        and not _count_quantities(rows[start + 1], expected)
        and _is_header(rows[start + 1 :], expected)
    ):
        start += 1
    return start


def _header_row(rows: list[Row], width: int, expected: Expected, is_certain: bool) -> int | None:
    start = _first_full_row(rows, width, expected)
    if _is_header(rows[start:], expected):
        return start
    for i, row in enumerate(rows[:start]):  # a header may leave most columns unnamed
        if len(row) == width and (is_certain or _has_expected_names(row, expected)):
            return i
    return start if is_certain else None


def find_layout(rows: list[Row], has_header: bool | None, expected: Expected) -> Layout:
    """From a file's first rows, none of them empty."""
    rows = [[cell.strip() for cell in row] for row in rows]
    width = statistics.mode(len(row) for row in reversed(rows))
    cells = [*{folded(cell) for row in rows for cell in row}]
    expected = expected._replace(quantities=_quantities_among(cells, Number(), Date()))

    def is_title(row: Row) -> bool:
        return _is_remark(row, width, expected) and not _has_expected_names(row, expected)

    start = None
    if has_header is not False:
        start = _header_row(rows, width, expected, is_certain=bool(has_header))
    if start is None:
        return Layout(len(list(takewhile(is_title, rows))), None, width)

    header = rows[start]
    used = 1 + max(i for row in rows[start:] for i, cell in enumerate(row[: len(header)]) if cell)
    return Layout(start, header[:used], used)


def _label_of(row: Row) -> tuple[int, str]:
    return next((i, folded(cell)) for i, cell in enumerate(row) if cell.strip())


def _is_total(row: Row, first_rows: list[Row]) -> bool:
    """Whether it begins with a word for a total that is no value of its column."""
    column, label = _label_of(row)
    if not _TOTAL.fullmatch(label):
        return False
    above = {folded(each[column]) for each in first_rows if column < len(each) and each is not row}
    has_sums = _quantities_among([cell.strip() for cell in row], Number())
    return bool(has_sums and above and label not in above)


def count_footer(last_rows: list[Row], first_rows: list[Row]) -> int:
    """How many of the last filled rows are a total, and the summaries and notes below it."""
    for count, row in enumerate(reversed(last_rows), 1):
        if _is_total(row, first_rows):
            return count
        is_note = sum(bool(cell.strip()) for cell in row) == 1
        if not (is_note or _SUMMARY.fullmatch(_label_of(row)[1])):
            break
    return 0
