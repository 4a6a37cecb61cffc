"""From rows to a model: the splits, the preprocessing, and then the networks."""

from typing import Any, NamedTuple

import numpy as np

from siluet.tabular import _options
from siluet.tabular._encoder import Encoder
from siluet.tabular._model import Model, architecture
from siluet.tabular._rows import Rows, class_weights
from siluet.tabular._splits import Splits
from siluet.tabular._targets import Classes, Values
from siluet.tabular._training import Epoch, OnEpoch, Table, Trainer, Validation

_ENOUGH_ROWS = 1 << 16  # to judge the columns by
_LEAST_WEIGHT = 1e-30  # beside the heaviest row's 1, so that float32 holds it


class Fit(NamedTuple):
    model: Model
    history: list[Epoch]
    validation: Validation | None


def fit(settings: Any, rows: Rows, classes: Classes | None, on_epoch: OnEpoch | None) -> Fit:
    """Without classes, a regression."""
    by_class = None
    if classes is not None:
        rows, by_class = _weigh_classes(settings.class_weight, classes, rows)
    rows = rows.merged_if_few()

    random = _options.generator(settings)
    splits = Splits(settings, len(rows.y), classes.encode(rows.y) if classes else None, random)
    targets = classes or _fit_values(rows, splits)
    sample = np.sort(splits.trained_on()[:_ENOUGH_ROWS])
    encoder = Encoder.fit(rows.frame.iloc[sample], _options.bins(settings))
    shape = architecture(settings, encoder, targets)

    encoded = targets.encode(rows.y)
    weights = _engine_weights(rows.weights, by_class, encoded)
    table = Table(encoder.encode(rows.frame), encoded, weights)
    trainer = Trainer(settings, table, splits, on_epoch)
    trainer.run(shape, random)
    model = Model(settings, encoder, targets, trainer.networks, trainer.seeds, trainer.best)
    return Fit(model, trainer.history, trainer.validation(targets, rows.weights))


def _weigh_classes(class_weight: Any, classes: Classes, rows: Rows) -> tuple[Rows, Any]:
    """The rows whose class has any weight; and each class's weight, or None for ones."""
    by_class = None
    if class_weight is not None:
        by_class = class_weights(class_weight, classes, rows)
        rows = rows.where(by_class[classes.encode(rows.y).astype(np.intp)] > 0)
    if (rows.y == rows.y[:1]).all():
        raise ValueError("at most one class has rows of any weight")
    return rows, by_class


def _fit_values(rows: Rows, splits: Splits) -> Values:
    seen = np.sort(splits.trained_on())
    return Values.fit(rows.y[seen], None if rows.weights is None else rows.weights[seen])


def _engine_weights(by_row: Any, by_class: Any, encoded: Any) -> Any:
    weights = by_row
    if by_class is not None:
        weights = by_class[encoded.astype(np.intp)] * (1 if by_row is None else by_row)
    if weights is None:
        return np.empty(0, np.float32)
    return np.maximum(weights / weights.max(), _LEAST_WEIGHT).astype(np.float32)
