import pytest

import siluet
from support import ROOT, run_python


def test_needs_only_numpy():
    code = "import sys; sys.modules['ml_dtypes'] = None; import siluet; print(siluet.relu(2))"
    assert run_python("-c", code).stdout == "2.0\n"


@pytest.mark.parametrize(
    "call",
    [
        "siluet.relu(x)",
        "siluet.relu(x, out=x)",
        "siluet.leaky_relu_backward(2.0, x)",
        "siluet._core.relu(x, dtype=x.dtype)",
    ],
)
def test_takes_bfloat16_from_a_later_import(call):
    code = f"""
import sys, numpy, siluet
assert "ml_dtypes" not in sys.modules
import ml_dtypes
x = numpy.full(3, 2, ml_dtypes.bfloat16)
print(({call}).dtype, float(({call})[0]), siluet.gelu(x).dtype)
"""
    assert run_python("-c", code).stdout == "bfloat16 2.0 bfloat16\n"


def test_threads_follow_affinity():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "import siluet; print(siluet.get_num_threads())"
    )
    assert run_python("-c", code, SILUET_NUM_THREADS="").stdout == "1\n"


@pytest.mark.parametrize(
    ("own", "openmp", "expected"),
    [("", "1", 1), ("", "1,4", 1), ("3", "1", 3), ("", "4096", None), ("", "many", None)],
)
def test_openmps_variable_caps_the_default_threads(own, openmp, expected):
    def threads(**environment):
        return int(
            run_python("-c", "import siluet; print(siluet.get_num_threads())", **environment).stdout
        )

    expected = expected or threads(SILUET_NUM_THREADS="", OMP_NUM_THREADS="")
    assert threads(SILUET_NUM_THREADS=own, OMP_NUM_THREADS=openmp) == expected


def test_threads_start_at_the_first_large_call():
    code = """
import os, numpy, siluet
count = lambda: len(os.listdir("/proc/self/task"))
before = count()
siluet.silu(numpy.ones(1000))
small = count() - before
siluet.silu(numpy.ones(10_000_000))
print(small, count() - before)
"""
    assert run_python("-c", code, SILUET_NUM_THREADS="3").stdout == "0 2\n"


def test_variables_set_the_target_and_the_threads():
    result = run_python("-m", "siluet", "info", SILUET_TARGET="Portable", SILUET_NUM_THREADS="5")
    assert result.stdout.splitlines()[1] in ("target: portable", "target: neon")
    assert result.stdout.splitlines()[2] == "threads: 5"


@pytest.mark.parametrize("name", ["SILUET_TARGET", "SILUET_NUM_THREADS"])
def test_a_bad_variable_is_named_and_nothing_is_written(name):
    code = """
import numpy, siluet
x = numpy.ones(1_000_000)
try:
    siluet.silu(x, out=x)
except ValueError as error:
    print(x.min(), error)
"""
    assert run_python("-c", code, **{name: "2x"}).stdout.startswith(f"1.0 {name} is '2x'")


@pytest.mark.parametrize("target", ["avx2", "portable"])
def test_kernels_pass_on_lower_targets(target):
    if siluet.get_target() in (target, "neon", "portable"):
        pytest.skip(f"{target} is not below this machine's target")
    names = ["published_values", "gated", "norm", "random", "quantized"]
    files = [ROOT / f"tests/python/test_{name}.py" for name in names]
    result = run_python("-m", "pytest", *files, SILUET_TARGET=target)
    assert result.returncode == 0, result.stdout


def test_a_call_finishes_where_no_thread_can_start():
    code = """
import resource, numpy, siluet
x = numpy.zeros(10_000_000)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 20), -1))
siluet.sigmoid(x, out=x)
print(x.min(), x.max(), siluet.get_num_threads())
"""
    assert run_python("-c", code, SILUET_NUM_THREADS="64").stdout == "0.5 0.5 32\n"
