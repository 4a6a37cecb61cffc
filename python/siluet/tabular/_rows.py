"""The rows that a model learns from, and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from siluet.table.application import Values
from siluet.table.cells import Floats, Integers
from siluet.table.schema import Schema
from siluet.tabular._repeats import fingerprints
from siluet.tabular._targets import Classes

_FEW_ROWS = 100


@dataclass(frozen=True)
class Rows:
    values: Values
    y: Any  # Numbers, or places among the labels.
    weights: Floats | None = None  # None for ones.
    groups: Integers | None = None
    times: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> "Rows":
        """By places or by a mask."""
        others = (None if a is None else a[rows] for a in (self.weights, self.groups, self.times))
        return Rows([column[rows] for column in self.values], self.y[rows], *others)

    def followed_by(self, other: "Rows") -> "Rows":
        values = [np.concatenate(pair) for pair in zip(self.values, other.values, strict=True)]
        weights = self.weights
        if weights is not None:
            weights = np.concatenate([weights, np.full(len(other), weights.max())])
        return Rows(values, np.concatenate([self.y, other.y]), weights)

    def merged_if_few(self) -> "Rows":
        """Repeats become one heavier row, so that a weight of 2 means what a repeat does."""
        if len(self) > _FEW_ROWS or self.groups is not None or self.times is not None:
            return self
        prints = fingerprints([*self.values, *self.y.reshape(len(self), -1).T])
        _, first, places = np.unique(prints, return_index=True, return_inverse=True)
        merged = self.take(first)
        return Rows(merged.values, merged.y, np.bincount(places, self.weights).astype(float))


class Problem(NamedTuple):
    schema: Schema
    rows: Rows
    classes: Classes | None  # None for a regression.
    validation: Rows | None = None  # If the user has given some.


def check_split(has_groups: bool, has_times: bool, has_validation: bool) -> None:
    if has_validation and (has_groups or has_times):
        raise ValueError("rows for validation are a split already: give no groups or times as well")


def class_weights(class_weight: Any, classes: Classes, rows: Rows) -> Any:
    """One for each class."""
    if isinstance(class_weight, Mapping):
        return _named_weights(class_weight, classes.labels.tolist())
    if not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise ValueError(f"class_weight is {class_weight!r}; give a dict, 'balanced' or None")
    totals = np.bincount(rows.y, rows.weights, classes.outputs)
    return np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)


def _named_weights(class_weight: Mapping[Any, float], labels: list[Any]) -> Any:
    """Not scikit-learn's, which would take the label "1" for 1."""
    # A fold may lack a class; but then all that it has should be named.
    strangers = class_weight.keys() - set(labels)
    if strangers and set(labels) - class_weight.keys():
        raise ValueError(f"class_weight has {strangers.pop()!r}, which is not a class")
    weights = np.array([class_weight.get(label, 1) for label in labels], float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"the class weights are {weights}, but must be finite and not negative")
    return weights
