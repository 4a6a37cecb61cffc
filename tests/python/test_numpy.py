import pickle
import sys
import threading
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import siluet
from siluet._catalog import FUNCTIONS
from support import DTYPES, assert_same, normal


def plain_silu(x):
    x = np.asarray(x, float)
    return x / (1 + np.exp(-x))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_backward_is_grad_times_the_slope_of_forward(name):
    forward, backward = getattr(siluet, name), getattr(siluet, f"{name}_backward")
    x, grad, step = normal(500, float), normal(500, float, seed=1), 1e-6
    slope = (forward(x + step) - forward(x - step)) / (2 * step)
    np.testing.assert_allclose(backward(grad, x), grad * slope, atol=1e-7)


@pytest.mark.parametrize("dtype", DTYPES)
def test_keeps_type_and_shape(dtype):
    x = normal((3, 5), dtype)
    assert siluet.silu(x).dtype == siluet.swish_backward(1.0, x, beta=np.float64(2)).dtype == dtype
    np.testing.assert_allclose(siluet.silu(x).astype(float), plain_silu(x), rtol=2**-8)
    assert_same(siluet.elu(x[:0]), x[:0])


@pytest.mark.parametrize(
    "x", [[1, -2], [[0.5]], 3, 2.5, True, np.int8([-3, 100]), np.uint64([7]), np.array([True])]
)
def test_lists_scalars_and_integers_give_float64(x):
    np.testing.assert_allclose(siluet.silu(x), plain_silu(x), rtol=1e-15, strict=True)
    np.testing.assert_allclose(siluet.swish(x), plain_silu(x), rtol=1e-15, strict=True)


def test_mixed_types_promote_and_broadcast():
    grad, x = normal((4, 1), np.float64), normal(3, np.float16)
    assert_same(siluet.mish_backward(grad, x), grad * siluet.mish_backward(1, x.astype(float)))


def test_options():
    assert siluet.leaky_relu(-2, negative_slope=-0.5) == 1
    assert siluet.leaky_relu_backward(3, -2) == 0.03
    assert siluet.swish(3.0, beta=0) == 1.5
    assert siluet.elu(-np.inf, alpha=2) == -2
    assert siluet.gelu(1.0, approximate="sigmoid") == pytest.approx(1 / (1 + np.exp(-1.702)))


def test_body_and_tail_agree():
    x = np.full(19, 40000, np.float16)
    assert_same(siluet.gelu(x, approximate="tanh"), x)
    assert_same(siluet.gelu(x), x)


def test_extreme_inputs_raise_no_warning():
    with np.errstate(all="raise"):
        assert_same(siluet.silu([-np.inf, np.nan, np.inf, -1e300]), [0, np.nan, np.inf, 0])


@pytest.mark.parametrize("out_type", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_casting_their_results_raises_none_either(dtype, out_type):
    x = np.array([np.nan, -np.inf, np.inf, 0] * 10, dtype)
    with np.errstate(all="raise"):
        out = siluet.tanh(x, out=np.empty(40, out_type))
    assert_same(out.astype(float), [np.nan, -1, 1, 0.0] * 10)


def test_a_cast_that_overflows_is_still_reported():
    with pytest.warns(RuntimeWarning, match="overflow"):
        siluet.relu(np.float32([1e9]), out=np.empty(1, np.float16))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fast_gelu_is_near_the_exact_one_and_has_its_limits(dtype):
    x = normal(100_000, dtype, scale=3)
    wide = x.astype(float)
    value, slope = wide * special.ndtr(wide), special.ndtr(wide) + wide * stats.norm.pdf(wide)
    assert np.abs(siluet.gelu(x, approximate="fast") - value).max() <= 2**-20
    assert np.abs(siluet.gelu_backward(1, x, approximate="fast") - slope).max() <= 2**-18

    ends = np.array([-np.inf, -1e30, 0, 1e30, np.inf, np.nan], dtype)
    assert_same(siluet.gelu(ends, approximate="fast"), np.maximum(ends, 0))
    slopes = siluet.gelu_backward(1, ends[ends != 0], approximate="fast")
    assert_same(slopes, np.array([0, 0, 1, 1, np.nan], dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_far_from_zero_the_self_gated_give_x_itself_and_the_bounded_their_bound(dtype):
    x = np.linspace(45 if dtype is np.float64 else 18, 90, 5000).astype(dtype)
    for result in (siluet.silu(x), siluet.swish(x, beta=1.5), siluet.gelu(x, approximate="tanh")):
        assert_same(result, x)
    for result in (siluet.sigmoid(x), siluet.tanh(x), -siluet.tanh(-x)):
        assert_same(result, np.ones_like(x))


_steps = st.sampled_from([1, 1, 2, -1, -3])


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    dtype=st.sampled_from([*DTYPES, ">f4", ">f8"]),
    shape=st.tuples(st.integers(0, 4), st.sampled_from([1, 7, 65, 4500])),
    steps=st.tuples(_steps, _steps, _steps),
    transposed=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    expanded=st.booleans(),
)
def test_layout_changes_no_bit(dtype, shape, steps, transposed, expanded):
    def view(seed):
        base = normal((shape[0], shape[1] * abs(steps[seed])), dtype, seed)
        return (np.asfortranarray(base) if transposed[seed] else base)[:, :: steps[seed]]

    grad, x, out = map(view, range(3))
    if expanded:
        grad = np.broadcast_to(grad[:, :1], shape)
    expected = siluet.swish_backward(grad.copy(), x.copy(), beta=0.7)
    assert siluet.swish_backward(grad, x, out, beta=0.7) is out
    assert_same(out.astype(expected.dtype), expected)
    expected = siluet.gelu(x.copy())
    assert_same(siluet.gelu(x, out=x).astype(expected.dtype), expected)


@pytest.mark.parametrize("shift", [-5000, -1, 0, 1, 5000])
def test_overlap_behaves_as_if_the_input_were_copied(shift):
    base = normal(400_000)
    x, out = base[6000:-6000], base[6000 + shift : shift - 6000]
    expected = siluet.silu_backward(x.copy(), x.copy())
    assert_same(siluet.silu_backward(x, x, out=out), expected)


def test_a_broadcast_input_and_a_strided_output():
    out = np.zeros(20_000, np.float32)
    siluet.silu(np.float32(1), out=out[::2])
    assert_same(out, np.tile(siluet.silu(np.float32([1, 0])), 10_000))


def test_unaligned_arrays():
    x = np.frombuffer(b"\0" + normal(100).tobytes(), np.float32, offset=1)
    assert_same(siluet.silu(x), siluet.silu(x.copy()))


@pytest.mark.parametrize(
    ("given", "expected"),
    [(pl.Int64, pl.Float64), (pl.Int8, None), (pl.Float32, pl.Float32), (pl.Float64, pl.Float64)],
)
def test_polars_series_pass_through(given, expected):
    x = pl.Series("x", [1, None, -2], given)
    for result, values in (
        (siluet.tanh(x), np.tanh([1, -2])),
        (siluet.leaky_relu(x, negative_slope=0.25), [1, -0.5]),
        (siluet.relu_backward(x, x), [1, 0]),
    ):
        assert (result.name, result[1]) == ("x", None)
        assert result.dtype == expected if expected else result.dtype.is_float()
        np.testing.assert_allclose(result.drop_nulls(), values, rtol=5e-7)


def test_pandas_objects_pass_through():
    frame = pd.DataFrame(normal((3, 2)), index=list("abc"), columns=["p", "q"])
    expected = pd.DataFrame(siluet.elu(frame.to_numpy(), alpha=2), frame.index, frame.columns)
    pd.testing.assert_frame_equal(siluet.elu(frame, alpha=2), expected)
    pd.testing.assert_series_equal(siluet.elu(frame["p"], alpha=2), expected["p"])
    assert siluet.relu(pd.Series([-1, None], dtype="Int64")).tolist() == [0, pd.NA]


def test_dask_arrays_stay_lazy_and_can_be_sent_to_workers():
    x = normal(100)
    lazy = siluet.swish(siluet.silu(da.from_array(x, chunks=30)), beta=2)
    assert isinstance(lazy, da.Array)
    assert_same(pickle.loads(pickle.dumps(lazy)).compute(), siluet.swish(siluet.silu(x), beta=2))


def test_other_threads_run_during_a_call():
    x, go, seen = normal(1 << 20, float), threading.Lock(), []
    go.acquire()
    watcher = threading.Thread(target=lambda: seen.append(go.acquire()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # only a call that lets go of the GIL can hand it over
    try:
        watcher.start()
        go.release()
        for _ in range(1000):
            siluet.gelu(x, out=x)
            if seen:
                break
        assert seen
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


@pytest.mark.parametrize("step", [1, 2])
def test_allocates_nothing_beyond_the_output(step):
    x = normal(1 << 20)[::step]
    tracemalloc.start()
    out = siluet.swish_backward(1.0, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert out.nbytes <= peak < out.nbytes + 100_000


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda out: siluet.silu(np.ones(4), out), ValueError, r"broadcast.*\(4,\) \(3,\)"),
        (lambda out: siluet.silu_backward(np.ones(2), out, out), ValueError, "broadcast"),
        (lambda out: siluet.silu(np.ones(3, complex), out), TypeError, "not numpy.complex128"),
        (lambda out: siluet.elu_backward(1j, out, out), TypeError, "complex"),
        (lambda out: siluet.silu(["a", "b", "c"], out), TypeError, "not numpy.str_"),
        (lambda out: siluet.silu(None, out), TypeError, "not numpy.object_"),
        (lambda out: siluet.silu(out, np.broadcast_to(out, 3)), ValueError, "read-only"),
        (lambda out: siluet.silu(out, out.view(np.int64)), TypeError, "Cannot cast"),
        (lambda out: siluet.swish(out, out, beta=np.nan), ValueError, "beta is NaN"),
        (lambda out: siluet.swish(out[:0], beta=np.inf), ValueError, "beta is inf"),
        (lambda out: siluet.elu(out, out, alpha="1"), TypeError, "alpha must be a real number"),
        (lambda out: siluet.elu(out, out, alpha=np.complex64(1j)), TypeError, "a real number"),
        (lambda out: siluet.gelu(out, out, approximate="erf"), ValueError, "'erf'; choose from"),
        (lambda out: siluet.set_num_threads(0), ValueError, "at least 1"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_output(call, error, cause):
    out = np.full(3, 7.0)
    with pytest.raises(error, match=cause):
        call(out)
    assert_same(out, np.full(3, 7.0))


@pytest.mark.parametrize("name", ["silu", "gelu", "tanh", "mish", "selu", "relu", "hardswish"])
def test_zero_stays_positive(name):
    assert not np.signbit(getattr(siluet, name)(np.zeros(200, np.float32))).any()
