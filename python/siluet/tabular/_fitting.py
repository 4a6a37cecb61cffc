"""From rows to a model: the splits, the preprocessing, and then the networks."""

import re
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from siluet.table.schema import Schema
from siluet.tabular import _options
from siluet.tabular._encoder import Encoder
from siluet.tabular._model import Model, architecture
from siluet.tabular._rows import Problem, Rows, class_weights
from siluet.tabular._splits import Split, Splits
from siluet.tabular._targets import Classes, Values
from siluet.tabular._training import Epoch, OnEpoch, Table, Trainer

_ENOUGH_ROWS = 1 << 16  # To scale the columns by.
_LEAST_WEIGHT = 1e-30  # Beside the heaviest row's 1, so that float32 holds it.
_TIME_NAME = re.compile(r"(?i)\W*(year|timestamp)\W*")


class Fit(NamedTuple):
    model: Model
    history: list[Epoch]


def fit(settings: SimpleNamespace, problem: Problem, on_epoch: OnEpoch | None = None) -> Fit:
    schema, rows, classes, given = problem
    by_class = None
    if classes is not None:
        rows, by_class = _weigh_classes(settings.class_weight, classes, rows)
    rows = rows.merged_if_few() if given is None else rows.followed_by(given)

    random = _options.generator(settings)
    splits = Splits(settings, rows, classes is not None, len(given or ()), random)
    targets = classes or _fit_values(rows, splits)
    encoder = Encoder.fit(schema, rows.values, _sample(splits, random), _options.bins(settings))
    shape = architecture(settings, encoder, targets)

    codes = encoder.encode(rows.values, range(len(rows)))
    table = Table(codes, targets.encode(rows.y), _engine_weights(rows, by_class))
    trainer = Trainer(settings, splits, on_epoch)
    trainer.run(table, shape, random)
    del codes, table  # Scoring can use their memory.
    validation = trainer.validation(targets, rows)
    if validation and splits.kind != "time":
        validation = validation._replace(interleaved_in=interleaved_in(schema, rows, splits[0]))
    trained = trainer.networks, trainer.seeds, trainer.best
    return Fit(Model(settings, schema, encoder, targets, *trained, validation), trainer.history)


def _sample(splits: Splits, random: np.random.Generator) -> Any:
    rows = splits.trained_on()
    if len(rows) > _ENOUGH_ROWS:
        random.shuffle(rows)
    return np.sort(rows[:_ENOUGH_ROWS])


def interleaved_in(schema: Schema, rows: Rows, split: Split) -> str | None:
    """A column of times in which many held-out rows come before some training row."""
    for (name, column), times in zip(schema.used.items(), rows.values, strict=True):
        is_time = column.kind == "date" or (column.kind == "number" and _TIME_NAME.fullmatch(name))
        if (
            is_time
            and np.mean(times[split.held_out] < np.fmax.reduce(times[split.training])) > 0.25
        ):
            return name
    return None


def _weigh_classes(class_weight: Any, classes: Classes, rows: Rows) -> tuple[Rows, Any]:
    """The rows whose class has any weight; and each class's weight, or None for ones."""
    by_class = None
    if class_weight is not None:
        by_class = class_weights(class_weight, classes, rows)
        rows = rows if by_class.all() else rows.take(by_class[rows.y] > 0)
    if (rows.y == rows.y[:1]).all():
        raise ValueError("at most one class has rows of any weight")
    return rows, by_class


def _fit_values(rows: Rows, splits: Splits) -> Values:
    seen = splits.trained_on()
    return Values.fit(rows.y[seen], None if rows.weights is None else rows.weights[seen])


def _engine_weights(rows: Rows, by_class: Any) -> Any:
    weights = rows.weights
    if by_class is not None:
        weights = by_class[rows.y] * (1 if weights is None else weights)
    if weights is None:
        return np.empty(0, np.float32)
    return np.maximum(weights / weights.max(), _LEAST_WEIGHT).astype(np.float32)
