"""An estimator's parameters, checked, as the engine takes them."""

import math
from typing import Any

import numpy as np

from siluet import _core
from siluet._catalog import real, resolve, whole

engine = _core.network

MOST_NETWORKS = 100
_REMEMBERED_EPOCHS = 32  # by the default weight decay, whatever the rate and the table's size


def _one_of(name: str, value: Any, choices: dict[Any, Any]) -> Any:
    if not isinstance(value, (str, type(None))) or value not in choices:
        raise ValueError(f"{name} is {value!r}; choose from {', '.join(map(repr, choices))}")
    return choices[value]


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def within(name: str, value: Any, lowest: float, limit: float = math.inf) -> float:
    if not lowest <= real(name, value) < limit:
        raise ValueError(f"{name} is {value}, but must be at least {lowest} and below {limit}")
    return float(value)


def hidden_widths(model: Any) -> list[int]:
    widths = np.ravel(np.array(model.hidden_layer_sizes, object))
    whole("the number of hidden layers", len(widths), 0, engine.MOST_LAYERS)
    return [whole("a hidden layer's size", width, 1, engine.MOST_UNITS) for width in widths]


def architecture(model: Any, columns: int, features: Any, outputs: int, classifies: bool) -> Any:
    norms = {None: engine.Normalization.none, **engine.Normalization.__members__}
    norm = _one_of("normalization", model.normalization, norms)
    activation = resolve(model.activation, {})
    shape = engine.Architecture(
        columns, features, hidden_widths(model), outputs, classifies, activation, norm
    )
    if classifies:
        shape.smoothing = smoothing(model, outputs)
    return shape


def smoothing(model: Any, classes: int) -> float:
    if is_auto(model.label_smoothing):  # between two classes it would only blur the ranking
        return 0.1 if classes > 2 else 0.0
    return within("label_smoothing", model.label_smoothing, 0, 0.5)


def gain(model: Any) -> float:
    return 0.0 if is_auto(model.init_gain) else within("init_gain", model.init_gain, 1e-6, 1e6)


def noise(model: Any, seed: int) -> Any:
    kind = _one_of("dropout_kind", model.dropout_kind, engine.DropoutKind.__members__)
    return engine.Noise(within("dropout", model.dropout, 0, 1), kind, seed)


def threads(model: Any) -> int:
    """As in scikit-learn, -1 is all and -2 all but one; None is all too."""
    count = whole("n_jobs", -1 if model.n_jobs is None else model.n_jobs, -(2**20), 2**20)
    if count == 0:
        raise ValueError("n_jobs must not be 0")
    return count if count > 0 else max(_core.get_num_threads() + 1 + count, 1)


def learning_rate(model: Any) -> float:
    if not is_auto(model.learning_rate):
        return within("learning_rate", model.learning_rate, 1e-30)
    # A step changes the output in proportion to the width, and more the more layers it changes.
    widths = hidden_widths(model) or [16]
    return 0.002 * math.sqrt(256 / max(widths)) * min(1, 3 / len(widths))


def training(model: Any, rows: int) -> Any:
    options = engine.Training()
    options.max_epochs = whole("max_epochs", model.max_epochs, 1, 10**9)
    size = min(max(rows // 32, 16), 256) if is_auto(model.batch_size) else model.batch_size
    options.batch_size = whole("batch_size", size, 1, 2**32 - 1)
    options.rate = learning_rate(model)
    options.is_annealed = _one_of("schedule", model.schedule, {"cosine": True, "constant": False})
    forgetting = 1 / (options.rate * _REMEMBERED_EPOCHS * math.ceil(rows / options.batch_size))
    options.weight_decay = within(
        "weight_decay", forgetting if is_auto(model.weight_decay) else model.weight_decay, 0
    )
    options.input_scaling = within("input_scaling", model.input_scaling, 0)
    options.averaging = within("averaging", model.averaging, 0, 1)
    patience = whole("patience", model.patience, 1, 10**9)
    options.patience = patience if model.early_stopping else 0
    options.threads = threads(model)
    return options
