"""What backward computes again, and does not keep."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import siluet.torch as st
from blocks import Conv, Mlp, images
from checks import DOORS, assert_near, kernels_in, saved_bytes, step, twins


def convolutions():
    return nn.Sequential(Conv(8, 3), Conv(8, 3), nn.Conv2d(8, 6, 3, 2, 1, groups=2))


@pytest.mark.parametrize("autocast", [False, True])
def test_recomputing_keeps_less_and_changes_no_bit(device, autocast):
    keeping, x = st.patch(convolutions().to(device)), images(device)
    recomputing = st.patch(copy.deepcopy(keeping), recompute=True)
    results, sizes = [], []
    for model in (recomputing, keeping):
        call = torch.autocast(device, torch.bfloat16, enabled=autocast)(model)
        results.append(step(model, x, call))
        sizes.append(saved_bytes(call, x, parameters=model.parameters())[1])
    assert_near(*results, 0 if device == "cpu" else 1e-2)
    assert sizes[1] - sizes[0] == 2 * x.nbytes // (2 if autocast else 1)


def test_recomputing_follows_changes_in_place_checkpoints_and_double_backward():
    plain, x = convolutions(), images().requires_grad_()
    patched = st.patch(copy.deepcopy(plain), recompute=True)
    for call in (
        lambda m: m[1:](m[0](x).mul_(2)),
        lambda m: checkpoint(m, x, use_reentrant=False),
        lambda m: torch.autograd.grad(m(x).square().sum(), x, create_graph=True)[0],
    ):
        assert_near(*(step(m, x, lambda _, m=m, call=call: call(m)) for m in (patched, plain)))


def nested_checkpoints(model, x):
    def outer(x):
        return checkpoint(model[1:], model[0](x), use_reentrant=False)

    return checkpoint(outer, x, use_reentrant=False)


def saved_on_cpu(model, x):
    with torch.autograd.graph.save_on_cpu(pin_memory=False):
        return checkpoint(model[1:], model[0](x), use_reentrant=False)


def saved_in_another_layout(model, x):
    def transposed(tensor):
        return tensor.detach().mT.contiguous().mT if tensor.dim() > 1 else tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(transposed, lambda tensor: tensor):
        return model(x)


def selective_checkpoint(model, x):
    kept = [torch.ops.aten.addmm.default, torch.ops.aten.convolution.default]
    context = partial(create_selective_checkpoint_contexts, kept)
    return checkpoint(model, x, use_reentrant=False, context_fn=context)


@pytest.mark.parametrize(
    "call", [nested_checkpoints, selective_checkpoint, saved_on_cpu, saved_in_another_layout]
)
def test_recomputing_under_other_hooks_on_saved_tensors(call):
    plain, x = nn.Sequential(*convolutions()[:2], nn.RMSNorm(16), Mlp(16)), images()
    patched = st.patch(copy.deepcopy(plain), recompute=True)
    assert_near(
        step(patched, x, lambda x: call(patched, x)), step(plain, x, lambda x: call(plain, x))
    )


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_products_keep_neither_a_norm_nor_a_gated_unit(door):
    plain, x = nn.Sequential(nn.RMSNorm(16), Mlp(16)), images().requires_grad_()
    fused = door(copy.deepcopy(plain))
    rows = x.numel() // 16
    saved = saved_bytes(fused, x, parameters=fused.parameters())[1]
    assert saved == x.nbytes + 4 * rows * (2 + 40 + 40)  # x, its statistics, gate and up
    out = fused(x).square().sum()
    twice = [torch.autograd.grad(out, list(fused.parameters()), retain_graph=True) for _ in "12"]
    assert_near(*twice, 0)
    assert_near(step(fused, x), step(plain, x))


def test_a_second_head_needs_nothing_that_the_first_backward_pass_frees():
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.first, self.second = nn.RMSNorm(16), nn.Linear(16, 3), nn.Linear(16, 3)

        def forward(self, x):
            return self.first(normalized := self.norm(x)), self.second(normalized)

    x, gradients = images(), []
    for model in twins(Heads()):
        first, second = model(x)
        first.sum().backward()
        gradients.append(torch.autograd.grad(second.sin().sum(), model.second.weight))
    assert_near(*gradients)


def test_a_weight_that_changes_before_backward_is_noticed():
    model = st.patch(Mlp(16))
    out = model(images())
    with torch.no_grad():
        model.down_proj.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


class PackedMlp(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.both, self.down = nn.Linear(size, 80, bias=False), nn.Linear(40, size)
        self.both.requires_grad_(False)

    def forward(self, x):
        up, gate = self.both(x).chunk(2, dim=-1)
        return self.down(up * nn.functional.gelu(gate))


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
@pytest.mark.parametrize("make", [Mlp, PackedMlp])
def test_an_mlp_in_pieces_keeps_only_its_input(door, make):
    plain, x = make(16).double(), torch.randn(3, 450, 16, dtype=torch.float64, requires_grad=True)
    fused = door(copy.deepcopy(plain), recompute=True)
    out, saved = saved_bytes(fused, x, parameters=fused.parameters())
    assert (kernels_in(out), saved) == (["_FeedForwardBackward"], x.nbytes)

    def gradients(model, create_graph):
        inputs = [x, *(p for p in model.parameters() if p.requires_grad)]
        found = torch.autograd.grad(model(x).square().sum(), inputs, create_graph=create_graph)
        return torch.autograd.grad(found[0].square().sum(), inputs) if create_graph else found

    for create_graph in (False, True):
        assert_near(gradients(fused, create_graph), gradients(plain, create_graph), 1e-12)


def test_an_mlp_in_pieces_under_autocast_is_no_further_from_float64():
    plain, x = Mlp(16), torch.randn(5000, 16)
    exact = step(copy.deepcopy(plain).double(), x.double())
    ours, theirs = (
        step(model, x, torch.autocast("cpu", torch.bfloat16)(model))
        for model in (st.patch(copy.deepcopy(plain), recompute=True), plain)
    )
    for a, b, expected in zip(ours[:2], theirs, exact, strict=False):
        assert a.dtype == b.dtype
        assert (a - expected).norm() <= 1.25 * (b - expected).norm()
