"""Targets as the engine takes them, and its outputs as predictions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

MOST_CLASSES = 10_000


def _refuse_gaps(y: Any) -> None:
    for what, rows in (
        ("missing (NaN)", pd.isna(y)),
        ("infinite", np.isinf(y) if y.dtype.kind == "f" else False),
    ):
        if np.any(rows):
            raise ValueError(
                f"the target y is {what} in {np.sum(rows)} rows, the first at index {np.nonzero(rows)[0][0]}"
            )


def _as_array(y: Any) -> Any:
    is_mixed_list = isinstance(y, (list, tuple)) and pd.isna(np.array(y, object)).any()
    y = np.asarray(y, object if is_mixed_list else None)  # NaN would become "nan" beside text
    _refuse_gaps(np.atleast_1d(y))
    return y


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
        if len(distinct) > MOST_CLASSES:
            raise ValueError(
                f"the target has {len(distinct)} classes, but the limit is {MOST_CLASSES}"
            )
        if distinct.dtype == object and all(isinstance(label, (bool, int)) for label in distinct):
            distinct = np.array(distinct.tolist())
        check_classification_targets(np.tile(distinct, 2))
        if len(distinct) < 2:
            raise ValueError(
                f"the target has one class only, {distinct.tolist()[0]!r}: there is nothing to learn"
            )
        return cls(np.sort(distinct))

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def encode(self, y: Any) -> Any:
        numbers = pd.Index(self.labels).get_indexer(y).astype(np.float32)
        if numbers.min() < 0:
            raise ValueError(f"the model has no class {y[numbers.argmin()]!r}")
        return numbers

    def draw(self, rows: int, random: np.random.Generator) -> Any:
        return random.integers(self.outputs, size=rows).astype(np.float32)

    def decode(self, probabilities: Any) -> Any:
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def judge(self, encoded: Any, probabilities: Any) -> tuple[str, float, float]:
        """A metric, its score, and that of the best constant guess."""
        commonest = np.bincount(encoded.astype(np.intp)).max() / len(encoded)
        return "accuracy", float(np.mean(probabilities.argmax(axis=1) == encoded)), float(commonest)

    def to_json(self) -> dict[str, Any]:
        return {
            "labels": self.labels.tolist(),
            "dtype": "str" if self.labels.dtype.kind == "U" else self.labels.dtype.name,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Classes":
        dtype = np.dtype(fields["dtype"])
        if dtype.itemsize > 16:
            raise ValueError(f"labels are not of type {dtype}")
        return cls(np.array(fields["labels"], dtype).reshape(len(fields["labels"])))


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
        return check_array(_as_array(y), ensure_2d=False, dtype=np.float64, input_name="y")

    @classmethod
    def fit(cls, y: Any) -> "Values":
        unit = np.maximum(np.abs(y).max(axis=0), 1e-300)  # so that no square overflows
        deviation = (y / unit).std(axis=0) * unit
        return cls(
            (y / unit).mean(axis=0) * unit,
            np.where(deviation > 0, deviation, 1),
            y.min(axis=0),
            y.max(axis=0),
        )

    @property
    def outputs(self) -> int:
        return int(np.size(self.mean))

    def encode(self, y: Any) -> Any:
        return np.ascontiguousarray((y - self.mean) / self.deviation, np.float32)

    def draw(self, rows: int, random: np.random.Generator) -> Any:
        return random.standard_normal((rows, self.outputs), np.float32)

    def decode(self, outputs: Any) -> Any:
        values = outputs.reshape(-1, *np.shape(self.mean)) * self.deviation + self.mean
        return np.clip(values, self.lowest, self.highest)

    def judge(self, encoded: Any, outputs: Any) -> tuple[str, float, float]:
        def rmse(guesses: Any) -> float:
            return float(
                np.mean(np.sqrt(np.mean((encoded - guesses) ** 2, axis=0)) * self.deviation)
            )

        return "RMSE", rmse(self.encode(self.decode(outputs))), rmse(0)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Values":
        return cls(**{name: np.array(value, np.float64) for name, value in fields.items()})
