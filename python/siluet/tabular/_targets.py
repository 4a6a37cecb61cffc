"""Targets as the engine takes them, and its outputs as predictions."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

MOST_CLASSES = 10_000
_MOST_LABEL_CHARACTERS = 1 << 24  # of all labels, each padded to the longest
_MOST_DEVIATIONS = 1e15  # from the mean, so that float32 holds the square


def check_class_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise ValueError(f"the target has {count} classes, but the limit is {MOST_CLASSES}")


@dataclass(frozen=True)
class Classes:
    classifies: ClassVar[bool] = True
    labels: Any

    @classmethod
    def of(cls, labels: Any) -> "Classes":
        """The labels are sorted and distinct."""
        check_class_count(len(labels))
        if len(labels) < 2:
            only = labels.tolist()[0]
            raise ValueError(f"the target has one class only, {only!r}: there is nothing to learn")
        return cls(labels)

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def encode(self, y: Any) -> Any:
        """Takes places among the labels."""
        return y.astype(np.float32)

    def draw(self, rows: int, random: np.random.Generator) -> Any:
        return random.integers(self.outputs, size=rows).astype(np.float32)

    def decode(self, probabilities: Any) -> Any:
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def to_json(self) -> dict[str, Any]:
        kind = self.labels.dtype.kind
        labels = self.labels.astype({"M": str, "m": np.int64}.get(kind, self.labels.dtype))
        return {
            "labels": labels.tolist(),
            "dtype": "str" if kind == "U" else self.labels.dtype.name,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Classes":
        labels, dtype = fields["labels"], np.dtype(fields["dtype"])
        check_class_count(len(labels))
        if dtype.itemsize > 16 or dtype.kind not in "biufmMOU" or len(set(labels)) < len(labels):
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
