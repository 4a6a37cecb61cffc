"""Show a worked example, race plain NumPy, and compare activations on real data."""

import timeit
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

import siluet
from siluet._extras import require
from siluet._text import print_columns
from siluet.cli.choice import Choice
from siluet.cli.evaluate import print_values

Function = Callable[[Any], Any]

_UNITS = 128


def _plain_silu_gradient(x: Any) -> Any:
    s = 1 / (1 + np.exp(-x))
    return s * (1 + x * (1 - s))


def _plain_gelu_tanh(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


# siluet's call, and the textbook expression as people write it in NumPy.
_RIVALS: dict[str, tuple[Function, Function]] = {
    "silu": (siluet.silu, lambda x: x / (1 + np.exp(-x))),
    "silu gradient": (lambda x: siluet.silu_backward(1.0, x), _plain_silu_gradient),
    "gelu (tanh)": (lambda x: siluet.gelu(x, approximate="tanh"), _plain_gelu_tanh),
    "elu": (siluet.elu, lambda x: np.where(x > 0, x, np.exp(x) - 1)),
    "softplus": (siluet.softplus, lambda x: np.log(1 + np.exp(x))),
    "mish": (siluet.mish, lambda x: x * np.tanh(np.log(1 + np.exp(x)))),
}


def _through_a_layer(pixels: Any) -> Any:
    pixels = (pixels - pixels.mean()) / pixels.std()
    fan_in = pixels.shape[1]
    weights = np.random.default_rng(0).normal(scale=fan_in**-0.5, size=(fan_in, _UNITS))
    return (pixels @ weights).astype(np.float32)


def _microseconds(function: Function, x: Any) -> float:
    return 1e6 * min(timeit.repeat(lambda: function(x), number=1, repeat=50))


def _worst_ulp(computed: Any, exact: Any) -> str:
    return f"{np.max(np.abs(computed - exact) / np.spacing(np.abs(exact).astype(np.float32))):,.1f}"


def _race_numpy(pixels: Any) -> None:
    x = _through_a_layer(pixels)
    print(f"\n{len(x)} handwritten digits through a layer of {_UNITS} units, in float32", end=" ")
    print(f"({siluet.get_target()}, threads: {siluet.get_num_threads()}):\n")
    rows = [["", "siluet us", "NumPy us", "speed-up", "siluet ULP", "NumPy ULP"]]
    for name, pair in _RIVALS.items():
        ours, plain = (_microseconds(function, x) for function in pair)
        # Relative error means nothing where the gradient crosses zero.
        points = x[(x < -2.5) | (x > -0.25)] if "gradient" in name else x
        exact = pair[1](points.astype(np.longdouble))
        errors = [_worst_ulp(function(points), exact) for function in pair]
        rows.append([name, f"{ours:.0f}", f"{plain:.0f}", f"{plain / ours:.1f}x", *errors])
    print_columns(rows)
    print("\nULP: the worst error in units of the last place, against extended precision.")


def _compare_activations(pixels: Any, digits: Any) -> None:
    from siluet.tabular import SNNClassifier, compare

    print("\nWhich activation reads these digits best, in 4 layers of 32 units?\n", flush=True)
    estimator = SNNClassifier((32,) * 4, bins=0, max_epochs=20, random_state=0)
    comparison = compare(estimator, pixels, digits, ["selu", "silu", "relu", "sigmoid"])
    header, rows = comparison.cells()
    print_columns([header, *rows])
    print(f"\n{comparison.conclusion}")
    print("For a table of your own: siluet compare TABLE --target COLUMN")


def run(_arguments: Namespace) -> None:
    print("SiLU and its gradient:\n")
    print_values(Choice("silu"), [-4, -1.28, 0, 1, 4])

    require("tabular", "the rest of the demo")
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    _race_numpy(pixels)
    _compare_activations(pixels, digits)
