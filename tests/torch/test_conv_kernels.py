"""The convolution block's calls, beside PyTorch's operators in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as some

from siluet.torch._conv import run
from siluet.torch._conv_ops import Call, ConvKind, Gives, Stage, Window
from siluet.torch._expressions import Activation

FUNCTIONS = {"identity": lambda v: v, "silu": F.silu, "sigmoid": torch.sigmoid, "mish": F.mish}
EPS = 1e-3


def images(*shape, dtype=torch.float32, spare_channels=0):
    """Channels-last, and perhaps a slice of wider images."""
    batch, channels, height, width = shape
    wide = torch.randn(batch, height, width, channels + spare_channels).to(dtype)
    return wide.permute(0, 3, 1, 2)[:, spare_channels:]


@some.composite
def stages(draw, shape, dtype):
    def maybe(array):
        return array if draw(some.booleans()) else None

    batch, channels = shape[:2]
    statistics = maybe((torch.randn(channels), torch.rand(channels) + 0.5)) or (None, None)
    return Stage(
        Activation(draw(some.sampled_from(list(FUNCTIONS)))),
        EPS,
        draw(some.booleans()),
        *statistics,
        maybe(torch.randn(channels)),
        maybe(torch.randn(channels)),
        maybe(torch.randn(batch, channels, 1, 1)),
        maybe(images(*shape, dtype=dtype, spare_channels=draw(some.sampled_from([0, 3])))),
    )


@some.composite
def calls(draw, kind, dtype):
    torch.manual_seed(draw(some.integers(0, 99)))
    batch, height, width = (draw(some.integers(1, most)) for most in (5, 30, 30))
    widths = draw(some.lists(some.sampled_from([1, 3, 8, 16, 24, 70, 176]), min_size=1, max_size=3))
    spare = draw(some.sampled_from([0, 5]))
    parts = [images(batch, n, height, width, dtype=dtype, spare_channels=spare) for n in widths]
    channels = sum(widths)
    before = draw(stages((batch, channels, height, width), dtype))
    if kind is ConvKind.NONE:
        return Call(parts[:1], draw(stages(parts[0].shape, dtype)))
    if kind is ConvKind.POINTWISE:
        outputs = draw(some.sampled_from([2, 16, 40, 130]))
        window, kernel = Window(kind), torch.randn(outputs, channels, 1, 1) / channels**0.5
    else:
        size = draw(some.integers(2, 7))
        padding = [
            draw(some.integers(max(size - n + 1, 0) // 2, size + 1)) for n in (height, width)
        ]
        window = Window(kind, size, draw(some.integers(1, 2)), *padding)
        kernel = torch.randn(channels, 1, size, size) / size
    bias = torch.randn(len(kernel)) if draw(some.booleans()) else None
    gives = draw(some.sampled_from([Gives.IMAGES, Gives.IMAGES_AND_STATISTICS]))
    return Call(parts, before, window, kernel, bias, gives)


def staged(x, stage):
    mean, variance, weight, bias, gate, residual = stage.tensors
    if mean is not None:
        x = (x - mean.view(-1, 1, 1)) / (variance.view(-1, 1, 1) + EPS).sqrt()
    x = x * (1 if weight is None else weight.view(-1, 1, 1))
    x = x + (0 if bias is None else bias.view(-1, 1, 1))
    first, last = (residual, None) if stage.residual_first else (None, residual)
    x = FUNCTIONS[stage.activation.name](x if first is None else x + first)
    x = x * (1 if gate is None else gate)
    return x if last is None else x + last


def reference(call):
    out = staged(torch.cat(list(call.parts), 1), call.before)
    if call.kernel is not None:
        groups = out.size(1) // call.kernel.size(1)
        out = F.conv2d(out, call.kernel, call.bias, call.window.stride, call.window[3:], 1, groups)
    variance, mean = torch.var_mean(out, (0, 2, 3), correction=0)
    return [out] if call.gives is Gives.IMAGES else [out, mean, variance]


def as_leaves(holder, **conversion):
    tensors = [x if x is None else x.detach().to(**conversion) for x in holder.tensors]
    return holder.holding([x if x is None else x.requires_grad_() for x in tensors])


def assert_close(actual, exact, dtype):
    tolerance = 2e-5 if dtype is torch.float32 else 2e-2
    for ours, theirs in zip(actual, exact, strict=True):
        scale = max(float(theirs.detach().abs().max()), 1)
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ConvKind)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(data=some.data())
def test_results_and_gradients(kind, dtype, data):
    call = as_leaves(data.draw(calls(kind, dtype)))
    exact = as_leaves(call, dtype=torch.float64)
    results, expected = run(call), reference(exact)
    assert_close(results, expected, dtype)

    grads = [images(*results[0].shape, dtype=dtype, spare_channels=2)]
    grads += [torch.randn_like(statistic) for statistic in results[1:]]
    ours = torch.autograd.grad(results, [x for x in call.tensors if x is not None], grads)
    inputs = [x for x in exact.tensors if x is not None]
    assert_close(ours, torch.autograd.grad(expected, inputs, [g.double() for g in grads]), dtype)


@pytest.mark.parametrize("kind", [ConvKind.DEPTHWISE, ConvKind.POINTWISE])
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(data=some.data())
def test_a_stage_after_the_convolution(kind, data):
    call = data.draw(calls(kind, torch.float32))._replace(gives=Gives.IMAGES)
    convolved = reference(as_leaves(call, dtype=torch.float64))[0]
    after = data.draw(stages(convolved.shape, torch.float32))
    expected = staged(convolved, as_leaves(after, dtype=torch.float64))
    assert_close(run(call, after), [expected], torch.float32)
