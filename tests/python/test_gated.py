import ml_dtypes
import numpy as np
import pytest

import siluet
from siluet._catalog import FUNCTIONS
from support import DTYPES, assert_same, assert_within, exact_swish, normal, with_thread_counts

GPT_OSS = {"beta": 1.702, "limit": 7, "up_offset": 1}
SHAPES = [(), (1,), (0, 5), (5, 0), (3, 12), (2, 3, 67), (2, 3420)]


@pytest.mark.parametrize("options", [{}, GPT_OSS])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_swiglu_keeps_its_bound(dtype, shape, options):
    arrays = [normal(shape, dtype, seed, scale=5) for seed in range(3)]
    grad, gate, up = (array.astype(np.longdouble) for array in arrays)
    limit = options.get("limit", np.inf)
    value, slope = exact_swish(np.minimum(gate, limit), options.get("beta", 1))
    factor = np.clip(up, -limit, limit) + options.get("up_offset", 0)
    rough = {ml_dtypes.bfloat16: 2**-14, np.float16: 2**-17}.get(dtype, 0) / 2**-23

    assert_within(siluet.swiglu(*arrays[1:], **options), value * factor, 5 + rough)
    grad_gate, grad_up = siluet.swiglu_backward(*arrays, **options)
    assert_within(grad_up, grad * value * (np.abs(up) <= limit), 5 + rough)
    crossing = np.abs(grad * factor) * 2 * np.finfo(float if dtype is np.float64 else "f4").eps
    assert_within(grad_gate, grad * factor * slope * (gate <= limit), 10 + rough, slack=crossing)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_activation_gives_the_bits_of_its_own_kernel(name, dtype):
    grad, gate, up = (normal(1000, dtype, seed, scale=3) for seed in range(3))
    gate[[5, 300, 301, 999]] = np.nan, -np.inf, -100, 900
    value, slope = getattr(siluet, name)(gate), getattr(siluet, f"{name}_backward")(up, gate)
    assert_same(siluet.glu(gate, up, name), value * up)
    assert_same(
        np.array(siluet.glu_backward(grad, gate, up, name)), grad * np.array([slope, value])
    )


def test_ties_round_to_even():
    gate = np.abs(normal(10_000, ml_dtypes.bfloat16))
    up = normal(10_000, ml_dtypes.bfloat16, seed=1)
    assert_same(siluet.glu(gate, up, "elu"), gate * up)


def test_named_units():
    gate, up = normal(9), normal(9, seed=1)
    assert_same(siluet.glu(gate, up), siluet.sigmoid(gate) * up)
    assert_same(siluet.reglu(gate, up), siluet.relu(gate) * up)
    assert_same(siluet.geglu(gate, up, approximate="tanh"), siluet.glu(gate, up, "gelu_tanh"))
    assert_same(siluet.geglu_backward(up, gate, up)[1], siluet.gelu(gate) * up)
    assert_same(siluet.reglu_backward(up, gate, up)[1], siluet.relu(gate) * up)


LAYOUTS = {
    "halves": lambda x: np.split(x, 2, axis=-1),
    "pairs": lambda x: (x[..., ::2], x[..., 1::2]),
    "reversed": lambda x: np.split(x[::-1, :, ::-1], 2, axis=-1),
    "permuted": lambda x: np.split(x.transpose(2, 0, 1), 2),
}


@pytest.mark.parametrize("split", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("width", [1, 12, 3420])
@pytest.mark.parametrize("dtype", DTYPES)
def test_layout_changes_no_bit(dtype, width, split):
    packed = normal((2, 3, 2 * width), dtype)
    gate, up = split(packed)
    assert_same(siluet.swiglu(gate, up), siluet.swiglu(gate.copy(), up.copy()))

    expanded = np.broadcast_to(np.asarray(1.5, dtype), gate.shape)
    expected = np.array(siluet.swiglu_backward(expanded.copy(), gate.copy(), up.copy()))
    for out in (split(np.zeros_like(packed)), (gate, up)):
        siluet.swiglu_backward(expanded, gate, up, out=out)
        assert_same(np.array(out), expected)


def test_threads_and_streaming_change_no_bit():
    gate, up = np.split(normal((1100, 4002)), 2, axis=1)
    one, many = with_thread_counts(lambda: np.array(siluet.swiglu_backward(up, gate, up)))
    assert_same(one, many)
    assert_same(one[1], up * siluet.silu(gate))


def test_cases_that_peers_got_wrong():
    x = np.float32([[1, 2, 99], [-1, 3, 99]])
    np.testing.assert_allclose(
        siluet.swiglu(x[:, :1], x[:, 1:2]), [[1.4621172], [-0.8068243]], 2e-7
    )

    grad, gate, up = np.float32([[1], [1], [2]])
    for _ in range(2):
        gradients = siluet.swiglu_backward(grad, gate, up)
        np.testing.assert_allclose(gradients, [[1.8553410], [0.7310586]], 2e-7)

    assert siluet.swiglu(ml_dtypes.bfloat16(1.5), ml_dtypes.bfloat16(3)) == 3.671875
    assert siluet.swiglu(9.0, -9.0) == pytest.approx(-80.990005, abs=1e-6)
    assert siluet.swiglu(9.0, -9.0, **GPT_OSS) == pytest.approx(-41.999719, abs=1e-6)


def test_clamps_let_nan_through():
    assert np.isnan(siluet.swiglu([np.nan, 1], [1, np.nan], **GPT_OSS)).all()


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"up": np.ones(4)}, ValueError, r"gate is \(3,\), up is \(4,\)"),
        ({"up": np.ones(3, complex)}, TypeError, "not complex128"),
        ({"activation": "sillu"}, ValueError, "unknown activation 'sillu'"),
        ({"beta": 2}, TypeError, "sigmoid has no option 'beta'"),
        ({"activation": "swish", "beta": np.nan}, ValueError, "beta is NaN"),
        ({"limit": -1}, ValueError, "limit is -1"),
        ({"limit": 0}, ValueError, "limit is 0"),
        ({"up_offset": np.nan}, ValueError, "up_offset is nan"),
        ({"gate": np.ones(2), "up": np.ones(2)}, ValueError, r"out has shape \(3,\)"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_output(options, error, cause):
    out = np.full(3, 7.0)
    with pytest.raises(error, match=cause):
        siluet.glu(**{"gate": np.ones(3), "up": np.ones(3), "out": out, **options})
    assert_same(out, np.full(3, 7.0))
