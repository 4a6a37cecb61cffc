"""No gradient passes where an activation is flat, not even ∞ or NaN."""

import numpy as np
import pytest

import siluet
from support import DTYPES, assert_same, normal

# Inputs on the flat parts, their ends included.
FLAT = {
    "relu": [-np.inf, -1, 0],
    "relu6": [-1, 0, 6, 7, np.inf],
    "hardsigmoid": [-4, -3, 3, 4],
    "hardswish": [-np.inf, -4, -3],
}

pytestmark = [pytest.mark.parametrize("name", FLAT), pytest.mark.parametrize("dtype", DTYPES)]


@pytest.mark.parametrize("gradient", [np.inf, -np.inf, np.nan])
def test_alone_gated_and_before_dropout(name, dtype, gradient):
    x = np.repeat(FLAT[name], 150).astype(dtype)
    grad, zeros = np.full_like(x, gradient), np.zeros_like(x)
    assert_same(getattr(siluet, f"{name}_backward")(grad, x), zeros)
    assert_same(siluet.glu_backward(grad, x, grad, name)[0], zeros)
    assert_same(siluet.glu_backward(grad, x, np.ones_like(x), name, limit=9)[0], zeros)
    assert_same(siluet.alpha_dropout_backward(grad, x, 0.5, seed=0, activation=name), zeros)


def test_a_slope_still_passes_them_and_a_nan_input_gives_nan(name, dtype):
    grad, x = np.array([[np.inf, np.nan, 1], [1, 1, np.nan]], dtype)
    assert_same(
        getattr(siluet, f"{name}_backward")(grad, x).astype(float), [np.inf, np.nan, np.nan]
    )


@pytest.mark.parametrize(
    ("norm", "options"), [("batch_norm", ()), ("group_norm", (2,)), ("layer_norm", ())]
)
def test_behind_a_normalization(name, dtype, norm, options):
    x, grad = normal((6, 4, 4), dtype), normal((6, 4, 4), dtype, seed=1)
    weight = np.full(4, 5, np.float64 if dtype is np.float64 else np.float32)
    y, statistics = getattr(siluet, norm)(x, *options, weight=weight, activation=name)
    backward = getattr(siluet, f"{norm}_backward")
    assert (y == 0).any()
    wild, tame = (
        backward(
            np.where(y == 0, dtype(filler), grad), x, statistics, weight=weight, activation=name
        )
        for filler in (np.inf, 0)
    )
    for actual, expected in zip(wild, tame, strict=True):
        assert_same(actual, expected)
