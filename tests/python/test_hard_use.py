"""What a long-running, threaded or forking program does to the library."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import siluet
from siluet._catalog import FUNCTIONS
from siluet.tabular import SNNRegressor
from support import DTYPES, assert_same, normal, resident_growth, with_thread_counts


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    name=st.sampled_from(list(FUNCTIONS)),
    dtype=st.sampled_from(DTYPES).map(np.dtype),
    count=st.one_of(st.integers(0, 300), st.integers(30_000, 300_000)),
    offsets=st.tuples(*[st.integers(0, 70)] * 3),
    steps=st.tuples(*[st.sampled_from([1, 1, 1, -1, 2])] * 3),
    is_misaligned=st.booleans(),
    is_swapped=st.booleans(),
    scale=st.sampled_from([2, 50]),
)
def test_any_views_of_one_buffer_give_the_bits_of_copies(
    name, dtype, count, offsets, steps, is_misaligned, is_swapped, scale
):
    stored = dtype.newbyteorder() if is_swapped and dtype.kind == "f" else dtype
    content = normal(2 * count + 72, stored, scale=scale).tobytes()
    backward = getattr(siluet, f"{name}_backward")

    def differentiate():
        base = np.frombuffer(bytearray(is_misaligned) + content, stored, offset=is_misaligned)
        grad, x, out = (base[at:][::step][:count] for at, step in zip(offsets, steps, strict=True))
        expected = backward(grad.astype(dtype), x.astype(dtype))
        assert backward(grad, x, out).astype(dtype).tobytes() == expected.tobytes()
        return expected.tobytes()

    on_one, on_three = with_thread_counts(differentiate)
    assert on_one == on_three


def everything(seed):
    x = normal((64, 3000), seed=seed)
    model = SNNRegressor(16, max_epochs=1, n_networks=1, random_state=0).fit(x[:, :3], x[:, 0])
    results = siluet.gelu(x), siluet.swiglu(x, x), model.predict(x[:, :3])
    return np.concatenate([result.ravel() for result in results])


def test_many_callers_at_once():
    expected = [*map(everything, range(16))]
    with ThreadPoolExecutor(8) as pool:
        assert_same(np.array([*pool.map(everything, range(16))]), np.array(expected))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_finishes():
    siluet.gelu(normal(1 << 22))  # starts the threads
    expected = everything(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(everything, [0]).get(60), expected)


def test_memory_stays_flat_through_calls_and_refusals():
    x = normal((4, 64))

    def calls():
        siluet.swish_backward(1.0, x.T, beta=2)
        siluet.silu([1, 2])
        siluet.swiglu(x, x)
        with pytest.raises(TypeError):
            siluet.silu(1j)
        with pytest.raises(ValueError, match="beta"):
            siluet.swish(x, beta=np.nan)

    assert resident_growth(calls, 20_000) < 1 << 19


def test_memory_stays_flat_through_fits():
    x = normal((40, 2))
    model = SNNRegressor(max_epochs=1, n_networks=1)
    assert resident_growth(lambda: model.fit(x, x[:, 0]).predict(x), 100) < 8 << 20


@pytest.mark.huge
@pytest.mark.parametrize("step", [1, -1])
def test_more_than_two_to_the_31_elements(step):
    x = np.zeros((65537, 32768), np.float16)
    x[-1, -1] = 1
    view = x.reshape(-1)[::step]
    siluet.sigmoid(view, out=view)
    assert_same(x[-1, -2:], np.float16([0.5, 1 / (1 + np.exp(-1))]))
    assert (x[::4096, 0] == 0.5).all()
