"""How the signal fares through a network, and what to do where it fails."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from siluet._catalog import resolve
from siluet.table.application import Values
from siluet.tabular import _options
from siluet.tabular._model import Model, architecture
from siluet.tabular._options import engine

_DIAGNOSED_ROWS = 1024


class LayerSignal(NamedTuple):
    mean: float
    variance: float
    gradient_norm: float  # of the weights that lead to the layer
    dead_share: float  # of units whose slope is below 0.001 on every row


@dataclass(frozen=True)
class Diagnosis:
    layers: list[LayerSignal]  # the inputs, and then each hidden layer
    problems: dict[str, str]  # advice, by the name of what is wrong

    @property
    def advice(self) -> list[str]:
        return list(self.problems.values()) or ["The signal is healthy in every layer."]

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The table's header and rows."""
        rows = [
            [str(i), f"{mean:.3g}", f"{variance:.3g}", f"{gradient:.3g}", f"{dead:.0%}"]
            for i, (mean, variance, gradient, dead) in enumerate(self.layers)
        ]
        rows[0] = ["input", *rows[0][1:3], "", ""]
        return ["Layer", "Mean", "Variance", "Gradient", "Dead"], rows

    def __str__(self) -> str:
        header, rows = self.cells()
        table = ["".join(f"{cell:>10}" for cell in row) for row in (header, *rows)]
        return "\n".join(table + self.advice)


def moments_after(
    activation: str, mean: float = 0.0, variance: float = 1.0, **options: Any
) -> tuple[float, float]:
    """The mean and variance of an activation's output, for a normal input."""
    mean, variance = engine.moments_after(resolve(activation, options), mean, variance)
    return mean, variance


def fixed_point(activation: str, gain: float | None = None, **options: Any) -> tuple[float, float]:
    """The mean and variance after many wide layers with weights of variance gain² / fan_in.

    The default gain is the one that suits the activation. An unbounded variance is infinite.
    """
    given = 0.0 if gain is None else _options.within("gain", gain, 1e-6, 1e6)
    mean, variance = engine.fixed_point(resolve(activation, options), given)
    return mean, variance


def _needless_normalization(settings: Any) -> str | None:
    if settings.activation != "selu" or settings.normalization in (None, "none"):
        return None
    return "SELU normalizes by itself; a normalization layer only adds cost and noise: remove it."


def _wrong_initialization(settings: Any) -> str | None:
    gain = _options.gain(settings) or 1
    relies_on_gain = settings.activation == "selu" and settings.normalization in (None, "none")
    if not relies_on_gain or abs(gain - 1) <= 0.02:
        return None
    return f"SELU needs LeCun normal weights, whose gain is 1, but the gain is {gain:g}."


def _wrong_dropout(settings: Any) -> str | None:
    is_selu = settings.activation == "selu"
    if settings.dropout == 0 or settings.dropout_kind != ("plain" if is_selu else "alpha"):
        return None
    if is_selu:
        return "Ordinary dropout raises the variance that SELU keeps at 1: use AlphaDropout."
    return "AlphaDropout's constants are SELU's: use ordinary dropout."


def _unfamiliar_inputs(inputs: LayerSignal) -> str | None:
    if abs(inputs.mean) <= 0.25 and 0.5 <= inputs.variance <= 2:
        return None
    return (
        f"The inputs have mean {inputs.mean:.2g} and variance {inputs.variance:.2g}, not 0 and 1: "
        "these rows are unlike the training rows."
    )


def _drifting_variance(activation: str, hidden: list[LayerSignal], is_trained: bool) -> str | None:
    variances = [(np.fmin(each.variance, np.inf), i) for i, each in enumerate(hidden, 1)]
    last_quarter = sorted(variances[-1 - len(hidden) // 4 :])
    variance, depth = last_quarter[len(last_quarter) // 2]  # One odd layer does not decide.
    _, expected = moments_after(activation)
    if is_trained:  # training moves the weights away from the conditions
        tolerance, cure = 16.0, "lower the learning rate"
    else:
        tolerance = 1.3 if activation == "selu" else 4  # only SELU promises to hold still
        cure = "use SELU with its own initialization and dropout, or a normalization"
    if 1 / tolerance <= variance / expected <= tolerance:
        return None
    change = "shrinks" if variance < expected else "grows"
    finding = f"The variance {change} to {variance:.3g} in layer {depth}, from {expected:.2g}"
    return f"{finding}: {cure}."


def _vanishing_gradient(hidden: list[LayerSignal], dropout: float) -> str | None:
    first, last = hidden[0].gradient_norm, hidden[-1].gradient_norm
    if not first < last / 100:
        return None
    cure = "less dropout" if dropout > 0 else "an activation that does not saturate"
    return (
        f"The gradient vanishes: the first layer gets {first / last:.1g} of the last one's, "
        f"and will barely learn. Use fewer layers, or {cure}."
    )


def _exploding_gradient(hidden: list[LayerSignal]) -> str | None:
    if hidden[0].gradient_norm <= 100 * hidden[-1].gradient_norm:
        return None
    return "The gradient explodes towards the first layer: use fewer layers or smaller weights."


def _dead_units(hidden: list[LayerSignal], is_trained: bool) -> str | None:
    depth, worst = max(enumerate(hidden, 1), key=lambda pair: pair[1].dead_share)
    if worst.dead_share <= 0.2:
        return None
    cure = "Lower the learning rate" if is_trained else "Use fewer layers or a normalization"
    return (
        f"{worst.dead_share:.0%} of layer {depth}'s units are dead: no row gives them a gradient. "
        f"{cure}, or use an activation with a slope below zero."
    )


def _problems(settings: Any, layers: list[LayerSignal], is_trained: bool) -> dict[str, str]:
    inputs, *hidden = layers
    advice = {
        "normalization": _needless_normalization(settings),
        "initialization": _wrong_initialization(settings),
        "dropout": _wrong_dropout(settings),
        "inputs": _unfamiliar_inputs(inputs),
    }
    if hidden:
        advice |= {
            "variance": _drifting_variance(settings.activation, hidden, is_trained),
            "vanishing gradient": _vanishing_gradient(hidden, settings.dropout),
            "exploding gradient": _exploding_gradient(hidden),
            "dead units": _dead_units(hidden, is_trained),
        }
    return {problem: text for problem, text in advice.items() if text}


def _diagnose(
    settings: Any, network: Any, codes: Any, targets: Any, *, is_trained: bool
) -> Diagnosis:
    noise, threads = _options.noise(settings, seed=0), _options.threads(settings)
    signals, _, _ = network.diagnose(codes, targets, noise, threads)
    layers = [LayerSignal(*signal) for signal in signals]
    return Diagnosis(layers, _problems(settings, layers, is_trained))


def diagnose_model(
    model: Model, values: Values, count: int, y: Any, random: np.random.Generator, *, initial: bool
) -> Diagnosis:
    """On a sample of the `count` rows. Without y, the targets are random."""
    rows = random.permutation(count)[:_DIAGNOSED_ROWS]
    targets = model.targets.draw(len(rows), random) if y is None else model.targets.encode(y[rows])
    network = model.networks[0]
    if initial:
        shape = architecture(model.settings, model.encoder, model.targets)
        network = engine.Network(shape, model.seeds[0], _options.gain(model.settings))
    codes = model.encoder.encode([column[rows] for column in values], range(len(rows)))
    return _diagnose(model.settings, network, codes, targets, is_trained=not initial)


def diagnose_on_noise(settings: Any, random: np.random.Generator) -> Diagnosis:
    rows, columns = 512, (_options.hidden_widths(settings) or [1])[0]
    no_features = np.zeros((0, 8), np.float32)
    shape = _options.architecture(settings, columns, no_features, 1, classifies=False)
    network = engine.Network(shape, int(random.integers(2**53)), _options.gain(settings))
    x, targets = (random.standard_normal((rows, n), np.float32) for n in (columns, 1))
    return _diagnose(settings, network, x, targets, is_trained=False)
