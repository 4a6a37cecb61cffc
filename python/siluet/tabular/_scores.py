"""How good some predictions are."""

from typing import Any, NamedTuple

import numpy as np

from siluet.table.cells import Bools, Floats, Integers
from siluet.tabular._targets import Classes, Targets, Values

_LEAST_PROBABILITY = 1e-6  # So that a class that training never saw costs a finite loss.


class Validation(NamedTuple):
    """Scores on held-out rows."""

    rows: int  # That each network held out.
    metric: str  # "accuracy" or "RMSE"
    score: float
    constant_guess: float
    auc: float | None = None
    log_loss: float | None = None
    recall: dict[str, float] | None = None  # By the label of each class that the rows have.
    by_target: list[tuple[float, float]] | None = None  # The RMSE, and a constant guess's.
    networks: int = 1  # That each held out other rows.
    split: str = "random"  # Or "group", "time", "late group" or "given".
    repeats: int = 0  # The rows that are a copy of an earlier one.
    is_coarse: bool = False  # Whether held-out rows' inputs are often training rows' too.
    interleaved_in: str | None = None  # A column of times in which the two sides overlap.


def _area_under_curve(is_true: Bools, scores: Floats, weights: Floats) -> float:
    """The chance that a true row scores above a false one. A tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    true, false = (np.bincount(ranks, weights * side) for side in (is_true, ~is_true))
    return float(true @ (np.cumsum(false) - false / 2) / true.sum() / false.sum())


def _of_classes(
    classes: Classes, y: Integers, probabilities: Floats, weights: Floats
) -> Validation:
    is_known = y < classes.outputs
    of_truth = is_known * probabilities[np.arange(len(y)), np.where(is_known, y, 0)]
    totals = np.bincount(y, weights, classes.outputs)
    hits = np.bincount(y, weights * (probabilities.argmax(axis=1) == y), classes.outputs)
    present = np.flatnonzero(totals[: classes.outputs])
    areas = [
        _area_under_curve(y == k, probabilities[:, k], weights)
        for k in (present if np.count_nonzero(totals) > 1 else ())
    ]
    losses = -np.log(np.maximum(of_truth, _LEAST_PROBABILITY))
    return Validation(
        rows=len(y),
        metric="accuracy",
        score=float(hits.sum() / totals.sum()),
        constant_guess=float(totals.max() / totals.sum()),
        auc=float(np.mean(areas)) if areas else None,
        log_loss=float(np.average(losses, weights=weights)),
        recall={str(classes.labels[k]): float(hits[k] / totals[k]) for k in present},
    )


def _of_values(values: Values, y: Floats, predictions: Floats, weights: Floats) -> Validation:
    """In units of the deviation, so that no square overflows."""
    truth = values.encode(y).astype(np.float64).reshape(len(y), -1)

    def rmse(guesses: Any) -> Floats:
        squares = np.average((truth - guesses) ** 2, axis=0, weights=weights)
        return np.asarray(np.sqrt(squares) * values.deviation)

    ours, constant = rmse(values.encode(predictions).reshape(len(y), -1)), rmse(0)
    pairs = list(zip(ours.tolist(), constant.tolist(), strict=True))
    by_target = pairs if len(pairs) > 1 else None
    return Validation(
        len(y), "RMSE", float(ours.mean()), float(constant.mean()), by_target=by_target
    )


def score(
    targets: Targets, y: Any, predictions: Floats, weights: Floats | None = None
) -> Validation:
    """For classes, y has places among the labels, or their count for a label that is new."""
    weights = np.ones(len(y)) if weights is None else weights
    if isinstance(targets, Classes):
        return _of_classes(targets, y, predictions, weights)
    return _of_values(targets, y, predictions, weights)
