"""The report says what really runs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import siluet.torch as st
from blocks import Conv, images, network
from checks import DOORS


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.drop = Conv(8), nn.Dropout(0.0)

    def forward(self, x):
        x = self.drop(self.block(x))
        return F.silu(x) if x.dim() == 4 else x


def test_a_run_counts_the_elements_of_functions_too():
    found = st.report(st.patch(Branching()), images())
    assert found.share == 2 / 3
    assert found.fused == {"block.act": "BatchNorm + silu"}
    assert found.left == {"": "silu: `Branching.forward` branches on a tensor's shape or values"}
    assert "Fused: 66.7%" in str(found)
    assert st.report(torch.compile(Branching(), backend="siluet"), images()).share == 1
    assert st.report(Branching(), images()).share == 0


def test_without_inputs_it_reads_the_code_and_says_so():
    found = st.report(st.patch(Branching()))
    assert (found.share, found.fused) == (None, {"block.act": "convolution block"})
    assert "any function that it calls is left" in found.left[""]
    assert "Give example inputs" in str(found)
    assert not st.report(network()).fused


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_each_thing_left_has_its_reason(door):
    model = door(
        nn.Sequential(Conv(8), nn.Tanh(), nn.CELU(), nn.LayerNorm(16), nn.AvgPool2d(4), nn.Mish())
    )
    found = st.report(model, images())
    assert found.fused == {"0.act": "BatchNorm + silu"}
    assert "; ".join(found.left.values()).split("; ") == [
        "tanh: in training, PyTorch keeps less for backward",
        "celu: siluet has no kernel for it",
        "LayerNorm: without an activation, it would be no faster",
        "mish: under 4,096 elements, it would be no faster",
    ]


def test_a_norm_that_is_written_out_counts():
    class Written(nn.Module):
        def forward(self, x):
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    assert st.report(Written(), images()).elements["left"].total() == images().numel()


def test_another_compilers_work_is_not_counted_as_fused():
    def folding(_graph, _inputs):
        return lambda *_: (torch.zeros(4, 8, 16, 16),)

    found = st.report(torch.compile(st.patch(Conv(8)), backend=folding), images())
    assert (found.share, found.left) == (0, {"": "compiled by another back end"})


def test_a_model_is_run_once_and_its_buffers_are_put_back():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.lazy = nn.LazyBatchNorm2d()
            self.register_buffer("total", torch.zeros(1).expand(3))

        def forward(self, x, calls):
            calls.append(1)
            self.total = self.total + 1
            return self.lazy(x)

    model, calls = st.patch(Counting()), []
    st.report(model, images(), calls)
    assert (calls, model.total.tolist()) == ([1], [0, 0, 0])
    assert "only a run can tell" in str(st.report(torch.compile(Conv(8), backend="siluet")))


def test_a_run_leaves_the_statistics_and_the_generator_alone():
    model, x = st.patch(nn.Sequential(Conv(8), nn.Dropout())), images()
    before = [torch.get_rng_state(), *map(torch.clone, model.buffers())]
    st.report(model, x)
    assert all(map(torch.equal, [torch.get_rng_state(), *model.buffers()], before))
