import numpy as np
import pytest

import siluet
from support import assert_same, exact_swish


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, -3), (np.uint8, 140)])
@pytest.mark.parametrize(("out_dtype", "out_zero_point"), [(np.int8, -100), (np.uint8, 9)])
def test_every_code(dtype, zero_point, out_dtype, out_zero_point):
    codes = (np.arange(1001) * 7).astype(dtype)[::-1]
    exact = exact_swish(0.061 * (codes.astype(int) - zero_point), beta=1.5)[0]
    limits = np.iinfo(out_dtype)
    expected = np.clip(np.rint(exact / 0.013) + out_zero_point, limits.min, limits.max)
    actual = siluet.quantized(
        codes,
        "swish",
        beta=1.5,
        scale=0.061,
        zero_point=zero_point,
        out_scale=0.013,
        out_zero_point=out_zero_point,
        out_dtype=out_dtype,
    )
    assert_same(actual, expected.astype(out_dtype))


def test_the_output_has_its_own_scale():
    x = np.int8([-10])
    assert siluet.quantized(x, "silu", scale=1 / 8, out_scale=1 / 32, out=x) is x
    assert x[0] == -9


def test_ties_round_to_even():
    assert siluet.quantized(np.int8([1, 3, 5]), "relu", scale=1, out_scale=2).tolist() == [0, 2, 2]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"x": [1, 2]}, TypeError, "int8 or uint8, not int64"),
        ({"scale": 0}, ValueError, "input scale is 0"),
        ({"out_scale": np.nan}, ValueError, "output scale is nan"),
        ({"out_zero_point": 200}, ValueError, "from -128 to 127"),
    ],
)
def test_bad_input_names_its_cause(options, error, cause):
    with pytest.raises(error, match=cause):
        siluet.quantized(
            **{"x": np.int8([1]), "activation": "silu", "scale": 1, "out_scale": 1, **options}
        )
