import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def shared_text(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the outside data ../shared/{name} is absent")
    return path.read_text()


def run_python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def normal(shape, dtype=np.float32, seed=0, scale=2.0):
    return np.asarray(np.random.default_rng(seed).normal(scale=scale, size=shape)).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
