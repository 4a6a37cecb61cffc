"""An estimator's parameters, checked, as the engine takes them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from types import SimpleNamespace
from typing import Any

import numpy as np

from siluet import _core
from siluet._catalog import real, resolve, whole

engine = _core.network

MOST_NETWORKS = 100
_MOST_BINS = 256
_IS_ANNEALED = {"cosine": True, "constant": False}
_REMEMBERED_EPOCHS = 32  # by the default weight decay, whatever the rate and the table's size


@dataclass(eq=False, repr=False)
class Parameters:
    hidden_layer_sizes: Sequence[int] | int = (256, 256, 256)
    _: KW_ONLY
    activation: str = "selu"
    normalization: str | None = None
    dropout: float = 0.0
    dropout_kind: str = "auto"
    init_gain: float | str = "auto"
    bins: int = 16
    n_networks: int | str = "auto"
    batch_size: int | str = "auto"
    max_epochs: int = 64
    learning_rate: float | str = "auto"
    schedule: str = "cosine"
    weight_decay: float | str = "auto"
    input_scaling: float = 20.0
    averaging: float = 0.1
    early_stopping: bool = True
    validation_fraction: float = 0.15
    patience: int = 16
    n_jobs: int | None = None
    random_state: Any = None


@dataclass(eq=False, repr=False, kw_only=True)
class ClassParameters(Parameters):
    label_smoothing: float | str = "auto"
    class_weight: Mapping[Any, float] | str | None = None


def settings_of(parameters: Parameters) -> SimpleNamespace:
    """A copy of every one, whichever of them a subclass takes."""
    kind = ClassParameters if isinstance(parameters, ClassParameters) else Parameters
    values = {field.name: getattr(parameters, field.name) for field in fields(kind)}
    return SimpleNamespace(**values | {"hidden_layer_sizes": hidden_widths(parameters)})


def changed(settings: SimpleNamespace, **changes: object) -> SimpleNamespace:
    return SimpleNamespace(**vars(settings) | changes)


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


def hidden_widths(settings: Any) -> list[int]:
    sizes = settings.hidden_layer_sizes
    widths = sizes if isinstance(sizes, Collection) and not isinstance(sizes, str) else [sizes]
    whole("the number of hidden layers", len(widths), 0, engine.MOST_LAYERS)
    return [whole("a hidden layer's size", width, 1, engine.MOST_UNITS) for width in widths]


def architecture(settings: Any, columns: int, features: Any, outputs: int, classifies: bool) -> Any:
    norms = {None: engine.Normalization.none, **engine.Normalization.__members__}
    norm = _one_of("normalization", settings.normalization, norms)
    activation = resolve(settings.activation, {})
    widths = hidden_widths(settings)
    shape = engine.Architecture(columns, features, widths, outputs, classifies, activation, norm)
    if classifies:
        shape.smoothing = smoothing(settings, outputs)
    return shape


def smoothing(settings: Any, classes: int) -> float:
    if is_auto(settings.label_smoothing):  # between two classes it would only blur the ranking
        return 0.1 if classes > 2 else 0.0
    return within("label_smoothing", settings.label_smoothing, 0, 0.5)


def gain(settings: Any) -> float:
    if is_auto(settings.init_gain):
        return 0.0  # the engine's word for the one that suits the activation
    return within("init_gain", settings.init_gain, 1e-6, 1e6)


def noise(settings: Any, seed: int) -> Any:
    kind = _one_of("dropout_kind", settings.dropout_kind, engine.DropoutKind.__members__)
    return engine.Noise(within("dropout", settings.dropout, 0, 1), kind, seed)


def bins(settings: Any) -> int:
    return whole("bins", settings.bins, 0, _MOST_BINS)


def generator(settings: Any) -> np.random.Generator:
    """As in scikit-learn, None draws from NumPy's global state."""
    state = settings.random_state
    if state is None:
        state = np.random
    elif not hasattr(state, "randint"):
        state = np.random.RandomState(whole("random_state", state, 0, 2**32 - 1))
    return np.random.default_rng(state.randint(2**31 - 1))


def stops_early(settings: Any) -> bool:
    if not isinstance(settings.early_stopping, (bool, np.bool_)):
        raise TypeError(f"early_stopping must be True or False, not {settings.early_stopping!r}")
    return bool(settings.early_stopping)


def threads(settings: Any) -> int:
    """As in scikit-learn, -1 is all and -2 all but one; None is all too."""
    count = whole("n_jobs", -1 if settings.n_jobs is None else settings.n_jobs, -(2**20), 2**20)
    if count == 0:
        raise ValueError("n_jobs must not be 0")
    return count if count > 0 else max(_core.get_num_threads() + 1 + count, 1)


def learning_rate(settings: Any) -> float:
    if not is_auto(settings.learning_rate):
        return within("learning_rate", settings.learning_rate, 1e-30)
    # A step changes the output in proportion to the width, and more the more layers it changes.
    widths = hidden_widths(settings) or [16]
    return 0.002 * math.sqrt(256 / max(widths)) * min(1, 3 / len(widths))


def _batch_size(settings: Any, rows: int) -> int:
    if is_auto(settings.batch_size):
        return min(max(rows // 32, 16), 256)
    return whole("batch_size", settings.batch_size, 1, 2**32 - 1)


def _weight_decay(settings: Any, rows: int) -> float:
    if not is_auto(settings.weight_decay):
        return within("weight_decay", settings.weight_decay, 0)
    steps_an_epoch = math.ceil(rows / _batch_size(settings, rows))
    return 1 / (learning_rate(settings) * _REMEMBERED_EPOCHS * steps_an_epoch)


def training(settings: Any, rows: int) -> Any:
    options = engine.Training()
    options.max_epochs = whole("max_epochs", settings.max_epochs, 1, 10**9)
    options.batch_size = _batch_size(settings, rows)
    options.rate = learning_rate(settings)
    options.is_annealed = _one_of("schedule", settings.schedule, _IS_ANNEALED)
    options.weight_decay = _weight_decay(settings, rows)
    options.input_scaling = within("input_scaling", settings.input_scaling, 0)
    options.averaging = within("averaging", settings.averaging, 0, 1)
    patience = whole("patience", settings.patience, 1, 10**9)
    options.patience = patience if stops_early(settings) else 0
    options.threads = threads(settings)
    return options
