"""Targets as the engine takes them, and its outputs as predictions."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

MOST_CLASSES = 10_000
_MOST_LABEL_CHARACTERS = 1 << 24  # of all labels, each padded to the longest
_MOST_DEVIATIONS = 1e15  # from the mean, so that float32 holds the square


def _refuse_rows(what: str, is_refused: Any) -> None:
    if is_refused.any():
        count, first = is_refused.sum(), np.nonzero(np.atleast_1d(is_refused))[0][0]
        raise ValueError(f"the target y is {what} in {count} rows, the first at index {first}")


def _as_array(y: Any) -> Any:
    is_mixed_list = isinstance(y, (list, tuple)) and pd.isna(np.array(y, object)).any()
    _refuse_rows("masked", np.asarray(np.ma.getmask(y) if np.ma.isMaskedArray(y) else False))
    y = np.asarray(y, object if is_mixed_list else None)  # NaN would become "nan" beside text
    if y.dtype.kind == "T":  # StringDType, which pandas and scikit-learn do not take
        y = y.astype(object)
    _refuse_rows("missing (NaN)", np.asarray(pd.isna(y)))
    if y.dtype.kind == "f":
        _refuse_rows("infinite", np.isinf(y))
    return y


def _check_class_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise ValueError(f"the target has {count} classes, but the limit is {MOST_CLASSES}")


def _unboxed(labels: Any) -> Any:
    """Objects as numbers, unless they are text."""
    held = types.infer_dtype(labels)
    if held in ("boolean", "integer", "floating", "mixed-integer-float"):
        return np.array(labels.tolist())
    if held != "string":
        raise ValueError(
            f"Unknown label type: {held}. Classes must be all numbers or all text: "
            "convert them with astype(str)"
        )
    return labels


@dataclass(frozen=True)
class Classes:
    classifies: ClassVar[bool] = True
    labels: Any

    @staticmethod
    def check(y: Any) -> Any:
        return column_or_1d(_as_array(y), warn=True)

    @classmethod
    def fit(cls, y: Any) -> "Classes":
        distinct = pd.unique(y).astype(y.dtype)
        _check_class_count(len(distinct))
        if distinct.dtype == object:
            distinct = _unboxed(distinct)
        check_classification_targets(np.tile(distinct, 2))  # it warns if most labels are unique
        if len(distinct) < 2:
            only = distinct.tolist()[0]
            raise ValueError(f"the target has one class only, {only!r}: there is nothing to learn")
        return cls(np.sort(distinct))

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def encode(self, y: Any) -> Any:
        numbers = pd.Index(self.labels).get_indexer(y).astype(np.float32)
        if (numbers < 0).any():
            raise ValueError(f"the model has no class {y[numbers.argmin()]!r}")
        return numbers

    def draw(self, rows: int, random: np.random.Generator) -> Any:
        return random.integers(self.outputs, size=rows).astype(np.float32)

    def decode(self, probabilities: Any) -> Any:
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def judge(self, encoded: Any, probabilities: Any, weights: Any) -> tuple[str, float, float]:
        """A metric, its score, and that of the best constant guess."""
        accuracy = np.average(probabilities.argmax(axis=1) == encoded, weights=weights)
        totals = np.bincount(encoded.astype(np.intp), weights)
        return "accuracy", float(accuracy), float(totals.max() / totals.sum())

    def to_json(self) -> dict[str, Any]:
        kind = self.labels.dtype.kind
        labels = self.labels.astype(str) if kind == "M" else self.labels
        return {
            "labels": labels.tolist(),
            "dtype": "str" if kind == "U" else self.labels.dtype.name,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Classes":
        labels, dtype = fields["labels"], np.dtype(fields["dtype"])
        _check_class_count(len(labels))
        if dtype.itemsize > 16 or dtype.kind not in "biufMOU" or len(set(labels)) < len(labels):
            raise ValueError(f"the labels are not distinct values of type {dtype}")
        padded_size = len(labels) * max(len(str(label)) for label in labels)
        is_too_wide = dtype.kind == "U" and padded_size > _MOST_LABEL_CHARACTERS
        return cls(np.array(labels, object if is_too_wide else dtype).reshape(len(labels)))


@dataclass(frozen=True)
class Values:
    """Each field has y's shape without its rows."""

    classifies: ClassVar[bool] = False
    mean: Any
    deviation: Any
    lowest: Any
    highest: Any

    @staticmethod
    def check(y: Any) -> Any:
        y = _as_array(y)
        if y.dtype.kind in "mM":  # it would become a count of whatever unit it is stored in
            raise ValueError(f"the target y should hold numbers, not {y.dtype}")
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    @classmethod
    def fit(cls, y: Any, weights: Any = None) -> "Values":
        unit = np.maximum(np.abs(y).max(axis=0), 1e-300)  # so that no square overflows
        mean = np.average(y / unit, axis=0, weights=weights)
        deviation = np.sqrt(np.average((y / unit - mean) ** 2, axis=0, weights=weights)) * unit
        return cls(mean * unit, np.where(deviation > 0, deviation, 1), y.min(axis=0), y.max(axis=0))

    @property
    def outputs(self) -> int:
        return int(np.size(self.mean))

    def encode(self, y: Any) -> Any:
        with np.errstate(over="ignore"):  # halves, whose difference cannot overflow
            deviations = (y / 2 - self.mean / 2) / self.deviation * 2
        return np.ascontiguousarray(
            deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), np.float32
        )

    def draw(self, rows: int, random: np.random.Generator) -> Any:
        return random.standard_normal((rows, self.outputs), np.float32)

    def decode(self, outputs: Any) -> Any:
        with np.errstate(over="ignore"):
            values = outputs.reshape(-1, *np.shape(self.mean)) * self.deviation + self.mean
        return np.clip(values, self.lowest, self.highest)

    def judge(self, encoded: Any, outputs: Any, weights: Any) -> tuple[str, float, float]:
        """A metric, its score, and that of guessing the mean."""

        def rmse(guesses: Any) -> float:
            squares = np.square(encoded - guesses, dtype=np.float64)
            return float(np.mean(np.average(squares, 0, weights) ** 0.5 * self.deviation))

        return "RMSE", rmse(self.encode(self.decode(outputs))), rmse(0)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Values":
        arrays = {name: np.array(value, np.float64) for name, value in fields.items()}
        values = cls(**arrays)
        shape = values.mean.shape[:1]
        if not all(array.shape == shape and np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("the targets' statistics must be finite, and equally many")
        if np.any(values.deviation <= 0) or np.any(values.lowest > values.highest):
            raise ValueError("a target has no deviation or no range")
        return values


Targets: TypeAlias = Classes | Values
