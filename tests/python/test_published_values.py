"""Values that others computed: mpmath's edge cases, and the ONNX and WebNN conformance suites."""

import csv
import json

import numpy as np
import pytest

import siluet
from support import shared_text


def test_edge_values():
    rows = list(csv.DictReader(shared_text("cases/edge_values.csv").splitlines()))
    assert rows
    for row in rows:
        options, dtype = json.loads(row["options"]), np.dtype(row["dtype"])
        x = np.full(83, float(row["x"]), dtype)  # a whole block and a tail
        value = getattr(siluet, row["function"])(x, **options)
        derivative = getattr(siluet, row["function"] + "_backward")(1, x, **options)
        slack = 2.0**-22 if -2.5 <= x[0] <= -0.25 else 0
        for actual, column, ulps, extra in (
            (value, "value", 4, 0),
            (derivative, "derivative", 8, slack),
        ):
            exact = float(row[column])
            ulp = float(np.spacing(dtype.type(abs(exact)))) if np.isfinite(exact) and exact else 0
            bound = (0.51 if dtype == np.float16 else ulps) * ulp + extra
            np.testing.assert_allclose(actual.astype(float), exact, 0, bound, err_msg=str(row))


def _ordinal(values):
    bits = values.view(f"i{values.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & (2 ** (8 * values.itemsize - 1) - 1)), bits)


@pytest.mark.parametrize("suite", ["onnx", "webnn"])
def test_conformance(suite):
    cases = json.loads(shared_text(f"data/conformance/{suite}.json"))
    assert cases
    for case in cases:
        keys = [key for key in ("input", "input2", "expected") if key in case]
        *inputs, expected = (np.array(case[key], case["dtype"]) for key in keys)
        actual = getattr(siluet, case["function"])(*inputs, **case["options"])
        if "ulp" in case:
            assert np.abs(_ordinal(actual) - _ordinal(expected)).max() <= case["ulp"], case
        else:
            np.testing.assert_allclose(actual, expected, case["rtol"], case["atol"], strict=True)
