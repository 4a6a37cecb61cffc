"""Numbers as people write them: grouped, with a currency or a unit, or an accountant's minus."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from siluet.table.cells import Cells, Floats
from siluet.table.columns.clock import seconds_of
from siluet.table.columns.quantity import TRIED_CELLS, Quantity, Reading, floats_of, groups_of

CLOCK = "h:mm:ss"  # The unit of times and durations, which are read in seconds.

_USUAL_MISSING = pa.array(["", "NA", "N/A", "?", "NULL"])
_PARTS = (
    r"^(?P<before>\D*[A-Za-z]\.|\D*?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?(?:[eE][+-]?\d+)?|(?i:inf|infinity)\b)"
    r"(?P<after>(?:\D+[23]?)?)$"
)
_GROUPING = {".": "[, '’]", ",": "[. '’]"}  # By the decimal mark.
_DASH_FOR_ZERO = r"^(\p{Sc} *- *|- *\p{Sc})$"  # A spreadsheet's accounting format.
_CURRENCY = re.compile(
    r"\b(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|KRW|BRL|MXN|SEK|NOK|DKK|PLN|(?:Rs|kr|Fr)\.?|zł|Kč)"
    r"(?!\w)|(?:US|CA?|AU?|NZ|HK|SG?|MX|NT|R)?\$|[¢-¥₠-⃀円원元]"
)
_SIGNS = {
    "USD": "$",
    "US$": "$",
    "EUR": "€",
    "GBP": "£",
    "JPY": "¥",
    "円": "¥",
    "KRW": "₩",
    "원": "₩",
}
_UNIT = re.compile(r"[^\W\d_][\w/.]{0,11}|°\w?")
_POWERS_OF_TEN = {"": 0, "%": -2, "‰": -3, "k": 3, "K": 3, "M": 6, "B": 9, "bn": 9}


class _Affixes(NamedTuple):
    is_negative: bool
    suffix: str  # A unit, or one of the powers of ten.
    currency: str


def _affixes(before: str, after: str) -> _Affixes | None:
    """What stands around the digits. None if it makes them no number."""
    sign = found[0].rstrip(".") if (found := _CURRENCY.search(f"{before} {after}")) else ""
    currency = _SIGNS.get(sign, sign)
    before, after = (
        _CURRENCY.sub("", part).replace(" ", "").strip("'") for part in (before, after)
    )
    if before == "(" and ")" in after:
        return _Affixes(True, after.replace(")", "", 1), currency)
    if before == "" and after.endswith("-"):
        return _Affixes(True, after[:-1], currency)
    return _Affixes(before == "-", after, currency) if before in ("", "+", "-") else None


def _split(texts: pa.Array) -> tuple[pa.Array, list[_Affixes | None], pa.Array]:
    """Each text's digits, the different affixes, and each text's place among those."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
    parts = groups_of(pc.replace_substring_regex(texts, _DASH_FOR_ZERO, "0"), _PARTS)
    between = pa.scalar("0", texts.type)
    pairs = pc.binary_join_element_wise(
        parts["before"], parts["after"], between
    ).dictionary_encode()
    affixes = [_affixes(*pair.split("0", 1)) for pair in pairs.dictionary.to_pylist()]
    return parts["digits"], affixes, pairs.indices.fill_null(len(affixes))


def _magnitudes(digits: pa.Array, mark: str) -> Floats:
    group = _GROUPING[mark]
    grouped = rf"[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"  # Indian groups have two digits.
    pattern = rf"(?i)^(((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    valid = pc.if_else(pc.match_substring_regex(digits, pattern), digits, None)
    return floats_of(pc.replace_substring(pc.replace_substring_regex(valid, group, ""), mark, "."))


def _read_plainly(texts: pa.ChunkedArray) -> Reading | None:
    """Most columns need no more than this, which is far quicker. None for the others."""
    with suppress(pa.ArrowInvalid):
        present = pc.if_else(pc.is_in(texts, _USUAL_MISSING), None, texts)
        present[:TRIED_CELLS].cast(pa.float64())
        values = np.asarray(present.cast(pa.float64()))
        points = np.asarray(pc.find_substring(texts, "."))
        is_like_thousands = (points > 0) & (points == np.asarray(pc.binary_length(texts)) - 4)
        rows = np.flatnonzero(is_like_thousands)
        doubts = rows[np.asarray(pc.match_substring_regex(texts.take(rows), r"^.?\d+\.\d+$"))]
        doubts = doubts[(np.abs(values[doubts]) >= 1) & (np.abs(values[doubts]) < 1000)]
        shown = frozenset("." if np.count_nonzero(points >= 0) > len(doubts) else "")
        second_values = np.round(values[doubts] * 1000)
        return Reading(values, doubts=doubts, second_values=second_values, shown=shown)
    return None


def suffixes_of(texts: pa.Array) -> set[str]:
    """The units and the letters for powers of ten that follow the numbers among the texts."""
    found = {affix.suffix for affix in _split(texts)[1] if affix}
    return {*filter(_UNIT.fullmatch, found)}


def currency_of(texts: pa.Array) -> str:
    """The first that the texts show, if any."""
    return next((affix.currency for affix in _split(texts)[1] if affix and affix.currency), "")


def unit_of(texts: pa.Array) -> str:
    """The one unit that the texts show, if any."""
    # Beside 1:02:10, the time 59:30 may be minutes and seconds.
    is_clock = ~np.isnan(seconds_of(texts))
    if is_clock.sum() > len(texts) / 2:
        return CLOCK if len(pc.unique(pc.count_substring(texts.filter(is_clock), ":"))) == 1 else ""
    units = suffixes_of(texts) - _POWERS_OF_TEN.keys()
    is_usual = len(units) == 1 and pc.mean(pc.match_substring(texts, min(units))).as_py() > 0.5
    return min(units) if is_usual else ""


@dataclass(frozen=True, kw_only=True)
class Number(Quantity):
    kind: ClassVar[str] = "number"
    ways: ClassVar[tuple[str, str]] = ".", ","
    option: ClassVar[str] = "--decimal"
    doubt: ClassVar[str] = "has decimals or thousands"

    unit: str = ""
    currency: str = ""  # If it has one, an amount in another is no number.

    def parse(self, texts: pa.Array) -> tuple[Floats, Floats]:
        if self.unit == CLOCK:
            return (seconds := seconds_of(texts)), seconds
        digits, affixes, places = _split(texts)
        if self.currency:
            affixes = [a if a and a.currency in ("", self.currency) else None for a in affixes]
        powers = _POWERS_OF_TEN | {self.unit: 0}
        signs = [-1 if affix and affix.is_negative else 1 for affix in affixes]
        exponents = [powers.get(affix.suffix, np.nan) if affix else np.nan for affix in affixes]
        sign, exponent = (np.array([*each, np.nan])[places] for each in (signs, exponents))
        # Dividing by 100 rounds once, where multiplying by 0.01 would twice.
        factor, divisor = sign * 10 ** np.maximum(exponent, 0), 10 ** np.maximum(-exponent, 0)
        first, second = (_magnitudes(digits, mark) * factor / divisor for mark in self.ways)
        return first, second

    @staticmethod
    def read_typed(cells: Cells) -> Reading | None:
        """If the cells are numbers already, or texts as programs write them."""
        numbers = cells.numbers()
        return _read_plainly(cells.texts()) if numbers is None else Reading(numbers)

    def read(self, cells: Cells, marks: Collection[str]) -> Reading:
        return self.read_typed(cells) or self.read_texts(cells, marks)

    def usual_way(self, text: str, separator: str | None) -> str | None:
        if separator in (None, ",") or (separator != ";" and "." in text):
            return "."
        return None
