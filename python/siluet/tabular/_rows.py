"""The rows that a model learns from, and their weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from siluet.tabular._targets import Classes

_FEW_ROWS = 100


class Rows(NamedTuple):
    frame: pd.DataFrame
    y: Any
    weights: Any  # None for ones

    def where(self, is_kept: Any) -> "Rows":
        if is_kept.all():
            return self
        weights = None if self.weights is None else self.weights[is_kept]
        return Rows(self.frame[is_kept], self.y[is_kept], weights)

    def merged_if_few(self) -> "Rows":
        """Repeats become one heavier row, which cannot be on both sides of a split."""
        if len(self.y) > _FEW_ROWS:
            return self
        cells = self.frame.astype(object).to_numpy().tolist()
        keys = np.array([repr(row) for row in zip(cells, self.y.tolist(), strict=True)], object)
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        return Rows(self.frame.iloc[first], self.y[first], np.bincount(groups, self.weights))


def weighted_rows(frame: pd.DataFrame, y: Any, sample_weight: Any) -> Rows:
    """Without those of weight 0."""
    if sample_weight is None:
        return Rows(frame, y, None)
    weights = check_array(
        np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (len(y),):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {len(y)} rows")
    if not weights.any():
        raise ValueError("all rows have a weight of zero")
    _, exponent = np.frexp(weights.max())  # scaled exactly, so that no sum overflows
    return Rows(frame, y, np.ldexp(weights, -exponent)).where(weights > 0)


def class_weights(class_weight: Any, classes: Classes, rows: Rows) -> Any:
    """One for each class."""
    if isinstance(class_weight, Mapping):
        return _named_weights(class_weight, classes.labels.tolist())
    if not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise ValueError(f"class_weight is {class_weight!r}; give a dict, 'balanced' or None")
    totals = np.bincount(classes.encode(rows.y).astype(np.intp), rows.weights, classes.outputs)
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
