import numpy as np
import pytest
from scipy import stats

import siluet
from support import DTYPES, assert_same, assert_within, exact_swish, normal, with_thread_counts

SATURATION = np.longdouble("1.0507009873554804934193349852946") * np.longdouble(
    "1.6732632423543772848170429916717"
)


def philox(counter, key):
    c0, c1, c2, c3 = (np.asarray(word, np.uint64) for word in counter)
    k0, k1, low = *key, 0xFFFFFFFF
    for _ in range(7):
        a, b = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (b >> 32) ^ c1 ^ k0, b & low, (a >> 32) ^ c3 ^ k1, a & low
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return np.stack([c0, c1, c2, c3], axis=-1)


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ([0] * 4, [0] * 2, [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x5207DDC2, 0x45165E59, 0x4D8EE751, 0x8C52F662]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0x4DFCCABA, 0x190A87F0, 0xC47362BA, 0xB6B5242A],
        ),
    ],
)
def test_the_reference_gives_random123s_known_answers(counter, key, words):
    assert philox(counter, key).tolist() == words


def test_the_kernel_gives_the_first_known_answer_to_the_bit():
    numbers = [0xB7095F6F, 0x5F6FB709, 0x3F640D89, 0x0D893F64]
    numbers += [0x1F814F12, 0x4F121F81, 0x0A484F73, 0x4F730A48]
    for i, number in enumerate(numbers):
        assert siluet.dropout(np.ones(8), number / 2**32, seed=0)[i] > 0
        assert siluet.dropout(np.ones(8), (number + 1) / 2**32, seed=0)[i] == 0


def kept(shape, p, seed, stream):
    count = np.prod(shape, dtype=int)
    counter = np.broadcast_arrays(np.arange(count // 8 + 1), 0, stream % 2**32, stream >> 32)
    words = philox(counter, (seed % 2**32, seed >> 32))
    numbers = np.stack([words % 2**16 * 2**16 + words // 2**16, words], axis=-1)
    return (numbers.ravel()[:count] >= p * 2**32).reshape(shape)


def test_a_probability_below_sixteen_bits_is_kept():
    ones = np.ones(2**22, np.float16)
    dropped = sum((siluet.dropout(ones, 2**-19, seed=1, stream=s) == 0).sum() for s in range(16))
    assert abs(dropped - 128) < 5 * np.sqrt(128)


@pytest.mark.parametrize("shape", [(), (0, 5), (3,), (7, 67), (3, 15001)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_against_the_definitions(dtype, shape):
    p, mask = 0.3, {"seed": 2**63 + 12345, "stream": 2**40 + 7}
    x, grad = strided_normal(shape, dtype, 0), strided_normal(shape, dtype, 1)
    keep, q = kept(shape, p, **mask), 1 - np.longdouble(p)
    value, slope = exact_swish(x)
    g = grad.astype(np.longdouble)

    assert_within(siluet.dropout(x, p, activation="silu", **mask), keep * value / q, 6)
    assert_within(siluet.dropout_backward(grad, None, p, **mask), keep * g / q, 2)
    a = (q + SATURATION**2 * q * (1 - q)) ** -0.5
    y = a * np.where(keep, value, -SATURATION) + a * (1 - q) * SATURATION
    assert_within(siluet.alpha_dropout(x, p, activation="silu", **mask), y, 6, np.abs(value) + 1)
    grad_x = siluet.alpha_dropout_backward(grad, x, p, activation="silu", **mask)
    assert_within(grad_x, keep * a * g * slope, 10, g)


def strided_normal(shape, dtype, seed):
    return normal((*shape, 2), dtype, seed)[..., 0]


def test_alpha_dropout_at_its_ends():
    x = np.ones(100, np.float32)
    np.testing.assert_allclose(
        np.unique(siluet.alpha_dropout(x, 0.25, seed=1)), [-1.1435442, 1.2484393], 2e-7
    )
    assert_same(siluet.alpha_dropout(normal(100), 0, seed=1), normal(100))
    assert_same(siluet.alpha_dropout(x, 1, seed=1), 0 * x)
    assert_same(siluet.alpha_dropout_backward(x, None, 1, seed=1), 0 * x)
    assert np.isnan(siluet.dropout(x * np.nan, 0.5, seed=1)).all()


@pytest.mark.parametrize("p", [0.05, 0.5])
@pytest.mark.parametrize("activation", ["identity", "selu"])
def test_alpha_dropout_keeps_mean_and_variance(p, activation):
    y = siluet.alpha_dropout(normal(4_000_000, scale=1), p, seed=3, activation=activation)
    assert abs(y.mean(dtype=float)) < 2.5e-3  # five standard errors
    assert abs(y.var(dtype=float) - 1) < 4e-3


def test_masks_are_uncorrelated_across_rows_columns_streams_and_seeds():
    def mask(**keywords):
        return siluet.dropout(np.ones((64, 4096), np.float32), 0.5, **keywords) > 0

    first = mask(seed=0)
    others = [mask(seed=0, stream=s) for s in (1, 2, 2**32)] + [mask(seed=s) for s in (1, 2, 2**32)]
    shifted = [np.roll(first, lag, axis=1) for lag in (1, 2, 4, 8, 16, 2048)]
    for rows in (first, [m.ravel() for m in (first, *others, *shifted)]):
        correlations = np.corrcoef(rows) - np.eye(len(rows))
        assert np.abs(correlations).max() < 4.5 / np.sqrt(len(rows[0]))


def test_threads_and_working_in_place_change_no_bit():
    x = normal(3_000_001)
    one, many = with_thread_counts(lambda: siluet.alpha_dropout(x, 0.1, seed=1, activation="selu"))
    assert_same(one, many)
    assert_same(siluet.alpha_dropout(x, 0.1, seed=1, activation="selu", out=x), one)
    assert_same(*with_thread_counts(lambda: siluet.lecun_normal(300_001, fan_in=9, seed=1)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_lecun_normal(dtype):
    weights = siluet.lecun_normal((3001, 64), fan_in=64, seed=0, dtype=dtype)
    assert weights.dtype == dtype
    sample = weights.astype(float).ravel()
    assert sample.std() == pytest.approx(0.125, rel=0.007)
    assert stats.kstest(sample, stats.norm(scale=0.125).cdf).pvalue > 0.001
    assert abs(np.corrcoef(sample[::2], sample[1::2])[0, 1]) < 0.015


def test_a_seed_gives_the_first_releases_weights():
    weights = siluet.lecun_normal(4, fan_in=4, seed=7, dtype=np.float64)
    np.testing.assert_allclose(
        weights, [0.870056945, -0.10748023, -0.841317221, -0.299194274], atol=1e-9
    )


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: siluet.dropout(x, 1.5, seed=0, out=x), ValueError, "p is 1.5"),
        (lambda x: siluet.alpha_dropout(x, -0.1, seed=0, out=x), ValueError, "p is -0.1"),
        (lambda x: siluet.dropout(x, np.nan, seed=0, out=x), ValueError, "p is nan"),
        (lambda x: siluet.dropout(x, 0.5, seed=-1, out=x), ValueError, "seed is -1"),
        (lambda x: siluet.dropout_backward(x, x[1:], 0.5, seed=0, out=x), ValueError, "shapes"),
        (
            lambda x: siluet.dropout_backward(x, None, 0.5, seed=0, activation="elu"),
            TypeError,
            "needs x",
        ),
        (lambda x: siluet.lecun_normal(3, fan_in=0, seed=0), ValueError, "fan_in"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_output(call, error, cause):
    x = np.full(3, 7.0)
    with pytest.raises(error, match=cause):
        call(x)
    assert (x == 7).all()
