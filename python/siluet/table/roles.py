"""The columns that are not inputs: a target, and the groups or times that a split follows."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siluet._text import quoted
from siluet.table.cells import Bools, Cells, Floats, Integers
from siluet.table.columns import Category, Number
from siluet.table.columns.category import ABSENT, find_levels, is_missing
from siluet.table.columns.missing import MISSING, MISSING_QUANTITY
from siluet.table.columns.quantity import Quantity, Reading
from siluet.table.frame import Frame
from siluet.table.judging import Verdict, judge_values
from siluet.table.schema import Hints
from siluet.table.ways import refuse_strays

_MOST_NUMERIC_CLASSES = 20
_MOST_LIKELY_CODES = 100
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,17})([.,]00?)?")


class Target(NamedTuple):
    """One column's, for every row of a frame."""

    number: Number | None  # How its numbers are written, if it has numbers.
    values: NDArray[Any]  # The numbers of a regression, or places among the labels.
    is_present: Bools
    labels: NDArray[Any] | None = None  # Sorted. None for a regression.
    remark: str = ""


def _task_of(values: Floats) -> tuple[str, str]:
    """The likelier task, and a remark if the values cannot tell."""
    distinct = np.unique(values)
    if not np.isfinite(distinct).all():
        return "regression", ""
    if len(distinct) <= 2:
        return "classification", ""
    recur = len(distinct) <= len(values) / 3 and np.array_equal(distinct, distinct.round())
    if not recur or len(distinct) > _MOST_LIKELY_CODES:
        return "regression", ""
    took = f"Took its {len(distinct)} whole numbers for"
    if len(distinct) <= _MOST_NUMERIC_CLASSES:
        return "classification", f"{took} classes; for counts or ratings, give --task regression."
    return "regression", f"{took} amounts; for codes, give --task classification."


def _labelled(
    cells: Cells, is_present: Bools | None, marks: Collection[str], merges: bool = True
) -> Target:
    """Labels are whole numbers where all are written as such, so that 1 and 1.0 are one class."""
    present = cells if is_present is None else cells.take(np.flatnonzero(is_present))
    category = Category(list(find_levels(present, partial(is_missing, marks=marks), merges).counts))
    codes = category.read(cells, marks or MISSING)  # Unlike an input, a label may be None.
    is_present = codes != ABSENT if is_present is None else is_present & (codes != ABSENT)
    wholes = [*filter(None, map(_WHOLE_NUMBER.fullmatch, category.levels))]
    by_level = np.array(category.levels, object)
    if len(wholes) == len(by_level):
        by_level = np.array([int(whole[1]) for whole in wholes], np.int64)
    labels, places = np.unique(by_level, return_inverse=True)
    return Target(None, np.append(places, 0)[codes], is_present, labels)


def _way_of(
    frame: Frame, place: int, column: Quantity, reading: Reading, hints: Hints
) -> str | None:
    refuse_strays(frame, place, column, reading)
    ways = hints.ways()
    if len(reading.doubts) and not reading.shown:
        others = (column.read(other, hints.marks) for other in frame.columns)
        ways.observe((column, other) for other in others if len(other.strays) == 0)
    return ways.settle(frame, place, column, reading)


def read_times(frame: Frame, place: int, hints: Hints) -> Floats:
    column, reading, remark, _ = judge_values(frame, frame.columns[place], hints.marks)
    name = quoted(frame.names[place])
    if not (isinstance(column, Quantity) and reading):
        raise ValueError(f"{name} must be dates or numbers{remark and f', but {remark}'}")
    times = column.values(reading, _way_of(frame, place, column, reading, hints), hints.marks)
    if (is_missing := np.isnan(times)).any():
        where = frame.place(int(is_missing.argmax()))
        raise ValueError(f"{name} is missing in {where}, but a split by time needs every row's")
    return times


def read_groups(cells: Cells, marks: Collection[str]) -> Integers:
    """A number for each row's group. A row without one is a group of its own."""
    levels = find_levels(cells, partial(is_missing, marks=marks)).counts
    codes = Category(sorted(levels)).read(cells, marks)
    return np.where(codes == ABSENT, len(codes) + np.arange(len(codes)), codes)


def infer_target(frame: Frame, place: int, hints: Hints, task: str | None) -> Target:
    cells, marks = frame.columns[place], hints.marks
    is_declared = frame.names[place] in hints.categorical
    verdict = judge_values(frame, cells, marks)
    if task == "regression" and not isinstance(verdict.column, Number):
        verdict = Verdict(Number(), Number().read(cells, marks))
    number, reading, remark, _ = verdict
    remark = remark and f"In the target, {remark}."
    if not (isinstance(number, Number) and reading) or (is_declared and task != "regression"):
        merges = not (is_declared or cells.holds == "levels")
        return _labelled(cells, None, marks, merges)._replace(remark=remark if merges else "")

    number = replace(number, way=_way_of(frame, place, number, reading, hints))
    values = number.values(reading, number.way, marks).astype(np.float64)
    is_present = ~np.isnan(values)
    if task is None:
        task, doubt = _task_of(values[is_present])
        remark = f"{remark} {doubt}".strip()
    if task == "classification":
        return _labelled(cells, is_present, marks)._replace(number=number, remark=remark)
    return Target(number, values, is_present, remark=remark)


def check_target(frame: Frame, place: int, target: Target) -> None:
    name, rows = f"the target {quoted(frame.names[place])}", int(target.is_present.sum())
    if rows == 0:
        raise ValueError(f"{name} is missing in every row")
    if target.labels is None:
        if (is_infinite := np.isinf(target.values)).any():
            where = frame.place(int(is_infinite.argmax()))
            raise ValueError(f"{frame.file}, {where}: {name} is infinite")
    elif (classes := len(target.labels)) > max(rows / 2, _MOST_NUMERIC_CLASSES):
        raise ValueError(f"{name} has {classes} values in {rows} rows: too many to be classes")


def read_labels(
    cells: Cells, labels: NDArray[Any], number: Number | None, marks: Collection[str]
) -> Integers:
    """Each cell's place among a model's labels: ABSENT, or their count for one that is new."""
    if number is not None:
        marks = {*marks, *MISSING_QUANTITY, *number.missing_words}
    return Category([str(label) for label in labels]).read(cells, marks)
