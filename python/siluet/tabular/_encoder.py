"""From a table to the engine's codes and features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from siluet._catalog import whole
from siluet.tabular._columns import Category, Column, infer
from siluet.tabular._features import features_of
from siluet.tabular._options import engine

_CHUNK_ROWS = 1 << 15


def _as_array(table: Any, estimator: Any) -> Any:
    if isinstance(table, (list, tuple)) and np.asarray(table).dtype.kind in "OU":
        table = np.array(table, object)  # keeps numbers, None and NaN beside text
    elif np.ma.is_masked(table):
        table = np.ma.filled(table.astype(float if table.dtype.kind in "iuf" else object), np.nan)
    return check_array(table, dtype=None, ensure_all_finite=False, estimator=estimator)


def as_frame(table: Any, estimator: Any) -> pd.DataFrame:
    """Without a copy, where the table allows."""
    if hasattr(table, "to_pandas"):  # Polars and Arrow
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame(_as_array(table, estimator), copy=False)
    if 0 in table.shape:
        raise ValueError(f"the table has {len(table)} rows and {table.shape[1]} columns")
    check_column_count(table.shape[1])
    return table


def check_column_count(count: int) -> None:
    whole("the number of columns", count, 1, engine.MOST_UNITS)


def _series(frame: pd.DataFrame) -> Iterator[pd.Series]:
    return (values for _, values in frame.items())


def _encode(columns: list[Column], frame: pd.DataFrame) -> Any:
    codes = np.zeros((len(frame), code_count(columns)), np.float32)
    for start in range(0, len(frame), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        pairs = zip(columns, _series(frame.iloc[rows]), strict=True)
        parts = (part for column, values in pairs for part in column.encode(values))
        for i, part in enumerate(parts):
            codes[rows, i] = part
    return codes


def code_count(columns: list[Column]) -> int:
    return max(sum(column.width for column in columns), 1)


@dataclass(frozen=True)
class Encoder:
    columns: list[Column]
    features: Any

    @classmethod
    def fit(cls, sample: pd.DataFrame, bins: int) -> "Encoder":
        columns = [infer(values) for values in _series(sample)]
        is_category = [isinstance(c, Category) for c in columns for _ in range(c.width)]
        return cls(columns, features_of(_encode(columns, sample), is_category, bins))

    def encode(self, frame: pd.DataFrame) -> Any:
        return _encode(self.columns, frame)
