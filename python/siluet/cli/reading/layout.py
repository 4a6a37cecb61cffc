"""Where a delimited file's table starts, and whether it has a header."""

import statistics
from collections.abc import Collection
from itertools import zip_longest
from typing import NamedTuple

from siluet.cli.reading.delimited import Record
from siluet.cli.reading.spelling import MISSING, MISSING_QUANTITY, folded, is_date, marks_that_read

_MOST_TITLE_ROWS = 50


class Layout(NamedTuple):
    titles: int  # records above the header, or above the data
    header: list[str] | None
    width: int


def _is_quantity(cell: str) -> bool:
    return bool(marks_that_read(cell)) or is_date(cell)


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _is_header(
    first: list[str], body: list[list[str]], names: Collection[str], missing: Collection[str]
) -> bool:
    if [*map(str, range(len(first)))] == first and len(first) > 2:  # as pandas names columns
        return True
    recurs = has_quantities = has_categories = False
    for cell, *below in zip_longest(first, *body, fillvalue=""):
        values = [folded(value) for value in below if folded(value) not in missing]
        is_word = folded(cell) not in missing and not _is_quantity(cell)
        if values and sum(map(_is_quantity, values)) > 0.8 * len(values):
            has_quantities = True
            if is_word:
                return True
        elif is_word:
            if folded(cell) in names and folded(cell) not in values:
                return True
            recurs |= folded(cell) in values
            has_categories |= len(values) >= 10 and min(map(values.count, set(values))) > 2
    is_all_words = not any(map(_is_quantity, first))
    return not recurs and (has_categories or (is_all_words and not has_quantities))


def find_layout(
    records: list[Record], header: bool | None, names: Collection[str], missing: Collection[str]
) -> Layout:
    """From a file's first records. `names` are some that a header would have, folded."""
    rows = [[cell.strip() for cell in record.cells] for record in records]
    width = statistics.mode(len(row) for row in reversed(rows))
    usual = statistics.median_high(len(_filled(row)) for row in rows)
    absent = {*missing, *MISSING, *MISSING_QUANTITY}

    def is_full(row: list[str]) -> bool:
        return (len(_filled(row)) > usual / 2 and len(row) >= usual) or (
            row[:1] == [""] and len(row) == width == 2
        )

    def is_title(row: list[str]) -> bool:
        text = _filled(row)
        is_remark = text[0].startswith("#") and len(row) != width
        return is_remark or (len(text) == 1 and usual > 2 and not _is_quantity(text[0]))

    full = [
        i for i, row in enumerate(rows[:_MOST_TITLE_ROWS]) if is_full(row) and not is_title(row)
    ] or [0]
    start = full[0]
    # A title with commas in it can look full; the header is then the next row of words.
    while (
        len(rows[start]) != width
        and start + 1 in full
        and not any(map(_is_quantity, rows[start + 1]))
        and len(rows) > start + 2
        and _is_header(rows[start + 1], rows[start + 2 : start + 102], names, absent)
    ):
        start += 1
    if header is None:
        header = _is_header(rows[start], rows[start + 1 : start + 101], names, absent)
    if header:
        cells = rows[start]
        last_named = max(i for i, cell in enumerate(cells) if cell)
        is_used = [
            any(row[i : i + 1] not in ([], [""]) for row in rows[start:]) for i in range(len(cells))
        ]
        return Layout(
            start,
            cells[: max(i for i, used in enumerate(is_used) if used or i == last_named) + 1],
            width,
        )
    return Layout(next((i for i in range(start) if not is_title(rows[i])), start), None, width)
