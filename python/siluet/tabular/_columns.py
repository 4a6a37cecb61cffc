"""What a column holds, and how its values become a few float32 codes."""

import re
import warnings
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from siluet.tabular import _cells

_MOST_LEVELS = 256
_FEWEST_TO_JUDGE = 20  # values, before all being different means anything
_ENOUGH_TO_JUDGE = 2000  # values, to tell what text stands for

# "index" and "row" count only alone: a price index and a row count are measurements.
_IDENTIFIER_NAME = re.compile(
    r"""  (^|[\W_]) (?i: u?u?id | key | no | nr ) \.?$
        | [a-z] I[dD] $
        | ^(?i: id ) [\W_]
        | ^(?i: index | idx | row [\W_]? (names? | num | number | index | idx)? ) $
        | ^Unnamed: | ^\#$ | 番号$ | 번호$""",
    re.VERBOSE,
)
_FORMATTED_QUANTITY = re.compile(
    r"""  [-+(]? [$€£¥]? \s? -? \d[\d,]* (\.\d+)? \s? [%€)]?  # $1,200.50 or 12%
        | \d{1,2} [-/.] \d{1,2} [-/.] \d{2,4} (\s.*)?         # 31/12/2024
        | \d{1,2} : \d\d (:[\d.]+)?                           # 23:59""",
    re.VERBOSE,
)


def unnamed(column: int) -> str:
    return f"column {column + 1}"


def is_numeric(share: float, distinct_numbers: int, distinct_values: int) -> bool:
    """Whether the words among a column's numbers are more likely mistakes than categories."""
    if distinct_numbers > 10 and distinct_values - distinct_numbers <= 3:  # words for missing
        return True
    return share == 1 or (share >= 0.9 and distinct_numbers > 5)


def _soften(x: Any, centre: float, scale: float) -> Any:
    """Scales, and bends outliers smoothly towards ±3."""
    if not (np.isfinite(centre) and 0 < scale < np.inf):
        raise ValueError(f"a column cannot have the centre {centre} and the scale {scale}")
    with np.errstate(over="ignore"):
        z = np.clip((x - centre) / scale, -1e9, 1e9)
    return z / np.sqrt(1 + (z / 3) ** 2)


def _spread(x: Any) -> tuple[float, float]:
    """The median and the interquartile range; where that is 0, the typical other distance."""
    finite = x[np.isfinite(x)] / 4  # so that no difference overflows
    if finite.size == 0:
        return 0.0, 1.0
    low, centre, high = np.quantile(finite, [0.25, 0.5, 0.75])
    others = np.abs(finite[finite != centre] - centre)
    scale = high - low or (np.median(others) if others.size else 0.25)
    return 4 * float(centre), min(4 * float(scale), float(np.finfo(float).max))


@dataclass(frozen=True)
class Number:
    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1
    centre: float
    scale: float

    def encode(self, values: pd.Series) -> list[Any]:
        return [_soften(_cells.numbers(values), self.centre, self.scale)]


@dataclass(frozen=True)
class Date:
    """As the day, the day of the year, the weekday and the time of day."""

    kind: ClassVar[str] = "date"
    width: ClassVar[int] = 4
    spreads: list[tuple[float, float]]

    def encode(self, values: pd.Series) -> list[Any]:
        parts = _cells.date_parts(values)
        return [_soften(part, *spread) for part, spread in zip(parts, self.spreads, strict=True)]


@dataclass(frozen=True)
class Category:
    """A level's number; the next for rare and unseen ones; and NaN for missing."""

    kind: ClassVar[str] = "category"
    width: ClassVar[int] = 1
    levels: list[str]

    def encode(self, values: pd.Series) -> list[Any]:
        exact = {level: code for code, level in enumerate(self.levels)}
        alike = {_cells.plain_spelling(level): code for level, code in exact.items()}
        other = len(self.levels)
        places, found = _cells.levels(values)
        codes = [exact.get(v, alike.get(_cells.plain_spelling(v), other)) for v in found]
        return [np.array([*codes, np.nan], np.float32)[places]]


@dataclass(frozen=True)
class Unused:
    kind: ClassVar[str] = "unused"
    width: ClassVar[int] = 0
    reason: str

    def encode(self, _values: pd.Series) -> list[Any]:
        return []


Column: TypeAlias = Number | Date | Category | Unused


def to_json(column: Column) -> dict[str, Any]:
    return {"kind": column.kind, **asdict(column)}


def from_json(fields: dict[str, Any]) -> Column:
    kinds: dict[str, Any] = {kind.kind: kind for kind in (Number, Date, Category, Unused)}
    column: Column = kinds[fields["kind"]](**{k: v for k, v in fields.items() if k != "kind"})
    return column


def _is_identifier(name: str, x: Any) -> bool:
    if len(x) < _FEWEST_TO_JUDGE or not np.array_equal(x, np.floor(x)):
        return False
    if re.fullmatch(r"column \d+", name):  # row numbers rise from near 0, which years do not
        return bool((x[1:] > x[:-1]).all() and 0 <= x[0] <= x[-1] / 5)
    return bool(_IDENTIFIER_NAME.search(name)) and len(np.unique(x)) > 0.9 * len(x)


def _infer_number(values: pd.Series) -> Column:
    x = _cells.numbers(values)
    return Unused("an identifier") if _is_identifier(str(values.name), x) else Number(*_spread(x))


def _infer_date(values: pd.Series) -> Column:
    return Date([_spread(part) for part in _cells.date_parts(values)])


def _count_levels(values: pd.Series) -> Counter[str]:
    places, found = _cells.levels(values)
    counts: Counter[str] = Counter()
    for level, count in zip(found, np.bincount(places[places >= 0]), strict=True):
        counts[level] += int(count)
    return counts


def _category_of(counts: Counter[str]) -> Column:
    fewest = 2 if counts.total() >= _FEWEST_TO_JUDGE else 1
    common = sorted(counts, key=lambda level: (-counts[level], level))[:_MOST_LEVELS]
    levels = [level for level in common if counts[level] >= fewest]
    return Category(sorted(levels, key=lambda level: (level.casefold(), level)))


def _infer_words(values: pd.Series) -> Column:
    counts = _count_levels(values)
    total = counts.total()
    has_common_level = max(counts.values()) >= max(total / 10, 5)
    if total < _FEWEST_TO_JUDGE or len(counts) <= total / 2 or has_common_level:
        return _category_of(counts)
    if np.mean([bool(_FORMATTED_QUANTITY.fullmatch(level)) for level in counts]) > 0.9:
        warnings.warn(
            f"column {values.name!r} is left out: convert values such as {next(iter(counts))!r} "
            "to numbers or dates",
            stacklevel=2,
        )
        return Unused("an unknown format")
    has_spaces = np.mean([" " in level for level in counts]) > 0.5
    return Unused("free text" if has_spaces else "an identifier")


def _infer_text(values: pd.Series) -> Column:
    present = values.dropna()
    sample = present.iloc[:: 1 + len(present) // _ENOUGH_TO_JUDGE].astype(object)
    sample = sample[~_cells.is_blank(sample)]
    numbers = _cells.parse_numbers(sample)
    if is_numeric(numbers.notna().mean(), numbers.nunique(), sample.nunique()):
        return _infer_number(values)
    if numbers.isna().all() and _cells.parse_dates(sample).notna().mean() >= 0.9:
        return _infer_date(values)
    return _infer_words(values)


def infer(values: pd.Series) -> Column:
    """From the training rows."""
    present = values.dropna()
    if present.empty:
        return Unused("empty")
    held = types.infer_dtype(present)
    if held.startswith(("mixed", "unknown")) and not all(map(types.is_hashable, present)):
        raise TypeError(f"column {values.name!r} should hold single values, not lists or dicts")
    if len(present) == len(values) and (present == present.iloc[0]).all():
        return Unused("constant")
    if held in ("categorical", "boolean"):
        return _category_of(_count_levels(values))
    if types.is_numeric_dtype(values) or _cells.holds_durations(values):
        return _infer_number(values)
    if types.is_datetime64_any_dtype(values):
        return _infer_date(values)
    return _infer_text(values)
