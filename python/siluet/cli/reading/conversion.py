"""From a column's cells to numbers, dates or categories."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from siluet.cli.reading import spelling
from siluet.cli.reading.options import ReadOptions
from siluet.cli.reading.sample import Sample, shown_date_order
from siluet.cli.reading.spelling import folded

# By the separator, the marks in 1,234 or 1.234 that may be for decimals or for thousands.
_DOUBTFUL_MARKS = {None: "", ",": "", ";": ",."}


class UnreadableError(Exception):
    def __init__(self, text: str, problem: str) -> None:
        self.text, self.problem = text, problem


def _level(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # as Parquet holds codes with gaps
        value = int(value)
    return unicodedata.normalize("NFC", str(value).strip())


def _level_key(level: str) -> str:
    """Case tells single letters apart, as in grades."""
    return folded(level) if len(level) > 1 else level


class Converter:
    """One column's. What an option leaves open is settled by the column itself, then by the other
    columns, then by `habits`, those of the training table; and failing all of them is refused."""

    def __init__(
        self,
        sample: Sample,
        column: int,
        options: ReadOptions,
        separator: str | None,
        habits: Mapping[str, str | None],
    ) -> None:
        self._table, self._column = sample, sample.columns[column]
        self._options, self._separator, self._habits = options, separator, habits
        marks = {"", *map(folded, options.na or [])}
        self._missing_level = marks if options.na else spelling.MISSING
        self._missing_quantity = marks | spelling.MISSING_QUANTITY
        self.spellings: dict[str, str] = {}  # as they are settled

    def convert(self, cells: pd.Series, kind: str) -> Any:
        converters = {"number": self._numbers, "date": self._dates, "category": self._categories}
        return converters[kind](cells)

    def _each_distinct(self, cells: pd.Series, parse: Callable[[list[str]], Any], what: str) -> Any:
        places, distinct = pd.factorize(cells.map(str))
        texts = [text.strip() for text in distinct.tolist()]
        texts = ["" if text.casefold() in self._missing_quantity else text for text in texts]
        values = parse(texts)
        for i in np.flatnonzero(pd.isna(values)):
            if texts[i]:
                problem = f"is not {what}; correct it, or see --na and --categorical"
                raise UnreadableError(texts[i], problem)
        return values[places]

    def _decimal_mark(self, texts: list[str]) -> str:
        is_like_training = self._habits.get("separator") == self._separator
        habit = self._habits.get("decimal") if is_like_training else None
        mark = self._options.decimal or self._column.decimal_mark or self._table.decimal_mark
        if mark := mark or habit:
            self.spellings["decimal"] = mark
            return mark
        for doubtful in _DOUBTFUL_MARKS.get(self._separator, ","):
            for text in texts:
                if doubtful in text and spelling.marks_that_read(text.strip()) == ".,":
                    problem = "has decimals or thousands; say which with --decimal"
                    raise UnreadableError(text.strip(), problem)
        return "."

    def _parse_numbers(self, cells: pd.Series, mark: str) -> Any:
        def parse(texts: list[str]) -> Any:
            return np.array([spelling.to_number(text, mark) for text in texts])

        if mark == "." and cells.dtype == object:
            with suppress(ValueError):  # most columns are plain, and this is far quicker
                return cells.to_numpy().astype(np.float64)
        return self._each_distinct(cells, parse, "a number")

    def _numbers(self, cells: pd.Series) -> Any:
        if cells.dtype.kind in "iuf":
            mark, numbers = ".", cells.to_numpy(np.float64, na_value=np.nan)
        else:
            mark = self._decimal_mark(cells.tolist() if cells.dtype == object else [])
            numbers = self._parse_numbers(cells, mark)
        # By value, so that --na -999 covers -999.0 too.
        missing = [spelling.to_number(text.strip(), mark) for text in self._options.na or []]
        return np.where(np.isin(numbers, missing), np.nan, numbers)

    def _date_order(self, texts: list[str]) -> str:
        doubtful = [*filter(spelling.depends_on_order, texts)]
        if not doubtful:
            return "mdy"
        order = (
            self.spellings.get("date_order")
            or self._options.date_order
            or shown_date_order([*doubtful, *self._column.texts])
            or self._table.date_order
            or self._habits.get("date_order")
        )
        if not order and "." not in doubtful[0][:3]:  # with points, the day always comes first
            problem = "has its day first or second; say which with --date-order dmy or mdy"
            raise UnreadableError(doubtful[0], problem)
        return self.spellings.setdefault("date_order", order or "dmy")

    def _dates(self, cells: pd.Series) -> Any:
        def parse(texts: list[str]) -> Any:
            return spelling.to_dates(texts, self._date_order(texts))

        if cells.dtype.kind == "M":
            return cells.to_numpy("datetime64[us]")
        return self._each_distinct(cells, parse, "a date")

    @cached_property
    def _commonest_spellings(self) -> dict[str, str]:
        counts = Counter(map(_level, self._column.cells.tolist()))
        return {_level_key(level): level for level, _ in reversed(counts.most_common())}

    def _category(self, value: object) -> str | None:
        level = _level(value)
        if folded(level) in self._missing_level:
            return None
        return self._commonest_spellings.get(_level_key(level), level)

    def _categories(self, cells: pd.Series) -> Any:
        places, distinct = pd.factorize(cells)  # a missing value's place is -1
        return np.array([*map(self._category, distinct.tolist()), None], object)[places]
