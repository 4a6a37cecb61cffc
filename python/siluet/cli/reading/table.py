"""A table in a file, read twice: for a sample from all over it, and then for its typed columns."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from siluet.cli.reading import spelling
from siluet.cli.reading.options import ReadOptions
from siluet.cli.reading.sources import open_source
from siluet.cli.reading.spelling import folded
from siluet.tabular._columns import is_numeric, unnamed

_SAMPLE_ROWS = 2000


def _distinct_names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for i, name in enumerate(header):
        name = unicodedata.normalize("NFC", name) or unnamed(i)
        while name in names:
            name = f"{name} ({unnamed(i)})"
        names[name] = None
    return list(names)


class Table:
    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        names: Collection[str] = (),
        habits: Mapping[str, str] | None = None,
    ) -> None:
        """`names` are expected in a header. `habits` settle spellings that the file leaves open."""
        self.path, self._options, self._habits = path, options, habits or {}
        self._source = open_source(path, options, {folded(name) for name in names})
        self.has_header = self._source.header is not None
        self.names = _distinct_names(self._source.header or [""] * self._source.width)
        self.spellings: dict[str, str] = {}  # that the file was found to have
        self._missing = spelling.MISSING if options.na is None else {"", *map(folded, options.na)}
        self._missing_quantity = self._missing | spelling.MISSING | spelling.MISSING_QUANTITY
        self._marks: dict[int, str] = {}
        self._orders: dict[int, str] = {}
        self._levels: dict[int, dict[str, str]] = {}

        self.rows, stride, parts = 0, 1, []
        for chunk in self._source.chunks():
            parts.append(chunk.iloc[-self.rows % stride :: stride])
            self.rows += len(chunk)
            while sum(map(len, parts)) > 2 * _SAMPLE_ROWS:
                stride, parts = 2 * stride, [pd.concat(parts).iloc[::2].copy()]
        self._sample = (
            pd.concat(parts)
            if parts
            else pd.DataFrame(columns=range(len(self.names)), dtype=object)
        )

    @property
    def facts(self) -> dict[str, Any]:
        return {**self._source.facts, **self.spellings}

    def find(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        alike = [i for i, own in enumerate(self.names) if folded(own) == folded(name)]
        return alike[0] if len(alike) == 1 else None

    def column(self, name_or_number: str) -> int:
        """Counted from 0."""
        if (found := self.find(name_or_number)) is not None:
            return found
        if name_or_number.isdecimal() and 1 <= int(name_or_number) <= len(self.names):
            return int(name_or_number) - 1
        hint = self.hint(name_or_number) if self.has_header else "it has no header"
        raise ValueError(
            f"{self.path} has no column {name_or_number!r}: {hint} (or give a number from 1 to {len(self.names)})"
        )

    def hint(self, name: str) -> str:
        by_fold = {folded(own): own for own in self.names}
        near = [by_fold[match] for match in difflib.get_close_matches(folded(name), by_fold)]
        listed = ", ".join(f"{own!r:.40}" for own in near or self.names[:8])
        return (
            f"did you mean {listed}?" if near else f"it has {listed}{', …' * (len(self.names) > 8)}"
        )

    @cached_property
    def _counts(self) -> list[Counter[str]]:
        """Of each text column's sampled values, without those that would be missing numbers."""
        counts = [
            Counter(map(str.strip, values)) if values.dtype == object else Counter()
            for _, values in self._sample.items()
        ]
        return [
            Counter({v: n for v, n in c.items() if v.casefold() not in self._missing_quantity})
            for c in counts
        ]

    @cached_property
    def _readings(self) -> list[dict[str, str]]:
        return [
            {value: spelling.marks_that_read(value) for value in counts} for counts in self._counts
        ]

    def kind(self, column: int) -> str:
        if self._sample[column].dtype != object:
            return "date" if self._sample[column].dtype.kind == "M" else "number"
        counts = self._counts[column]
        if not counts:
            return "category"
        numbers = [n for value, n in counts.items() if self._readings[column][value]]
        if is_numeric(sum(numbers) / counts.total(), len(numbers), len(counts)):
            return "number"
        dates = sum(n for value, n in counts.items() if spelling.is_date(value))
        return "date" if dates > counts.total() / 2 else "category"

    def has_some_numbers(self, column: int) -> bool:
        return any(self._readings[column].values())

    def chunks(self, kinds: Mapping[int, str]) -> Iterator[pd.DataFrame]:
        """These columns, as these kinds."""
        readers = {"number": self._numbers, "date": self._dates, "category": self._categories}
        for chunk in self._source.chunks():
            yield pd.DataFrame(
                {i: readers[kind](i, chunk[i]) for i, kind in kinds.items()}, chunk.index
            )

    def _refuse(self, column: int, cells: pd.Series, value: str, problem: str) -> NoReturn:
        place = cells.index[cells.astype(str).str.strip() == value][0]
        raise ValueError(
            f"{self.path}, {self._source.unit} {place}: {value!r:.40} in column {self.names[column]!r:.40} {problem}"
        )

    def _decimal_mark(self, column: int, cells: pd.Series) -> str:
        def votes(columns: Collection[int]) -> Counter[str]:
            return Counter(
                marks for i in columns for marks in self._readings[i].values() if len(marks) == 1
            )

        if column not in self._marks:
            evidence = votes([column]) or votes(
                [i for i in range(len(self.names)) if self.kind(i) == "number"]
            )
            mark = self._options.decimal or next(
                iter(dict(evidence.most_common(1))), self._habits.get("decimal")
            )
            if mark is None and self._source.separator not in (",", None):
                doubtful = ",." if self._source.separator == ";" else ","
                for value in map(str.strip, cells):
                    if spelling.marks_that_read(value) == ".," and any(
                        c in value for c in doubtful
                    ):
                        self._refuse(
                            column,
                            cells,
                            value,
                            "has decimals or thousands; say which with --decimal",
                        )
                return "."
            self._marks[column] = mark or "."
            if mark:
                self.spellings["decimal"] = mark
        return self._marks[column]

    def _date_order(self, column: int, cells: pd.Series, values: list[str]) -> str:
        if column not in self._orders:
            doubtful = [value for value in values if spelling.depends_on_order(value)]
            if not doubtful:
                return "mdy"
            elsewhere = [
                v for counts in self._counts for v in counts if spelling.depends_on_order(v)
            ]
            for dates in (doubtful + list(self._counts[column]), elsewhere):
                if votes := Counter(
                    next(iter(o)) for o in map(spelling.orders_that_read, dates) if len(o) == 1
                ):
                    break
            custom = self._habits.get("date_order") or ("dmy" if "." in doubtful[0][:3] else None)
            order = self._options.date_order or next(iter(dict(votes.most_common(1))), custom)
            if order is None:
                self._refuse(
                    column,
                    cells,
                    doubtful[0],
                    "has its day first or second; say which with --date-order dmy or mdy",
                )
            self._orders[column] = self.spellings["date_order"] = order
        return self._orders[column]

    def _convert(self, column: int, cells: pd.Series, convert: Any, what: str) -> Any:
        places, distinct = pd.factorize(cells.astype(str))
        values = [value.strip() for value in distinct]
        is_present = np.array([value.casefold() not in self._missing_quantity for value in values])
        converted = convert(
            [value if present else "" for value, present in zip(values, is_present, strict=True)]
        )
        for i in np.flatnonzero(is_present & pd.isna(converted))[:1]:
            self._refuse(
                column,
                cells,
                values[i],
                f"is not {what}; correct it, or see --na and --categorical",
            )
        return converted[places]

    def _numbers(self, column: int, cells: pd.Series) -> Any:
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        mark = self._decimal_mark(column, cells)
        if mark == "." and self._options.na is None and cells.dtype == object:
            with suppress(ValueError):
                return cells.to_numpy().astype(np.float64)
        return self._convert(
            column,
            cells,
            lambda values: np.array([spelling.to_number(v, mark) for v in values]),
            "a number",
        )

    def _dates(self, column: int, cells: pd.Series) -> Any:
        if cells.dtype.kind == "M":
            return cells.to_numpy("datetime64[us]")
        return self._convert(
            column,
            cells,
            lambda values: spelling.to_dates(values, self._date_order(column, cells, values)),
            "a date",
        )

    def _categories(self, column: int, cells: pd.Series) -> Any:
        """Spellings that fold alike become the commonest one, but for single letters such as grades."""

        def clean(value: Any) -> str:
            return unicodedata.normalize("NFC", str(value).strip())

        def key(value: str) -> str:
            return folded(value) if len(value) > 1 else value

        if column not in self._levels:
            common = Counter(map(clean, self._sample[column])).most_common()
            self._levels[column] = {key(value): value for value, _ in reversed(common)}
        known = self._levels[column]
        places, distinct = pd.factorize(cells)
        levels = [
            None if folded(v) in self._missing else known.get(key(v), v)
            for v in map(clean, distinct)
        ]
        return np.array([*levels, None], object)[places]
