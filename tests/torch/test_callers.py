"""Odd views, modes, threads and import orders."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as some

import siluet
import siluet.torch as st
from support import resident_growth, run_python

OPERATIONS = {
    "silu": st.silu,
    "gelu": st.gelu,
    "swiglu": lambda x: st.swiglu(x, x),
    "batch_norm": lambda x: st.batch_norm_act(x, None, None, training=True),
    "layer_norm": lambda x: st.layer_norm_act(x, x.shape[-1:]),
}


def both_ways(operation, x, grad):
    x = x.detach().requires_grad_()
    y = operation(x)
    return operation(x.detach()), y.detach(), *torch.autograd.grad(y, x, grad)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    name=some.sampled_from(list(OPERATIONS)),
    dtype=some.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16]),
    shape=some.tuples(*[some.sampled_from([2, 3, 17, 40])] * 3),
    strides=some.tuples(*[some.sampled_from([0, 1, 2, 40, 1600, 1601])] * 6),
    offset=some.integers(0, 9),
    threads=some.integers(1, 3),
)
def test_any_views_give_the_results_of_copies(name, dtype, shape, strides, offset, threads):
    base = torch.randn(200_000, generator=torch.Generator().manual_seed(0)).to(dtype)
    before = base.clone()
    x, grad = base.as_strided(shape, strides[:3], offset), base.as_strided(shape, strides[3:], 1)
    expected = both_ways(OPERATIONS[name], x.contiguous(), grad.contiguous())
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        actual = both_ways(OPERATIONS[name], x, grad)
    finally:
        torch.set_num_threads(usual)
    assert torch.equal(base, before)
    if name == "batch_norm":  # its sums follow the memory format
        torch.testing.assert_close(actual, expected, rtol=2**-7, atol=1e-3)
    else:
        assert all(map(torch.equal, actual, expected))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.complex(x, x).conj().imag,
        lambda x: torch._neg_view(x),
        lambda x: x[0],
        lambda x: x[:0],
        lambda x: x.to("meta"),
        lambda x: torch.nn.Parameter(x, requires_grad=False),
    ],
)
def test_tensors_whose_memory_is_not_their_value(make):
    x = make(torch.randn(8))
    torch.testing.assert_close(st.silu(x), F.silu(x))


def test_a_caller_that_flushes_to_zero_gets_subnormals_and_keeps_its_mode():
    x = torch.tensor([1e-40, -100.0]).repeat(100_000)
    expected = siluet.silu(x.numpy()).view(np.int32)
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush")
    try:
        results = st.silu(x).numpy(), siluet.silu(x.numpy())
        flushed = x[:1] * 1
    finally:
        torch.set_flush_denormal(False)
    assert flushed == 0
    assert all((result.view(np.int32) == expected).all() and result.all() for result in results)


def test_many_callers_at_once():
    inputs = torch.randn(16, 8, 32, 400)

    def run(x):
        return torch.stack([y for f in OPERATIONS.values() for y in both_ways(f, x, x)])

    with ThreadPoolExecutor(8) as pool:
        assert all(map(torch.equal, pool.map(run, inputs), map(run, inputs)))


def test_memory_stays_flat():
    x = torch.randn(2, 3, 8)
    assert (
        resident_growth(lambda: [both_ways(f, x, x) for f in OPERATIONS.values()], 2000) < 1 << 19
    )


@pytest.mark.parametrize("first", ["siluet", "torch"])
def test_either_import_order_leaves_one_openmp_and_one_pool(first):
    code = f"""
import {first}, os, re, torch, siluet.torch
x = torch.ones(1 << 22).exp()
threads = len(os.listdir("/proc/self/task"))
siluet.torch.gelu(x)
runtimes = set(re.findall(r"\\S*/lib[gi]?omp\\S*", open("/proc/self/maps").read()))
print(len(os.listdir("/proc/self/task")) - threads, len(runtimes))
"""
    assert run_python("-c", code).stdout == "0 1\n"


@pytest.mark.huge
def test_more_than_two_to_the_31_elements():
    gate = torch.zeros(65537, 32768, dtype=torch.bfloat16)
    gate[-1, -1] = 1.5
    assert st.swiglu(gate, gate)[-1, -2:].tolist() == [0, 1.8359375]
    assert st.silu(gate, inplace=True)[-1, -2:].tolist() == [0, 1.2265625]
