"""Rows from all over a table, and what they show of its columns."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

import pandas as pd

from siluet.cli.reading import spelling
from siluet.tabular._columns import is_numeric

_FEWEST_ROWS = 2000  # where the table has as many; the most is twice that


def _commonest(votes: Counter[str]) -> str | None:
    return max(votes, key=votes.__getitem__, default=None)


def shown_date_order(dates: Iterable[str]) -> str | None:
    """By those that can be read in one order only."""
    readings = map(spelling.orders_that_read, dates)
    return _commonest(Counter(orders.pop() for orders in readings if len(orders) == 1))


class ColumnSample:
    def __init__(self, cells: pd.Series, missing: Collection[str]) -> None:
        self.cells, self._missing = cells, missing

    @cached_property
    def texts(self) -> Counter[str]:
        """Without those that would be missing numbers."""
        if self.cells.dtype != object:
            return Counter()
        stripped = map(str.strip, self.cells.tolist())
        return Counter(text for text in stripped if text.casefold() not in self._missing)

    @cached_property
    def numbers(self) -> dict[str, str]:
        """The texts that are numbers, and under which decimal marks."""
        return {text: marks for text in self.texts if (marks := spelling.marks_that_read(text))}

    @cached_property
    def decimal_votes(self) -> Counter[str]:
        return Counter(marks for marks in self.numbers.values() if len(marks) == 1)

    @property
    def decimal_mark(self) -> str | None:
        return _commonest(self.decimal_votes)

    @cached_property
    def kind(self) -> str:
        if self.cells.dtype != object:
            return "date" if self.cells.dtype.kind == "M" else "number"
        total = self.texts.total()
        numbers = sum(self.texts[text] for text in self.numbers)
        if total and is_numeric(numbers / total, len(self.numbers), len(self.texts)):
            return "number"
        dates = sum(count for text, count in self.texts.items() if spelling.is_date(text))
        return "date" if dates > total / 2 else "category"


class Sample:
    def __init__(
        self, chunks: Iterable[pd.DataFrame], width: int, missing: Collection[str]
    ) -> None:
        self.table_rows, stride, parts = 0, 1, []
        for chunk in chunks:
            parts.append(chunk.iloc[-self.table_rows % stride :: stride].copy())
            self.table_rows += len(chunk)
            while sum(map(len, parts)) > 2 * _FEWEST_ROWS:
                stride *= 2
                parts = [pd.concat(parts).iloc[::2].copy()]
        rows = pd.concat(parts or [pd.DataFrame(columns=range(width), dtype=object)])
        self.columns = [ColumnSample(cells, missing) for _, cells in rows.items()]

    @cached_property
    def decimal_mark(self) -> str | None:
        votes = (column.decimal_votes for column in self.columns if column.kind == "number")
        return _commonest(sum(votes, Counter()))

    @cached_property
    def date_order(self) -> str | None:
        return shown_date_order(text for column in self.columns for text in column.texts)
