"""siluet.torch's functions beside PyTorch's own in float64, on each device."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import siluet
import siluet.torch as st
from checks import DTYPES, assert_matches_float64, assert_rounded, leaves, value_and_gradients
from siluet._catalog import FUNCTIONS

NAMES = list(FUNCTIONS)
GPT_OSS = {"beta": 1.702, "limit": 7.0, "up_offset": 1.0}


def pytorchs(name):
    return {"swish": F.silu, "identity": torch.clone}.get(name) or getattr(F, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_activations(device, name, dtype):
    x, grad = (3 * torch.randn(2, 50_003, device=device)).to(dtype)  # grad is unaligned
    assert_matches_float64(getattr(st, name), pytorchs(name), [x], grad)


@pytest.mark.parametrize("name", NAMES)
def test_first_and_second_derivatives(name):
    x = (3 * torch.randn(3, 5, dtype=torch.float64)).requires_grad_()
    assert gradcheck(getattr(st, name), x, check_batched_grad=True, check_forward_ad=True)
    if name != "hardsigmoid":  # PyTorch's own has no second derivative
        assert gradgradcheck(getattr(st, name), x)


def test_second_derivatives_that_peers_got_wrong():
    for function, at, second in (
        (lambda x: 3 * st.elu(x), -2.0, 0.40600585),
        (st.hardswish, 1.0, 1 / 3),
    ):
        x = torch.tensor(at, requires_grad=True)
        (slope,) = torch.autograd.grad(function(x), x, create_graph=True)
        assert torch.autograd.grad(slope, x)[0].item() == pytest.approx(second)


def test_fast_gelu(device):
    x, grad = 3 * torch.randn(2, 50_003, device=device)
    grad = grad.sign()
    ours = value_and_gradients(st.GELU("fast"), leaves(x), grad)
    exact = value_and_gradients(F.gelu, leaves(x, dtype=torch.float64), grad)
    assert ours[0].grad_fn.name().startswith("_")
    for actual, expected, bound in zip(ours, exact, (2**-20, 2**-18), strict=True):
        torch.testing.assert_close(actual.double(), expected, rtol=0, atol=bound)
    assert torch.equal(torch.func.vmap(st.GELU("fast"))(x), F.gelu(x))


@pytest.mark.parametrize("name", ["relu", "relu6", "hardsigmoid", "hardswish"])
def test_an_infinite_gradient_stops_at_a_flat_part(device, name):
    x = torch.tensor([-4.0, 4.0], device=device)
    ours, theirs = (
        value_and_gradients(lambda x, f=f: f(x).sqrt(), leaves(x), torch.ones(2))
        for f in (getattr(st, name), pytorchs(name))
    )
    assert ours[1][0] == 0
    torch.testing.assert_close(ours, theirs)


def test_in_place_keeps_the_input_for_backward(device):
    x = torch.tensor([-4.0, 2.0], device=device, requires_grad=True)
    y = x.clone()
    assert st.leaky_relu(y, -0.5, inplace=True) is y
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([2, 2], [-0.5, 1])


def test_in_place_is_noticed_by_autograd():
    x, weight = torch.ones(2), torch.ones(2, requires_grad=True)
    product = (x * weight).sum()
    st.silu(x, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize(
    "block",
    [
        lambda x, w, b: st.batch_norm_act(x, None, None, w, b, True),
        lambda x, w, b: st.batch_norm_act(x, b.detach(), w.detach() ** 2, w, b),
        lambda x, w, b: st.group_norm_act(x, 2, w, b),
        lambda x, w, b: st.layer_norm_act(x, [8], w, b),
        lambda x, w, b: st.swiglu(w, b) * st.silu(x),
    ],
)
def test_saved_tensors_may_come_back_with_other_strides(block):
    inputs, grad = [torch.randn(4, 8, 6, 8), *torch.randn(2, 8)], torch.randn(4, 8, 6, 8)
    expected = value_and_gradients(block, leaves(*inputs), grad)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: torch.stack([saved.detach()] * 2, -1)[..., 0], lambda saved: saved
    ):
        torch.testing.assert_close(value_and_gradients(block, leaves(*inputs), grad), expected)


def _dropout(x):
    torch.manual_seed(1)
    return st.alpha_dropout(x, 0.3, True, activation="selu")


BLOCKS = {
    "silu": st.silu,
    "swiglu": lambda x: st.swiglu(x, x),
    "batch_norm": lambda x: st.batch_norm_act(x, None, None, training=True),
    "group_norm": lambda x: st.group_norm_act(x, 2),
    "dropout": _dropout,
}


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", BLOCKS)
def test_memory_format_is_kept_and_the_gradients_does_not_matter(device, name, memory_format):
    x = torch.randn(2, 4, 3, 3, device=device).contiguous(memory_format=memory_format)
    grad = torch.randn_like(x)
    permuted = grad.transpose(2, 3).contiguous().transpose(2, 3)
    for other in (permuted, grad.contiguous(), grad[:1, :1].expand_as(x)):
        out, actual = value_and_gradients(BLOCKS[name], leaves(x), other)
        _, expected = value_and_gradients(BLOCKS[name], leaves(x), torch.empty_like(x).copy_(other))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        assert out.stride() == x.stride() or (name, device) == ("group_norm", "cuda")


@pytest.mark.parametrize("name", BLOCKS)
def test_empty_and_strided_input(device, name):
    assert BLOCKS[name](torch.ones(0, 4, device=device)).shape == (0, 4)
    x = torch.randn(3, 4, 10, device=device)[..., ::2]
    torch.testing.assert_close(BLOCKS[name](x), BLOCKS[name](x.contiguous()), rtol=0, atol=0)


@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_have_first_and_second_derivatives(name):
    x = torch.randn(3, 4, 2, dtype=torch.float64, requires_grad=True)
    assert gradcheck(BLOCKS[name], x)
    assert gradgradcheck(BLOCKS[name], x)


@pytest.mark.parametrize("split", [lambda x: x.chunk(2, -1), lambda x: (x[..., ::2], x[..., 1::2])])
@pytest.mark.parametrize("width", [12, 3420, 4096])
@pytest.mark.parametrize("dtype", DTYPES)
def test_gated_units(device, dtype, width, split):
    def clamped(gate, up):
        gate, up = gate.where(gate <= 7, 7), up.where(up <= 7, 7).where(up >= -7, -7)
        return gate * torch.sigmoid(1.702 * gate) * (up + 1)

    inputs = split((4 * torch.randn(2, 3, 2 * width, device=device)).to(dtype))
    grad = torch.randn_like(inputs[0])
    assert_matches_float64(st.swiglu, lambda g, u: F.silu(g) * u, inputs, grad)
    assert_matches_float64(st.geglu, lambda g, u: F.gelu(g) * u, inputs, grad)
    assert_matches_float64(partial(st.swiglu, **GPT_OSS), clamped, inputs, grad)


def test_swiglu_backward_twice_and_one_rounding(device):
    gate, up = leaves(torch.tensor(1.0), torch.tensor(2.0), device=device)
    out = st.swiglu(gate, up)
    for _ in range(2):
        gradients = torch.autograd.grad(out, (gate, up), retain_graph=True)
        assert [g.item() for g in gradients] == pytest.approx([1.8553410, 0.7310586])
    assert st.swiglu(*torch.tensor([1.5, 3], dtype=torch.bfloat16, device=device)) == 3.671875


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    "shape", [(33, 5), (6, 1100, 3), (9, 24, 7, 7), (4, 16, 40, 40), (2, 3, 67, 71)]
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_batch_norm(device, dtype, shape, last, training):
    x, grad = (torch.randn(2, *shape, device=device) + 1).to(dtype)
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if last else x
    weight, bias, *ours = torch.rand(4, shape[1], device=device) + 0.5
    theirs = [array.cpu().double() for array in ours]
    assert_matches_float64(
        lambda x, w, b: st.batch_norm_act(x, *ours, w, b, training, 0.03, 1e-3),
        lambda x, w, b: F.silu(F.batch_norm(x, *theirs, w, b, training, 0.03, 1e-3)),
        [x, weight, bias],
        grad,
        units=64,
    )
    assert_rounded(torch.stack(ours), torch.stack(theirs))


def test_variance_survives_a_large_mean(device):
    x = torch.tensor([65535.0, 65537.0], device=device).repeat(50_000)
    for shape in ((-1, 1), (2, 1, -1)):
        y = st.batch_norm_act(x.view(shape), None, None, training=True).flatten()
        assert y[:2].tolist() == pytest.approx([-0.2689411, 0.7310539], rel=1e-6)


def test_sixteen_bit_running_statistics_are_updated(device):
    x = torch.randn(50, 3, device=device).bfloat16()
    running = torch.ones(2, 3, device=device).bfloat16()
    st.batch_norm_act(x, *running, training=True, momentum=0.5)
    assert_rounded(running, 0.5 + 0.5 * torch.stack(torch.var_mean(x.double(), 0)[::-1]))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shape", [(5, 6, 7, 6), (3, 96, 8, 8), (2, 6, 150, 160)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_group_norm(device, dtype, shape, last):
    x, grad = torch.randn(2, *shape, device=device).to(dtype)
    x = x.contiguous(memory_format=torch.channels_last) if last else x
    assert_matches_float64(
        lambda x, w, b: st.group_norm_act(x, 3, w, b, activation="gelu"),
        lambda x, w, b: F.gelu(F.group_norm(x, 3, w, b)),
        [x, *torch.randn(2, shape[1], device=device)],
        grad,
        units=64,
    )


@pytest.mark.parametrize("activation", ["gelu", "identity"])
@pytest.mark.parametrize(
    "shape", [(5, 42, 6), (1100, 64), (70, 768), (19, 1001), (9, 4096), (5, 8192), (3, 40000)]
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_layer_and_rms_norm(device, dtype, shape, activation):
    x, grad = torch.randn(2, *shape, device=device).to(dtype)
    weight, bias = torch.randn(2, shape[-1], device=device)
    activate = F.gelu if activation == "gelu" else torch.clone
    assert_matches_float64(
        lambda x, w, b: st.layer_norm_act(x, w.shape, w, b, activation=activation),
        lambda x, w, b: activate(F.layer_norm(x, w.shape, w, b)),
        [x, weight, bias],
        grad,
        units=64,
    )
    assert_matches_float64(
        lambda x, w: st.rms_norm_act(x, w.shape, w, 1e-6, activation=activation),
        lambda x, w: activate(F.rms_norm(x, w.shape, w, 1e-6)),
        [x, weight],
        grad,
        units=64,
    )


@pytest.mark.parametrize("training", [True, False])
def test_parameters_have_first_and_second_derivatives(training):
    inputs = leaves(torch.randn(4, 3, 3), *torch.randn(2, 3), dtype=torch.float64)
    running = torch.rand(2, 3, dtype=torch.float64) + 0.5
    for function in (
        lambda x, w, b: st.batch_norm_act(x, *running, w, b, training, 0.0),
        lambda x, w, b: st.layer_norm_act(x, [3], w, b),
    ):
        assert gradcheck(function, inputs)
        assert gradgradcheck(function, inputs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dropout_follows_the_seed_and_has_numpys_mask_on_every_device(device, dtype):
    torch.manual_seed(5)
    seed = torch.empty(1, dtype=torch.int64, device=device).random_().item()
    kept = torch.from_numpy(siluet.dropout([1.0] * 70_001, 0.25, seed=seed))
    x, grad = torch.randn(2, 70_001, device=device).to(dtype)
    torch.manual_seed(5)
    assert_matches_float64(
        partial(st.dropout, p=0.25, activation="elu"), lambda x: F.elu(x) * kept, [x], grad
    )
    assert not torch.equal(st.dropout(x), st.dropout(x))


def test_alpha_dropout_at_its_ends(device):
    x = torch.ones(200, device=device)
    assert st.alpha_dropout(x, 0.25, True).unique().tolist() == pytest.approx(
        [-1.1435442, 1.2484393]
    )
    assert st.alpha_dropout(x, 0.0, True) is st.alpha_dropout(x, 0.5, False) is x
    assert not st.alpha_dropout(x, 1.0, True).any()


def test_lecun_normal_has_no_gain():
    assert st.lecun_normal_(torch.empty(4000, 4, 4, 4)).std() == pytest.approx(0.125, rel=0.01)


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        (st.silu, F.silu, [torch.ones(2, dtype=torch.int64)]),
        (st.gelu, lambda x, a: F.gelu(x, approximate=a), [torch.ones(2), "erf"]),
        (st.swiglu, torch.mul, [torch.ones(2), torch.ones(3)]),
        (st.dropout, F.dropout, [torch.ones(2), 1.5]),
        (st.batch_norm_act, F.batch_norm, [torch.ones(2, 3), torch.ones(4), torch.ones(4)]),
        (st.batch_norm_act, F.batch_norm, [torch.ones(2, 3), None, None]),
        (st.batch_norm_act, F.batch_norm, [torch.ones(1, 3), None, None, None, None, True]),
        (st.batch_norm_act, F.batch_norm, [torch.ones(2, 3), *torch.ones(2, 3).double()]),
        (st.group_norm_act, F.group_norm, [torch.ones(2, 3, 4), 2]),
        (st.layer_norm_act, F.layer_norm, [torch.ones(2, 3), [4]]),
    ],
)
def test_wrong_arguments_raise_what_pytorch_does(ours, theirs, arguments):
    with pytest.raises(Exception, match=r".") as expected:
        theirs(*arguments)
    with pytest.raises(expected.type):
        ours(*arguments)
