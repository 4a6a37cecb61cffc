"""Which kind a column is, from all of its cells. A kind that does not fit gives way to text."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from siluet._text import folded, listed, quoted
from siluet.table.cells import EXACT_IN_FLOAT, Cells, Floats
from siluet.table.columns import Category, Column, Date, Number, Unused
from siluet.table.columns.category import find_levels, is_missing_input
from siluet.table.columns.number import CLOCK, currency_of, suffixes_of, unit_of
from siluet.table.columns.quantity import Reading
from siluet.table.frame import Frame

_FEWEST_TO_JUDGE = 20  # Values, before their all being different means anything.
_MOST_CODES = 10  # So few different numbers beside words are levels, such as 1, 2 and 3+.
_MOST_WORDS = 3  # So few different words beside many numbers are slips, or stand for missing.
_TRIED_TEXTS = 500

_IDENTIFIER_NAME = re.compile(
    r"""  (^|[\W_]) (?i: u?u?id | key | no | nr ) \.?$
        | [a-z] I[dD] $
        | ^(?i: id ) [\W_]
        | ^Unnamed: | ^\#$ | 番号$ | 번호$""",
    re.VERBOSE,
)
# These may name a measurement too, so the values must look like row numbers.
_ROW_NUMBER_NAME = re.compile(r"(?i)index|idx|row[\W_]?(names?|num|number|index|idx)?")
_DATE_NAME = re.compile(
    r"""  (?i: (?<![a-z]) (?<!to[\W_]) (date | datetime | dob | datum | fecha) (?![a-z]) )
        | [a-z] (?<!To) Date (?![a-z])
        | ^(?i: day | timestamp | (created | updated) ([\W_]? (at | on))? ) $
        | 日付 | 날짜""",
    re.VERBOSE,
)


class Verdict(NamedTuple):
    column: Column
    reading: Reading | None = None  # Of a number or a date, whose way is yet to be settled.
    remark: str = ""  # What the user should know of the choice.
    is_mixed: bool = False  # Whether it is text that has numbers too.


def _is_identifier(name: str, x: Floats, is_in_file: bool) -> bool:
    is_unnamed = is_in_file and re.fullmatch(r"column \d+", name)
    is_index = _ROW_NUMBER_NAME.fullmatch(name)
    if not (is_unnamed or is_index or _IDENTIFIER_NAME.search(name)):
        return False
    if len(x) < _FEWEST_TO_JUDGE or not np.array_equal(x, np.floor(x)):
        return False
    rises = bool((x[1:] > x[:-1]).all())
    if is_unnamed:  # Row numbers rise from near 0, which years do not.
        return rises and bool(0 <= x[0] <= x[-1] / 5)
    distinct = len(np.unique(x))
    if is_index:
        return rises or (distinct == len(x) and bool(np.ptp(x) < 2 * len(x)))
    return distinct > 0.9 * len(x)


def _are_long_codes(cells: Cells, x: Floats) -> bool:
    """Whether they are whole numbers that recur, and that a float would round into one another."""
    if not EXACT_IN_FLOAT <= np.fmax.reduce(np.abs(x), initial=0) < 1e40:
        return False
    texts = cells.distinct.texts.to_pylist()
    are_whole = all(text.lstrip("-").isdecimal() for text in texts if text[-1:].isdecimal())
    return are_whole and len(texts) <= len(x) / 2


def _is_slip(strays: Counter[str]) -> bool:
    return max(strays.values()) == 1


def _as_quantity(column: Number | Date, cells: Cells, marks: Collection[str]) -> Verdict | None:
    """None if the cells are not of this kind. A slip stays among the strays, to be refused."""
    reading = column.read(cells, marks)
    if len(reading.strays) == 0:
        return Verdict(column, reading)
    texts, places = cells.distinct
    counts = np.bincount(places[reading.strays], minlength=len(texts))
    strays: Counter[str] = Counter()
    for place in np.flatnonzero(counts)[:_TRIED_TEXTS]:
        strays[str(texts[place]).lower()] += int(counts[place])
    values = np.unique(reading.values[~np.isnan(reading.values)])
    if len(strays) > _MOST_WORDS or len(values) <= _MOST_CODES:
        return None
    if _is_slip(strays):
        return Verdict(column, reading)
    column = replace(column, missing_words=list(strays))
    remark = f"took {listed([*map(quoted, strays)])} for missing"
    return Verdict(column, column.read(cells, marks), remark)


def _count_read(column: Number | Date, texts: pa.Array) -> int:
    return int(np.count_nonzero(~np.isnan(np.fmax(*column.parse(texts)))))


def _text_column(counts: Counter[str], rows: int, is_declared: bool) -> Column:
    total = counts.total()
    if total == 0:
        return Unused("empty")
    if len(counts) == 1 and total == rows:
        return Unused("constant")
    has_common_level = max(counts.values()) >= max(total / 10, 5)
    if is_declared or total < _FEWEST_TO_JUDGE or len(counts) <= total / 2 or has_common_level:
        return Category.of(counts, rows)
    has_spaces = sum(" " in level for level in counts) > len(counts) / 2
    return Unused("free text" if has_spaces else "an identifier")


def as_text(cells: Cells, marks: Collection[str], is_declared: bool = False) -> Verdict:
    """Categories that the user declared keep every spelling apart."""
    counts, merged = find_levels(cells, partial(is_missing_input, marks=marks), not is_declared)
    column = _text_column(counts, len(cells), is_declared)
    if merged and isinstance(column, Category):
        return Verdict(column, remark=f"took {listed([*map(quoted, merged)])} for one level")
    return Verdict(column)


def _judge_text(frame: Frame, cells: Cells, marks: Collection[str]) -> Verdict:
    # The first different texts rule out most kinds, at a cost that does not grow with the rows.
    tried = Number().present(cells.distinct.texts[:_TRIED_TEXTS], marks).drop_null()
    if not re.search(r"\d", "".join(tried.to_pylist())):
        return as_text(cells, marks)
    if reading := Date.read_typed(cells):
        return Verdict(Date(), reading)
    is_varied = len(tried) > _MOST_CODES
    number = Number(unit=unit_of(tried) if is_varied else "", currency=currency_of(tried))
    kinds: list[Number | Date] = [number, Date()] if is_varied or not suffixes_of(tried) else []
    for kind in kinds:
        if len({*map(folded, tried.to_pylist())}) - _count_read(kind, tried) <= 4 * _MOST_WORDS:
            column = kind.with_century_of(cells) if isinstance(kind, Date) else kind
            if verdict := _as_quantity(column, cells, marks):
                return verdict

    verdict = as_text(cells, marks)
    text = verdict.column
    is_mixed = 0 < _count_read(Number(), tried) < len(tried)
    for kind in kinds:
        if _count_read(kind, tried) > len(tried) / 2:
            row = int(kind.read(cells, marks).strays[0])
            stray = f"{quoted(cells.text_at(row))} in {frame.place(row)}"
            if isinstance(text, Unused):
                text = Unused(f"a mix of {kind.kind}s and text")
            return Verdict(text, remark=f"{stray} is not a {kind.kind}", is_mixed=is_mixed)
    return verdict._replace(is_mixed=is_mixed)


def judge_values(frame: Frame, cells: Cells, marks: Collection[str]) -> Verdict:
    """By the cells alone."""
    if cells.holds == "collections" or cells.holds == "levels":
        return as_text(cells, marks, is_declared=cells.holds == "levels")
    if cells.holds == "instants":
        return Verdict(Date(), Date().read(cells, marks))
    number = Number(unit=CLOCK if cells.holds == "durations" else "")
    if (reading := number.read_typed(cells)) is not None:
        return Verdict(number, reading)
    return _judge_text(frame, cells, marks)


def judge(frame: Frame, place: int, marks: Collection[str]) -> Verdict:
    """An input, whose name may show that its numbers are identifiers or dates."""
    name, cells = frame.names[place], frame.columns[place]
    if cells.holds == "collections" and frame.file is None:
        raise TypeError(f"column {name!r} should hold single values, not lists or dicts")
    verdict = judge_values(frame, cells, marks)
    if not (isinstance(verdict.column, Number) and verdict.reading):
        return verdict
    x = verdict.reading.values
    if _DATE_NAME.search(name) and not verdict.column.unit:
        reading = Date().read(cells, marks)
        if len(reading.strays) == 0:
            return Verdict(Date(), reading)
    if _are_long_codes(cells, x):
        return as_text(cells, marks, is_declared=True)
    if _is_identifier(name, x, is_in_file=frame.file is not None):
        return Verdict(Unused("an identifier"))
    return verdict
