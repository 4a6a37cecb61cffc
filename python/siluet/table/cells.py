"""One column's cells, as they came: text, or a type that already says what they are."""

from collections.abc import Iterable
from datetime import datetime, time
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

EXACT_IN_FLOAT = 2**53  # A float past it may be a code that was rounded into another.

_PRINTED_NULLS = {"nan", "NaT", "<NA>"}
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Distinct(NamedTuple):
    """Each different text once, in the order of first appearance."""

    texts: pa.Array
    places: Integers  # Of each cell among the texts.


def spelled(value: object) -> str:
    """A value as a file would have it. Whole numbers are alike in every type."""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if (
        isinstance(value, float | np.floating)
        and value.is_integer()
        and abs(float(value)) < EXACT_IN_FLOAT
    ):
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return str(value.date())
    return str(value)


def spelled_beside_text(values: Iterable[object]) -> list[str]:
    """The float 1.234 becomes 1.2340, whose point cannot be taken for a mark of thousands."""
    texts = ((spelled(value), isinstance(value, float)) for value in values)
    return [text + "0" * (is_float and text[-4:-3] == ".") for text, is_float in texts]


def _as_texts(values: Iterable[object]) -> pa.ChunkedArray:
    texts = ("" if text in _PRINTED_NULLS else text for text in spelled_beside_text(values))
    return pa.chunked_array([pa.array(texts, pa.large_string())])


def _to_arrow(source: Any) -> pa.ChunkedArray:
    if isinstance(source, pa.ChunkedArray):
        return source
    try:
        array = pa.array(source, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # It has several types.
        return _as_texts(source)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _floats(array: pa.ChunkedArray) -> Floats:
    return np.asarray(array.cast(pa.float64(), safe=False))


def _seconds(array: pa.ChunkedArray) -> Floats:
    counts = array.cast(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return _floats(counts) / _PER_SECOND[array.type.unit]


class Cells:
    """Takes a NumPy vector, a pandas column or an Arrow column, and converts it only when asked."""

    def __init__(self, source: Any) -> None:
        if hasattr(getattr(source, "dtype", None), "freq"):  # A period counts as its start.
            source = source.dt.to_timestamp()
        if isinstance(dtype := getattr(source, "dtype", None), np.dtype):
            source = np.asarray(source, dtype.newbyteorder("=") if not dtype.isnative else None)
            if dtype.kind == "c":
                raise ValueError("Complex data not supported")
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def take(self, rows: Integers) -> "Cells":
        return Cells(self._source.take(rows))

    @cached_property
    def _arrow(self) -> pa.ChunkedArray:
        source = self._source
        if self._is_plain and source.dtype.kind == "f" and source.itemsize > 8:
            source = source.astype(np.float64)
        return _to_arrow(source)

    @cached_property
    def _array(self) -> pa.ChunkedArray:
        """Without the encodings that do not change what a cell means."""
        array = self._arrow
        if pa.types.is_dictionary(array.type):
            if pa.types.is_string_view(array.type.value_type):
                array = array.cast(pa.dictionary(pa.int32(), pa.large_string()))
            chunks = [chunk.dictionary_decode() for chunk in array.chunks]
            array = pa.chunked_array(chunks, array.type.value_type)
        if pa.types.is_string_view(array.type) or pa.types.is_null(array.type):
            return array.cast(pa.large_string())
        if pa.types.is_date(array.type):
            return array.cast(pa.timestamp("ms"))
        if isinstance(array.type, pa.BaseExtensionType):  # Such as UUIDs and intervals.
            values = array.to_pylist() if self._source is self._arrow else self._source
            return _as_texts(values)
        return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array

    @property
    def _is_plain(self) -> bool:
        return isinstance(self._source, np.ndarray) and self._source.dtype.kind in "iuf"

    @property
    def holds(self) -> str:
        """One of numbers, durations, instants, levels, collections and text."""
        if self._is_plain:
            return "numbers"
        types, held = pa.types, self._array.type
        if types.is_dictionary(self._arrow.type) or types.is_boolean(held):
            return "levels"
        if types.is_integer(held) or types.is_floating(held) or types.is_decimal(held):
            return "numbers"
        if types.is_duration(held) or types.is_time(held):
            return "durations"
        if types.is_timestamp(held):
            return "instants"
        return "collections" if types.is_nested(held) else "text"

    def numbers(self) -> Floats | None:
        """If the type is a number's. Durations are in seconds, and a missing value is NaN."""
        if self._is_plain:
            is_float = self._source.dtype in (np.float32, np.float64)
            return self._source if is_float else self._source.astype(np.float64)  # type: ignore[no-any-return]
        if self.holds == "durations":
            return _seconds(self._array)
        if self.holds == "numbers" or pa.types.is_boolean(self._array.type):
            return _floats(self._array)
        return None

    def instants(self) -> Floats | None:
        """If the type is a date's: the seconds since 1970, in UTC."""
        return _seconds(self._array) if self.holds == "instants" else None

    def texts(self) -> pa.ChunkedArray:
        """Every cell as text, untrimmed. A missing one is empty."""
        if self._array.type in (pa.string(), pa.large_string()):
            return self._array.fill_null("") if self._array.null_count else self._array
        return pa.chunked_array([self.distinct.texts.take(self.distinct.places)])

    @cached_property
    def distinct(self) -> Distinct:
        """Trimmed. Two of the texts may be equal, if their cells differed only in padding."""
        array = self._array
        if self.holds == "collections":
            array = _as_texts(array.to_pylist())
        elif pa.types.is_timestamp(array.type):  # Python has no nanoseconds.
            array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
        values = pc.unique(array)
        places = np.asarray(pc.index_in(array, values))
        if pa.types.is_floating(values.type):  # NumPy prints a float32 with its own few digits.
            texts = ["" if np.isnan(value) else spelled(value) for value in np.asarray(values)]
            values = pa.array(texts, pa.large_string())
        elif values.type not in (pa.string(), pa.large_string()):
            values = pa.array(map(spelled, values.to_pylist()), pa.large_string())
        return Distinct(pc.utf8_trim_whitespace(values.fill_null("")), places)

    def text_at(self, row: int) -> str:
        if self._array.type in (pa.string(), pa.large_string()):
            return str(self._array[row]).strip()
        return str(self.distinct.texts[self.distinct.places[row]])
