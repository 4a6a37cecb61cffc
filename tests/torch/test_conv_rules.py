"""The convolution block's rules, through both doors, beside the unchanged model in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import siluet.torch as st
from checks import DOORS, assert_near, compiled, joined, kernels_in, saved_bytes
from siluet.torch import _conv_ops

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}
through_both_doors = pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
in_both_layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def unit(inputs, outputs, size=1, act=nn.SiLU, **options):
    convolution = nn.Conv2d(
        inputs, outputs, size, **{"padding": size // 2, "bias": False} | options
    )
    norm = nn.BatchNorm2d(outputs)
    for array in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(array, 0.5, 0.5)
    return nn.Sequential(convolution, norm, act())


class Excitation(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.squeeze, self.excite = nn.Conv2d(channels, 5, 1), nn.Conv2d(5, channels, 1)

    def forward(self, x):
        return x * self.excite(F.silu(self.squeeze(x.mean((2, 3), keepdim=True)))).sigmoid()


class Residual(nn.Module):
    """Its stochastic depth is a fixed draw."""

    def __init__(self, *layers):
        super().__init__()
        self.branch = nn.Sequential(*layers)
        self.register_buffer("kept", torch.tensor([1.5, 0, 1.5]).view(3, 1, 1, 1))

    def forward(self, x):
        return self.branch(x) * self.kept.to(x.dtype) + x if self.training else self.branch(x) + x


class Bottleneck(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.dense = unit(12, 8, act=nn.ReLU), unit(8, 8, 3, nn.ReLU)
        self.stem, self.last = unit(12, 12), unit(8, 12, act=nn.Identity)

    def forward(self, x):
        x = self.stem(x)
        out = self.last(self.dense(self.first(x)))
        out += x
        return F.relu(out, inplace=True)


class CrossStage(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.inner, self.last = unit(12, 16), unit(8, 8, 3, groups=8), unit(24, 10)

    def forward(self, x):
        kept, worked = self.first(x).chunk(2, 1)
        return self.last(torch.cat([kept, worked, self.inner(worked)], 1))


def inverted(**options):
    depthwise = unit(40, 40, 5, groups=40, **options)
    return Residual(unit(12, 40), depthwise, Excitation(40), unit(40, 12, act=nn.Identity))


MODELS = {
    "inverted residual": inverted,
    "dilated, which PyTorch convolves": lambda: inverted(dilation=2, padding=4),
    "strided, with a bias": lambda: nn.Sequential(
        unit(12, 12, 3, nn.Hardswish, groups=12, stride=2), nn.Conv2d(12, 12, 7, groups=12)
    ),
    "dense, with stochastic depth": lambda: nn.Sequential(
        unit(12, 12, 3, groups=12), Residual(unit(12, 12, 3))
    ),
    "bottleneck": Bottleneck,
    "cross stage": CrossStage,
    "ConvBlock": lambda: nn.Sequential(st.ConvBlock(12, 20), st.ConvBlock(20, 20, 3, groups=20)),
}


def images(layout=torch.channels_last, batch=3, size=(21, 18)):
    return torch.randn(batch, 12, *size).contiguous(memory_format=layout)


def results(model, x, call=None):
    x = x.detach().requires_grad_()
    out = (call or model)(x)
    grad = torch.arange(out.numel(), device=out.device).view(out.shape).double().cos().to(out.dtype)
    of_x, *others = torch.autograd.grad(out, [x, *model.parameters()], grad)
    return [out, of_x, joined(others), joined([buffer.to(x.dtype) for buffer in model.buffers()])]


def exact_results(model, x):
    return [result.float() for result in results(copy.deepcopy(model).double(), x.double())]


@through_both_doors
@in_both_layouts
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_a_block_computes_the_same_with_the_same_strides(door, layout, training, name):
    plain, x = MODELS[name]().train(training).to(memory_format=layout), images(layout)
    fused, exact = door(copy.deepcopy(plain)), exact_results(plain, x)
    ours, theirs = results(fused, x), results(plain, x)
    assert_near(ours, exact, 2e-5)
    assert [v.stride() for v in ours[:2]] == [v.stride() for v in theirs[:2]]
    if layout is torch.channels_last:
        assert "_ConvolveBackward" in kernels_in(ours[0])
    with torch.no_grad():
        assert_near([fused(x), fused(x)], [plain(x), plain(x)], 2e-5)
        assert_near([joined(fused.buffers())], [joined(plain.buffers())], 2e-5)


@through_both_doors
@pytest.mark.parametrize("name", ["inverted residual", "dilated, which PyTorch convolves"])
def test_excitation_and_stochastic_depth_join_the_norms(device, door, name):
    plain, x = MODELS[name]().to(device, memory_format=torch.channels_last), images().to(device)
    fused, exact = door(copy.deepcopy(plain)), exact_results(plain, x)
    out = (ours := results(fused, x))[0]
    assert_near(ours, exact, 2e-5)
    assert out.grad_fn.name() == "_ConvolveBackward"
    if device == "cpu":
        wide = x.nbytes // 12 * 40
        saved = saved_bytes(fused, x, parameters=fused.parameters())[1]
        # The input and each convolution's result, and the input of one that is left to PyTorch.
        assert saved < 2.1 * x.nbytes + (3 if "dilated" in name else 2) * wide


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["inverted residual", "cross stage"])
def test_sixteen_bits_are_no_further_from_float64(dtype, autocast, name):
    plain, x = MODELS[name]().to(dtype).float(), images().to(dtype).float()
    exact = exact_results(plain, x)
    plain, x = (plain, x) if autocast else (plain.to(dtype), x.to(dtype))
    ours, theirs = (
        results(model, x, torch.autocast("cpu", dtype, enabled=autocast)(model))
        for model in (st.patch(copy.deepcopy(plain)), plain)
    )
    assert "_ConvolveBackward" in kernels_in(ours[0])
    for a, b, expected in zip(ours[:3], theirs, exact, strict=False):
        assert a.dtype == b.dtype
        assert (a - expected).norm() <= 1.25 * (b - expected).norm()


def penalty(model, x):
    return torch.autograd.grad(model(x).sin().sum(), x, create_graph=True)[0] + model(x)


def twice(model, x):
    out = model(x)
    return out + torch.autograd.grad(out.sin().sum(), x, retain_graph=True)[0]


@pytest.mark.parametrize(
    "call", [penalty, twice, lambda model, x: checkpoint(model, x, use_reentrant=True)]
)
def test_second_derivatives_second_passes_and_checkpoints(call):
    plain, x, gradients = inverted(), images().requires_grad_(), []
    for model in (st.patch(copy.deepcopy(plain)), plain):
        call(model, x).square().sum().backward()
        gradients.append([joined(p.grad for p in model.parameters())])
    assert_near(*gradients)


@pytest.mark.parametrize("frozen", ["branch.0", "branch.1.0", "branch.1.1", "branch.2", "branch"])
def test_frozen_parts_take_no_gradient(frozen):
    plain, x, gradients = nn.Sequential(inverted(), unit(12, 4)), images(), []
    plain[0].get_submodule(frozen).requires_grad_(False)
    for model in (st.patch(copy.deepcopy(plain)), plain):
        model(x).sin().sum().backward()
        gradients.append([joined(p.grad for p in model.parameters() if p.grad is not None)])
    assert_near(*gradients)


def test_a_mode_that_counts_convolutions_sees_them():
    counts = []
    for model in (st.patch(inverted()), inverted()):
        with FlopCounterMode(display=False) as counter:
            model(images())
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


class Branches(nn.Module):
    """Uses its images in ways that depend on their strides."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(*(unit(12, 12, 3) for _ in range(8)))
        self.left, self.right = unit(12, 12, 3), unit(12, 12)

    def forward(self, x):
        features = self.trunk(x)
        left = self.left(features)
        left.view(-1)[::7] = 0
        return features, left, self.right(features).view(len(x), -1), features.stride()


def test_the_back_end_changes_the_layout_where_nothing_can_tell():
    plain, x = Branches(), images(torch.contiguous_format)
    fused = compiled(copy.deepcopy(plain))
    (*ours, our_strides), (*theirs, their_strides) = fused(x), plain(x)
    assert "_RelayBackward" in kernels_in(ours[0])
    assert_near(ours, theirs)
    assert [our_strides, *(v.stride() for v in ours)] == [
        their_strides,
        *(v.stride() for v in theirs),
    ]
    found = [
        torch.autograd.grad(joined(outs).sin().sum(), [outs[0], *model.parameters()])
        for model, outs in ((fused, ours), (plain, theirs))
    ]
    assert_near(*found, 1e-3)
    assert [v.stride() for v in found[0]] == [v.stride() for v in found[1]]


def test_a_view_that_changes_through_its_base_is_copied_again():
    class Twice(Branches):
        def forward(self, x):
            base = 2 * x
            first = self.trunk(view := base[:2])
            base.add_(1)
            return first + self.trunk(view)

    plain, x = Twice().eval(), images(torch.contiguous_format)
    with torch.no_grad():
        assert_near([compiled(plain)(x)], [plain(x)], 1e-5)


@through_both_doors
def test_batches_of_gradients_pass_a_change_of_layout(door):
    plain, x = inverted(), images(torch.contiguous_format).requires_grad_()
    grads = torch.randn(2, *x.shape)
    models = door(copy.deepcopy(plain)), plain
    assert_near(*(torch.autograd.grad(m(x), x, grads, is_grads_batched=True) for m in models))


def test_a_weights_gradient_has_its_very_strides():
    """DistributedDataParallel warns of any other, even on an axis of size 1."""
    model = st.patch(inverted().to(memory_format=torch.channels_last))
    weights = [model.branch[i][0].weight for i in (0, 1)]
    gradients = torch.autograd.grad(model(images()).sum(), weights)
    assert [g.stride() for g in gradients] == [w.stride() for w in weights]


@pytest.fixture
def python_calls(monkeypatch):
    """Those of the kernel that Python makes one by one."""
    calls, forward = [], _conv_ops.forward
    monkeypatch.setattr(_conv_ops, "forward", lambda *call: calls.append(0) or forward(*call))
    return calls


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_replay_follows_weights_images_and_shapes(name, python_calls):
    plain = MODELS[name]().eval().to(memory_format=torch.channels_last)
    fused, x = compiled(plain), images()
    first, _, counted = fused(x), fused(x), len(python_calls)
    assert torch.equal(fused(x), first)
    assert len(python_calls) == counted or "dilated" in name

    for array in plain.state_dict(keep_vars=True).values():
        array.data.mul_(2)  # This leaves no sign that it has changed.
        array.data = array.data.clone()
    for other in (x, images(), images(size=(30, 17)), images(size=(30, 17)), x):
        assert_near([fused(other)], [plain(other)], 2e-5)
    assert not torch.equal(fused(x), first)


@torch.no_grad()
def test_a_replay_goes_round_blocks_that_are_left_to_pytorch(python_calls):
    plain = nn.Sequential(inverted(), unit(12, 12, 3, groups=2), inverted()).eval()
    fused, x = compiled(plain), images()
    for _ in range(3):
        python_calls.clear()
        assert_near([fused(x)], [plain(x)], 2e-5)
    assert not python_calls
