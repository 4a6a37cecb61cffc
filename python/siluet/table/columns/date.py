"""Dates as people write them, with or without a time, in seconds since 1970."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from siluet.table.cells import Cells, Floats
from siluet.table.columns.clock import seconds_of
from siluet.table.columns.quantity import TRIED_CELLS, Quantity, Reading, groups_of

SECONDS_A_DAY = 86_400

_EPOCH = date(1970, 1, 1)
_SERIAL_OF_EPOCH = 25_569  # Spreadsheets count days from the end of 1899.
_SERIALS = 10_000, 73_051  # From 1927 to 2099.
_YEARS_AHEAD = 10  # That a two-digit year may be.

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4, len(name))
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_EITHER_ORDER = re.compile(rf"{_WEEKDAY}(?P<month>\d\d?)([./-]) ?(?P<day>\d\d?)\2 ?{_YEAR}\.?")
_FORMS = [
    _EITHER_ORDER,  # 01/31/2024
    re.compile(
        r"(?P<year>\d{4}) ?[./年년-] ?(?P<month>\d\d?) ?[./月월-] ?(?P<day>\d\d?) ?[.日일]?"
    ),
    re.compile(r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)"),  # 20240131
    re.compile(r"(?P<year>\d{4})-(?P<month>\d\d)"),
    re.compile(rf"{_WEEKDAY}{_DAY}[ /-]?{_MONTH},?[ /-]?{_YEAR}"),  # 31-Jan-24
    re.compile(rf"{_WEEKDAY}{_MONTH}[ /-]+{_DAY},?[ /-]{_YEAR}"),  # Jan 31, 2024
    re.compile(rf"{_MONTH}[ /-](?P<year>\d{{4}})"),  # January 2024
]
# The year follows the time in C's format: Wed Jan 31 18:30:00 2024.
_DAY_AND_TIME = r"^(?P<day>.*?)(?:(?:T|,? +(?:at )?)(?P<time>\d\d?:\d\d.*?)(?P<year> \d{4})?)?$"


def _match(text: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)


def _days_and_times(texts: pa.Array) -> tuple[pa.DictionaryArray, pa.DictionaryArray]:
    """Apart, each has few different texts, even where no two instants are alike."""
    parts = groups_of(pc.utf8_normalize(texts, "NFKC"), _DAY_AND_TIME)
    days = pc.binary_join_element_wise(parts["day"], parts["year"], pa.scalar("", texts.type))
    times = pc.if_else(pc.equal(parts["time"], ""), "0:00", parts["time"])
    return pc.utf8_lower(days).dictionary_encode(), times.dictionary_encode()


def _spread(values: Floats, over: pa.DictionaryArray) -> Floats:
    padded = np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])
    return np.asarray(padded[over.indices.fill_null(len(values))])


@dataclass(frozen=True, kw_only=True)
class Date(Quantity):
    kind: ClassVar[str] = "date"
    ways: ClassVar[tuple[str, str]] = "mdy", "dmy"
    option: ClassVar[str] = "--date-order"
    doubt: ClassVar[str] = "has its day first or second"

    # A two-digit year lies in the hundred that end with this one.
    last_year: int = field(default_factory=lambda: date.today().year + _YEARS_AHEAD)

    def with_century_of(self, cells: Cells) -> "Date":
        """Years that run on past the near future are of the last century, as births are."""
        if cells.holds != "text":
            return self
        matches = map(_match, _days_and_times(cells.distinct.texts)[0].dictionary.to_pylist())
        years = {int(match["year"]) for match in matches if match and len(match["year"]) == 2}
        runs_on = any(0 < (year - self.last_year) % 100 <= 30 for year in years)
        return replace(self, last_year=self.last_year - _YEARS_AHEAD) if runs_on else self

    def _days(self, year: str, month: str, day: str) -> float:
        full_year = int(year)
        if len(year) == 2:
            full_year = self.last_year - (self.last_year - full_year) % 100
        with suppress(ValueError):
            return (
                date(full_year, _MONTH_NUMBERS.get(month) or int(month), int(day)) - _EPOCH
            ).days
        return np.nan

    def _days_each_way(self, text: str) -> tuple[float, float]:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            serial = float(text.replace(",", "."))
            days = serial - _SERIAL_OF_EPOCH if _SERIALS[0] <= serial < _SERIALS[1] else np.nan
            return days, days
        if not (match := _match(text)):
            return np.nan, np.nan
        year, month, day = match["year"], match["month"], match.groupdict().get("day", "1")
        days = self._days(year, month, day)
        return days, self._days(year, day, month) if match.re is _EITHER_ORDER else days

    def parse(self, texts: pa.Array) -> tuple[Floats, Floats]:
        days, times = _days_and_times(texts)
        both = np.reshape([*map(self._days_each_way, days.dictionary.to_pylist())], (-1, 2))
        seconds = _spread(seconds_of(times.dictionary), times)
        first, second = _spread(both * SECONDS_A_DAY, days).T + seconds
        return first, second

    @staticmethod
    def read_typed(cells: Cells) -> Reading | None:
        """If the cells are instants already, or ISO 8601 without a zone, which is quick to read."""
        if cells.holds == "text":
            texts = pc.if_else(pc.equal(cells.texts(), ""), None, cells.texts())
            with suppress(pa.ArrowInvalid):
                texts[:TRIED_CELLS].cast(pa.timestamp("us"))
                cells = Cells(texts.cast(pa.timestamp("us")))
        instants = cells.instants()
        return None if instants is None else Reading(instants)

    def read(self, cells: Cells, marks: Collection[str]) -> Reading:
        return self.read_typed(cells) or self.read_texts(cells, marks)

    def usual_way(self, text: str, separator: str | None) -> str | None:
        return "dmy" if "." in text[:3] else None  # With points, the day always comes first.
