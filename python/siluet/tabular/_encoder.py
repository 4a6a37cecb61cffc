"""From a schema's values to the engine's codes and features. Only training rows shape them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from siluet.table.application import Values
from siluet.table.cells import Floats, Integers
from siluet.table.columns import Category, Column
from siluet.table.columns.category import ABSENT
from siluet.table.columns.date import SECONDS_A_DAY
from siluet.table.schema import Schema
from siluet.tabular._features import features_of

_CHUNK_ROWS = 1 << 15
_MOST_INDICATORS = 256
_FEWEST_TO_JUDGE = 20  # Values, before a level that comes once is a rare one.
_THURSDAY = 3  # The weekday of 1 January 1970.


def _soften(x: Floats, centre: float, scale: float) -> Floats:
    """Scales, and bends outliers smoothly towards ±3."""
    if not (np.isfinite(centre) and 0 < scale < np.inf):
        raise ValueError(f"a column cannot have the centre {centre} and the scale {scale}")
    with np.errstate(over="ignore"):
        z = np.clip((x - centre) / scale, -1e9, 1e9)
    return np.asarray(z / np.sqrt(1 + (z / 3) ** 2))


def _spread(x: Floats) -> tuple[float, float]:
    """The median and the interquartile range; where that is 0, the typical other distance."""
    finite = x[np.isfinite(x)] / 4  # So that no difference overflows.
    if finite.size == 0:
        return 0.0, 1.0
    low, centre, high = np.quantile(finite, [0.25, 0.5, 0.75])
    others = np.abs(finite[finite != centre] - centre)
    scale = high - low or (np.median(others) if others.size else 0.25)
    return 4 * float(centre), min(4 * float(scale), float(np.finfo(float).max))


def _parts(column: Column, values: Floats) -> list[Floats]:
    """A number itself; or a date's day since 1970, day of the year, weekday and time of day."""
    if column.kind == "number":
        return [values.astype(np.float64)]
    days, fraction = np.divmod(values / SECONDS_A_DAY, 1)
    dates = np.nan_to_num(days).astype("datetime64[D]")
    day_of_year = (dates - dates.astype("datetime64[Y]")).astype(float) + 1
    return [days, np.where(np.isnan(days), np.nan, day_of_year), (days + _THURSDAY) % 7, fraction]


@dataclass(frozen=True)
class Scaled:
    spreads: list[tuple[float, float]]  # The centre and the scale of each part.

    @property
    def width(self) -> int:
        return len(self.spreads)

    def encode(self, column: Column, values: Floats) -> list[Floats]:
        pairs = zip(_parts(column, values), self.spreads, strict=True)
        return [_soften(part, *spread) for part, spread in pairs]


@dataclass(frozen=True)
class Indicated:
    """A common level's place in `common`; the next for any other level; and NaN for missing."""

    common: list[int]  # The schema's codes.
    width = 1

    @classmethod
    def fit(cls, column: Category, codes: Integers) -> "Indicated":
        counts = np.bincount(codes[codes != ABSENT], minlength=1)[: len(column.levels)]
        commonest = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
        fewest = 2 if counts.sum() >= _FEWEST_TO_JUDGE else 1
        return cls(sorted(commonest[counts[commonest] >= fewest].tolist()))

    def encode(self, column: Column, codes: Integers) -> list[Floats]:
        assert isinstance(column, Category)
        by_code = np.full(len(column.levels) + 2, len(self.common), np.float32)
        by_code[self.common], by_code[ABSENT] = range(len(self.common)), np.nan
        return [by_code[codes]]


Encoding: TypeAlias = Scaled | Indicated


def _encoding_of(column: Column, values: Any) -> Encoding:
    if isinstance(column, Category):
        return Indicated.fit(column, values)
    return Scaled([*map(_spread, _parts(column, values))])


@dataclass(frozen=True)
class Encoder:
    columns: Sequence[Column]  # The schema's used inputs.
    encodings: list[Encoding]
    features: Any = None

    @classmethod
    def fit(cls, schema: Schema, values: Values, rows: Integers, bins: int) -> "Encoder":
        columns, sample = list(schema.used.values()), [column[rows] for column in values]
        encodings = [*map(_encoding_of, columns, sample)]
        codes = cls(columns, encodings).encode(sample, range(len(rows)))
        is_category = [isinstance(e, Indicated) for e in encodings for _ in range(e.width)]
        return cls(columns, encodings, features_of(codes, is_category, bins))

    @classmethod
    def from_stored(cls, schema: Schema, stored: list[dict[str, Any]], features: Any) -> "Encoder":
        columns = list(schema.used.values())
        encodings: list[Encoding] = [
            (Indicated if isinstance(column, Category) else Scaled)(**fields)
            for column, fields in zip(columns, stored, strict=True)
        ]
        return cls(columns, encodings, np.array(features, np.float32))

    @property
    def width(self) -> int:
        return max(sum(encoding.width for encoding in self.encodings), 1)

    def encode(self, values: Values, rows: range) -> Any:
        codes = np.zeros((len(rows), self.width), np.float32)
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            triples = zip(self.encodings, self.columns, values, strict=True)
            parts = (p for e, c, v in triples for p in e.encode(c, v[chunk.start : chunk.stop]))
            for i, part in enumerate(parts):
                codes[start : start + _CHUNK_ROWS, i] = part
        return codes
