"""A column's cells, read as numbers, dates or levels, whatever their dtype."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

_SECONDS_A_DAY = 86_400


def is_blank(values: pd.Series) -> Any:
    """Whether each cell is text that stands for a missing value."""
    return values.astype(str).str.strip().str.lower().isin(["", "nan"]).to_numpy()


def holds_durations(values: pd.Series) -> bool:
    return types.infer_dtype(values) in ("timedelta", "timedelta64")


def _refuse_unread(values: pd.Series, read: pd.Series, what: str) -> None:
    unread = values[read.isna().to_numpy() & values.notna().to_numpy()]
    unread = unread[~is_blank(unread)]
    if len(unread):
        raise ValueError(
            f"column {values.name!r} holds {what}, but has {str(unread.iloc[0])!r:.40}: "
            "correct it, or train with the column as dtype 'category'"
        )


def parse_numbers(values: pd.Series) -> pd.Series:
    return pd.to_numeric(values.astype(object), errors="coerce")


def numbers(values: pd.Series) -> Any:
    if types.is_datetime64_any_dtype(values) or types.is_complex_dtype(values):
        raise ValueError(f"column {values.name!r} should hold real numbers, not {values.dtype}")
    if types.is_numeric_dtype(values):
        read = values
    elif holds_durations(values):
        read = pd.to_timedelta(values).dt.total_seconds()
    else:
        read = parse_numbers(values)
        _refuse_unread(values, read, "numbers")
    return read.to_numpy(np.float64, na_value=np.nan)


def parse_dates(values: pd.Series) -> pd.Series:
    cells = values.astype(str if types.is_numeric_dtype(values) else object)
    return pd.to_datetime(cells, errors="coerce", format="ISO8601", utc=True)


def date_parts(values: pd.Series) -> list[Any]:
    """The day since 1970, the day of the year, the weekday and the time of day, in UTC."""
    if types.is_datetime64_any_dtype(values.dtype) and not isinstance(values.dtype, pd.ArrowDtype):
        dates = pd.to_datetime(values, utc=True)
    else:
        dates = parse_dates(values)
        _refuse_unread(values, dates, "dates")
    since_1970 = dates.dt.as_unit("us") - pd.Timestamp(0, unit="s", tz="UTC")
    days = since_1970.dt.total_seconds() / _SECONDS_A_DAY
    parts = days // 1, dates.dt.day_of_year, dates.dt.day_of_week, days % 1
    return [part.to_numpy(np.float64, na_value=np.nan) for part in parts]


def _level_of(value: Any) -> str:
    """The same for 1, 1.0 and "1": a missing value can turn a column from one into another."""
    is_whole = isinstance(value, (float, np.floating)) and value.is_integer()
    return str(int(value) if is_whole else value).strip()


def levels(values: pd.Series) -> tuple[Any, list[str]]:
    """Each value's place in a list of levels, or -1 if it is missing."""
    places, distinct = pd.factorize(values)
    return places, [_level_of(value) for value in distinct]


def plain_spelling(level: str) -> str:
    """The same for "Red" and "red", for "01" and "1", and for "True" and "1"."""
    if whole := re.fullmatch(r"(\d+)(\.0*)?", level):
        return whole[1].lstrip("0") or "0"
    folded = level.casefold()
    return {"false": "0", "true": "1"}.get(folded, folded)
