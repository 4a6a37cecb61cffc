"""What a column holds, and how its values become a few float32 codes."""

import re
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

_MOST_LEVELS = 256

_FEWEST_TO_JUDGE = 20  # values, before all being different means anything
_IDENTIFIER_NAME = re.compile(
    r"(^|[\W_])(?i:u?u?id|key|index|idx|row|no|nr)\.?$|[a-z]I[dD]$|^(?i:id|row)[\W_]|^Unnamed: |^#$|番号$|번호$"
)


def unnamed(column: int) -> str:
    return f"column {column + 1}"


def is_numeric(share: float, distinct_numbers: int, distinct_values: int) -> bool:
    """Whether what is not a number in a column of text is more likely a mistake than a category."""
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


def _refuse_unread(values: pd.Series, read: pd.Series, what: str) -> None:
    unread = values[read.isna().to_numpy() & values.notna().to_numpy()].astype(str)
    unread = unread[~unread.str.strip().str.lower().isin(["", "nan"]).to_numpy()]
    if len(unread):
        raise ValueError(
            f"column {values.name!r} holds {what}, but has {unread.iloc[0]!r:.40}: correct it, or train with the column as dtype 'category'"
        )


def _numbers(values: pd.Series) -> Any:
    if types.is_datetime64_any_dtype(values) or types.is_complex_dtype(values):
        raise ValueError(f"column {values.name!r} should hold real numbers, not {values.dtype}")
    if types.is_timedelta64_dtype(values):
        values = values.dt.total_seconds()
    elif not types.is_numeric_dtype(values):
        numbers = pd.to_numeric(values.astype(object), errors="coerce")
        _refuse_unread(values, numbers, "numbers")
        values = numbers
    return values.to_numpy(np.float64, na_value=np.nan)


def _parse_dates(values: pd.Series) -> pd.Series:
    return pd.to_datetime(values.astype(object), errors="coerce", format="ISO8601", utc=True)


def _date_parts(values: pd.Series) -> list[Any]:
    dates = values
    if not types.is_datetime64_any_dtype(values):
        dates = _parse_dates(values)
        _refuse_unread(values, dates, "dates")
    if dates.dt.tz is not None:
        dates = dates.dt.tz_convert(None)
    days = (dates.dt.as_unit("s") - pd.Timestamp(0, unit="s")).dt.total_seconds() / 86400
    parts = days // 1, dates.dt.day_of_year, dates.dt.day_of_week, days % 1
    return [part.to_numpy(np.float64, na_value=np.nan) for part in parts]


def _level_of(value: Any) -> str:
    """The same for 1, 1.0 and "1": a missing value can turn a column from one into another."""
    is_whole = isinstance(value, (float, np.floating)) and value.is_integer()
    return str(int(value) if is_whole else value).strip()


def _levels(values: pd.Series) -> tuple[Any, list[str]]:
    """Each value's place in a list of levels, or -1 if it is missing."""
    places, distinct = pd.factorize(values)
    return places, [_level_of(value) for value in distinct]


@dataclass(frozen=True)
class Number:
    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1
    centre: float
    scale: float

    def encode(self, values: pd.Series) -> list[Any]:
        return [_soften(_numbers(values), self.centre, self.scale)]


@dataclass(frozen=True)
class Date:
    """As the day, the day of the year, the weekday and the time of day."""

    kind: ClassVar[str] = "date"
    width: ClassVar[int] = 4
    spreads: list[tuple[float, float]]

    def encode(self, values: pd.Series) -> list[Any]:
        return [
            _soften(x, *spread) for x, spread in zip(_date_parts(values), self.spreads, strict=True)
        ]


@dataclass(frozen=True)
class Category:
    """A level's number; the next for rare and unseen ones; and NaN for missing."""

    kind: ClassVar[str] = "category"
    width: ClassVar[int] = 1
    levels: list[str]

    def encode(self, values: pd.Series) -> list[Any]:
        numbers = {level.casefold(): i for i, level in enumerate(self.levels)}
        numbers |= {level: i for i, level in enumerate(self.levels)}
        places, found = _levels(values)
        codes = [numbers.get(v, numbers.get(v.casefold(), len(self.levels))) for v in found]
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


def _infer_number(values: pd.Series) -> Column:
    x = _numbers(values)
    if len(x) >= _FEWEST_TO_JUDGE and np.array_equal(x, np.floor(x)):
        name = str(values.name)
        counts_rows = re.fullmatch(r"column \d+", name) and (np.diff(x) > 0).all()
        if counts_rows or (_IDENTIFIER_NAME.search(name) and len(np.unique(x)) > 0.9 * len(x)):
            return Unused("an identifier")
    return Number(*_spread(x))


def _infer_category(values: pd.Series, is_declared: bool) -> Column:
    places, found = _levels(values)
    counts: Counter[str] = Counter()
    for level, count in zip(found, np.bincount(places[places >= 0]), strict=True):
        counts[level] += int(count)
    total = counts.total()
    if total >= _FEWEST_TO_JUDGE and len(counts) > total / 2 and not is_declared:
        has_words = np.mean([" " in level for level in counts]) > 0.5
        return Unused("free text" if has_words else "an identifier")
    common = sorted(counts, key=lambda level: (-counts[level], level))[:_MOST_LEVELS]
    levels = [level for level in common if counts[level] > 1 or total < _FEWEST_TO_JUDGE]
    return Category(sorted(levels, key=lambda level: (level.casefold(), level)))


def infer(values: pd.Series) -> Column:
    """From the training rows."""
    present = values.dropna()
    if present.empty:
        return Unused("empty")
    if len(present) == len(values) and (present == present.iloc[0]).all():
        return Unused("constant")
    if isinstance(values.dtype, pd.CategoricalDtype) or types.infer_dtype(present) == "boolean":
        return _infer_category(values, is_declared=True)
    if types.is_numeric_dtype(values) or types.is_timedelta64_dtype(values):
        return _infer_number(values)

    if not types.is_datetime64_any_dtype(values):
        sample = present.iloc[:: 1 + len(present) // 2000].astype(object)
        numbers = pd.to_numeric(sample, errors="coerce")
        share = numbers.notna().mean()
        if is_numeric(share, numbers.nunique(), sample.nunique()):
            return _infer_number(values)
        if share > 0 or _parse_dates(sample).notna().mean() < 0.9:
            return _infer_category(values, is_declared=False)
    return Date([_spread(part) for part in _date_parts(values)])
