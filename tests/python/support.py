import gc
import mmap
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import siluet

ROOT = Path(__file__).parents[2]
DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def shared_path(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the outside data ../shared/{name} is absent")
    return path


def shared_text(name):
    return shared_path(name).read_text()


def messy_table(rows):
    """A column of every kind, and a target that depends on each that can be used."""
    random = np.random.default_rng(0)
    size = random.normal(size=rows).round(3)
    frame = pd.DataFrame(
        {
            "customer_id": random.permutation(rows),
            "size": np.select([np.arange(rows) % 10 == 0, size > 2.5], [np.nan, 1e12], size),
            "colour": random.choice(np.array(["red", "green", "blue", None]), rows),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(700, size=rows), "D"),
            "is_new": random.random(rows) < 0.3,
            "same": 7,
            "remark": [f"note number {i}" for i in range(rows)],
            "nothing": np.nan,
        }
    )
    effects = (
        frame["size"].fillna(2).clip(-3, 3),
        frame.colour == "red",
        frame.day.dt.day_of_week >= 5,
        frame.is_new,
    )
    return frame, sum(effect.to_numpy(float) for effect in effects)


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


def assert_within(actual, exact, ulps, scale=None, slack=0.0):
    """A fused block's bound: `ulps` of the computing type at `scale`, and then one rounding."""
    stored = ml_dtypes.finfo(actual.dtype)
    computing = np.finfo(np.float64 if actual.dtype == np.float64 else np.float32)
    bound = ulps * float(computing.eps) * np.abs(exact if scale is None else scale) + slack
    binade = np.exp2(np.floor(np.log2(np.maximum(np.abs(exact) + bound, float(stored.tiny)))))
    rounding = 0.5 * float(stored.eps) * binade
    assert actual.shape == exact.shape
    assert np.max(np.abs(actual.astype(np.longdouble) - exact) / (bound + rounding), initial=0) <= 1


def exact_swish(x, beta=1):
    """The value and the derivative, in extended precision."""
    x = np.asarray(x).astype(np.longdouble)
    s, complement = 1 / (1 + np.exp(-beta * x)), 1 / (1 + np.exp(beta * x))
    return x * s, s * (1 + beta * x * complement)


def with_thread_counts(call):
    """What `call` returns on one thread and on three."""
    before, results = siluet.get_num_threads(), []
    for count in (1, 3):
        siluet.set_num_threads(count)
        results.append(call())
    siluet.set_num_threads(before)
    return results


def resident_growth(call, times):
    """In bytes, over many calls that follow as many."""
    sizes = []
    for _ in range(2):
        for _ in range(times):
            call()
        gc.collect()
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
    return sizes[1] - sizes[0]
