"""How the signal fares through a network, and what to do where it fails."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from siluet._catalog import resolve
from siluet.tabular import _options
from siluet.tabular._options import engine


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
        return "\n".join(
            [*("".join(f"{cell:>10}" for cell in row) for row in (header, *rows)), *self.advice]
        )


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


def _broken_conditions(model: Any) -> Iterator[tuple[str, str]]:
    is_selu, is_normalized = model.activation == "selu", model.normalization not in (None, "none")
    if is_selu and is_normalized:
        yield (
            "normalization",
            "SELU normalizes by itself, and a normalization layer only adds cost and noise: remove it.",
        )
    if is_selu and not is_normalized and abs((_options.gain(model) or 1) - 1) > 0.02:
        yield (
            "initialization",
            f"SELU needs LeCun normal weights, whose gain is 1, but the gain is {model.init_gain:g}.",
        )
    if model.dropout > 0 and model.dropout_kind == ("plain" if is_selu else "alpha"):
        yield (
            "dropout",
            (
                "Ordinary dropout raises the variance that SELU keeps at 1: use AlphaDropout."
                if is_selu
                else "AlphaDropout's constants are SELU's: use ordinary dropout."
            ),
        )


def _symptoms(model: Any, layers: list[LayerSignal], is_trained: bool) -> Iterator[tuple[str, str]]:
    inputs, *hidden = layers
    if abs(inputs.mean) > 0.25 or not 0.5 <= inputs.variance <= 2:
        yield (
            "inputs",
            (
                f"The inputs have mean {inputs.mean:.2g} and variance {inputs.variance:.2g}, not 0 and 1: "
                "these rows are unlike the training rows."
            ),
        )
    if not hidden:
        return

    variances = [layer.variance if np.isfinite(layer.variance) else np.inf for layer in hidden]
    variance = statistics.median(variances[-1 - len(hidden) // 4 :])
    expected = moments_after(model.activation)[1]
    # Training moves the weights away from the conditions, and only SELU promises to hold still.
    tolerance = 16 if is_trained else 1.3 if model.activation == "selu" else 4
    if not 1 / tolerance <= variance / expected <= tolerance:
        cure = (
            "lower the learning rate"
            if is_trained
            else "use SELU with its own initialization and dropout, or a normalization"
        )
        change = "shrinks" if variance < expected else "grows"
        yield (
            "variance",
            f"The variance {change} to {variance:.3g} in the last layers, from {expected:.2g}: {cure}.",
        )

    first, last = hidden[0].gradient_norm, hidden[-1].gradient_norm
    if first < last / 100:
        cure = "less dropout" if model.dropout > 0 else "an activation that does not saturate"
        yield (
            "vanishing gradient",
            f"The gradient vanishes: the first layer gets {first / last:.1g} of the last one's, "
            f"and will barely learn. Use fewer layers, or {cure}.",
        )
    elif not first <= last * 100:
        yield (
            "exploding gradient",
            "The gradient explodes towards the first layer: use fewer layers or smaller weights.",
        )

    depth, worst = max(enumerate(hidden, 1), key=lambda pair: pair[1].dead_share)
    if worst.dead_share > 0.2:
        yield (
            "dead units",
            (
                f"{worst.dead_share:.0%} of layer {depth}'s units are dead: no row gives them a gradient. "
                "Lower the learning rate, or use an activation with a slope below zero."
            ),
        )


def diagnose(model: Any, network: Any, codes: Any, targets: Any, *, is_trained: bool) -> Diagnosis:
    signals, _, _ = network.diagnose(
        codes, targets, _options.noise(model, 0), _options.threads(model)
    )
    layers = [LayerSignal(*signal) for signal in signals]
    return Diagnosis(
        layers, dict([*_broken_conditions(model), *_symptoms(model, layers, is_trained)])
    )


def diagnose_on_noise(model: Any, random: np.random.Generator) -> Diagnosis:
    rows, columns = 512, (_options.hidden_widths(model) or [1])[0]
    architecture = _options.architecture(model, columns, np.zeros((0, 8), np.float32), 1, False)
    network = engine.Network(architecture, int(random.integers(2**53)), _options.gain(model))
    x, targets = (random.standard_normal((rows, n), np.float32) for n in (columns, 1))
    return diagnose(model, network, x, targets, is_trained=False)
