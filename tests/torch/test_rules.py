"""Each rule, through both doors, beside the unchanged model."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import siluet.torch as st
from checks import DOORS, assert_near, compiled

through_both_doors = pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)


class Flow(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.bn, self.gn = nn.BatchNorm2d(8), nn.GroupNorm(2, 8)
        self.ln, self.rms = nn.LayerNorm(32), nn.RMSNorm(32)
        self.weight = nn.Parameter(torch.ones(32))
        for parameter in self.parameters():
            nn.init.normal_(parameter, 0.5)

    def forward(self, x, y):
        return self.function(self, x, y)


def llama_norm(m, x):
    dtype = x.dtype
    x = x.to(torch.float32)
    x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
    return m.weight * x.to(dtype)


def gemma_norm(m, x, _):
    wide = x.float()
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return (wide * (1.0 + m.weight.float())).type_as(x)


def mamba_norm(m, x, gate):
    wide = x.to(torch.float32) * F.silu(gate.to(torch.float32))
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return m.weight * wide.to(x.dtype)


def resnet(m, x, y):
    identity = 2 * y
    out = m.bn(x + identity)
    out += identity
    return F.relu(out, inplace=True)


def transformer(m, x, y):
    total = x + y
    return total * m.rms(total)


def phi(_, x, __):
    gate, up = x.chunk(2, dim=-1)
    return up * F.silu(gate)


def gpt_oss(_, x, __):
    both = (2 * x).round()  # Many lie at the limit.
    both = x + (both - x).detach()
    gate, up = both[..., ::2].clamp(min=None, max=2.0), both[..., 1::2].clamp(min=-2.0, max=2.0)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


def swish_in_place(m, x, _):
    z = m.gn(x)
    return z.mul_(z.sigmoid())


def written_gelu(_, x, __):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


FUSED = {
    "BatchNorm + silu": lambda m, x, _: F.silu(m.bn(x)),
    "BatchNorm + relu6": lambda m, x, _: F.hardtanh(F.dropout(m.bn(x), 0.0), 0, 6),
    "BatchNorm + residual + relu": resnet,
    "BatchNorm + residual": lambda m, x, y: y + m.bn(x),
    "GroupNorm + silu": lambda m, x, _: (z := m.gn(x)) * z.sigmoid(),
    "GroupNorm + residual + elu": lambda m, x, y: F.elu(m.gn(x) + 2 * y, 0.5),
    "LayerNorm + gelu": lambda m, x, _: F.gelu(m.ln(x)),
    "LayerNorm + gate + sigmoid": lambda m, x, y: m.ln(x) * torch.sigmoid(y),
    "RMSNorm": lambda m, x, _: llama_norm(m, x),
    "RMSNorm, as Gemma has it": gemma_norm,
    "RMSNorm, of heads": lambda m, x, _: llama_norm(m, x.transpose(1, 2)),
    "RMSNorm, unweighted": lambda _, x, __: x / (1e-6 + (x * x).mean([-1], True)).sqrt(),
    "RMSNorm + residual": lambda m, x, y: y + m.rms(x),
    "residual + RMSNorm": transformer,
    "gate + RMSNorm + silu": mamba_norm,
    "RMSNorm + gate + silu": lambda m, x, y: llama_norm(m, x) * F.silu(y),
    "gated silu": lambda _, x, y: F.silu(x) * y,
    "gated silu, in another layout": lambda _, x, y: y.mT.contiguous().mT * F.silu(x),
    "gated silu, packed": phi,
    "gated gelu_sigmoid, interleaved and clamped": gpt_oss,
    "gated relu": lambda _, x, y: torch.mul(y, (2 * x).relu()),
    "gelu_tanh": written_gelu,
    "gelu": lambda _, x, __: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
    "mish": lambda _, x, __: x.mul(F.softplus(x).tanh()),
    "swish": lambda _, x, __: x * torch.sigmoid(0.7 * x),
    "silu, in place": lambda _, x, __: F.silu(2 * x, inplace=True),
}


def inputs(dtype=torch.float32, device="cpu"):
    return [torch.randn(4, 8, 16, 32, device=device).to(dtype).requires_grad_() for _ in "xy"]


def results(model, x, y):
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
    out = model(x, y)
    grad = torch.linspace(-1, 2, out.numel(), device=out.device).view(out.shape).cos().to(out.dtype)
    gradients = torch.autograd.grad(out, [x, y, *model.parameters()], grad, materialize_grads=True)
    return [out, *gradients, *model.buffers()]


def fusions(model, *example):
    return set(st.report(model, *example).elements["fused"])


@through_both_doors
@pytest.mark.parametrize("name", FUSED)
def test_a_spelling_is_fused_and_computes_the_same(device, door, name):
    plain, example = Flow(FUSED[name]).to(device), inputs(device=device)
    fused = door(copy.deepcopy(plain))
    assert fusions(fused, *example) == ({name.partition(",")[0]} - {"gated relu"})
    ours, theirs = results(fused, *example), results(plain, *example)
    assert type(ours[0].grad_fn) is not type(theirs[0].grad_fn) or "residual + " in name
    assert ours[0].stride() == theirs[0].stride()
    assert_near(ours, theirs, 2e-5)


@pytest.mark.parametrize("name", FUSED)
def test_evaluation_inference_and_second_derivatives(device, name):
    plain, example = Flow(FUSED[name]).to(device).eval(), inputs(device=device)
    fused = st.patch(copy.deepcopy(plain))
    assert_near(results(fused, *example), results(plain, *example), 2e-5)
    with torch.inference_mode():
        assert_near([fused(*example)], [plain(*example)], 2e-5)

    def penalty(model):
        slopes = torch.autograd.grad(model(*example).sin().sum(), example[0], create_graph=True)
        return torch.autograd.grad(slopes[0].square().sum(), example, materialize_grads=True)

    assert_near(penalty(fused.train()), penalty(plain.train()), 1e-3)


@pytest.mark.parametrize("name", FUSED)
def test_bfloat16_is_no_further_from_float32(device, name):
    plain, example = Flow(FUSED[name]).to(device, torch.bfloat16), inputs(torch.bfloat16, device)
    exact = results(copy.deepcopy(plain).float(), *(x.float() for x in example))
    ours, theirs = results(st.patch(copy.deepcopy(plain)), *example), results(plain, *example)
    for a, b, expected in zip(ours[:3], theirs, exact, strict=False):
        assert a.dtype == b.dtype
        assert (a - expected).norm() <= 1.25 * (b - expected).norm()


def used_twice(m, x, _):
    z = m.bn(x)
    return F.silu(z) + z


def input_changed_between(_, x, y):
    z = x * 1
    normalized = F.group_norm(z.detach(), 2)
    z.add_(y)
    return F.silu(normalized) + z


def view_changed_between(_, x, y):
    z = x.detach() * 1
    activated = F.silu(z)
    z[0].zero_()
    return activated * y


def residual_changed_later(m, x, y):
    residual = y * 1
    out = F.silu(m.bn(x) + residual)
    residual.mul_(2)
    return out + residual


def added_to_the_residual(m, x, y):
    residual = y * 1
    alias = residual.view(residual.shape)
    alias += m.bn(x)
    return F.silu(alias) + residual


def changed_through_a_half(_, x, y):
    both = x.detach() * 1
    gate, up = both.chunk(2, dim=-1)
    return (F.silu(gate, inplace=True) * up).repeat(1, 1, 1, 2) + both + y


def sigmoid_in_place(_, x, y):
    z = x.detach() * 1
    return z.sigmoid_() * z + y


def one_norm_twice(m, x, y):
    first, second = m.bn(x), m.bn(2 * y + 1)
    return F.silu(second) - F.silu(first)


def statistics_read_between(m, x, _):
    variances = m.bn.running_var.view(-1, 1, 1)
    normalized = m.bn(10 * x)
    deviations = variances.sqrt()
    return F.silu(normalized) - deviations


def mode_changed_between(m, x, y):
    z = m.gn(x)
    with torch.no_grad():
        z = F.silu(z)
    return z * y


def gate_changed_later(_, x, y):
    gate = x * 1
    out = torch.sigmoid(gate) * y
    gate[..., :8].zero_()
    return out + gate


def rounded_through_data(m, x, y):
    normalized = m.rms(x)
    normalized.data.round_()
    return F.linear(normalized, y[0, 0])


TRAPS = {
    "a gate that changes through a view before backward": gate_changed_later,
    "a write through data before a product": rounded_through_data,
    "PyTorch's RMSNorm of heads": lambda m, x, _: m.rms(x.transpose(1, 2)),
    "a norm of a broadcast": lambda m, x, _: llama_norm(m, x[:1].expand(4, -1, -1, -1)),
    "a transposed residual": lambda m, x, _: (z := x.mT) + m.bn(z),
    "a broadcast factor first": lambda _, x, y: y[:1, :1].expand_as(x).mT * F.silu(x.mT),
    "a value that is used twice": used_twice,
    "an input that changes between the operators": input_changed_between,
    "the same through a view": view_changed_between,
    "a residual that changes before backward": residual_changed_later,
    "a sum that is written to the residual": added_to_the_residual,
    "an activation in place on a half": changed_through_a_half,
    "a sigmoid that overwrites its argument": sigmoid_in_place,
    "running statistics that are updated twice": one_norm_twice,
    "running statistics that are read between the operators": statistics_read_between,
    "another mode between the operators": mode_changed_between,
    "a norm added to itself": lambda m, x, _: F.silu((z := m.bn(x)) + z),
    "a scaled residual": lambda m, x, y: F.silu(torch.add(m.bn(x), y, alpha=2)),
    "a broadcast residual": lambda m, x, y: F.silu(m.bn(x) + y[:1]),
    "a residual in another layout": lambda m, x, y: F.silu(y.mT.contiguous().mT + m.bn(x)),
    "a broadcast gate": lambda _, x, y: F.silu(x) * y[..., :1],
    "a wider up": lambda _, x, y: F.silu(x) * y.double(),
    "halves of another axis": lambda _, x, __: F.silu((h := x.chunk(2, 1))[0]) * h[1],
    "unequal limits": lambda _, x, y: F.silu(x.clamp(max=1.0)) * y.clamp(-1.0, 2.0),
    "a learned beta": lambda m, x, _: x * torch.sigmoid(m.weight * x),
    "another softplus": lambda _, x, __: F.softplus(x, 2),
    "a mean of another axis": lambda _, x, __: x * (x.pow(2).mean(1, True) + 1e-6).rsqrt(),
    "a weight by row": lambda _, x, y: x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt() * y,
    "a rounding on purpose": lambda m, x, _: (m.rms(x) * F.silu(x).detach()).half(),
    "a narrower input": lambda m, x, _: llama_norm(m, x.double()),
    "a norm of two axes": lambda _, x, __: F.silu(F.layer_norm(x, (16, 32))),
}


@through_both_doors
@pytest.mark.parametrize("name", TRAPS)
def test_what_only_looks_like_a_pattern_keeps_its_results(door, name):
    plain, example = Flow(TRAPS[name]), inputs()
    ours, theirs = results(door(copy.deepcopy(plain)), *example), results(plain, *example)
    assert ours[0].stride() == theirs[0].stride()
    assert_near(ours, theirs, 2e-5)


@through_both_doors
@torch.no_grad()
def test_inference_in_place_still_changes_what_it_did(door):
    plain, (x, y) = Flow(swish_in_place), inputs()
    assert_near([door(copy.deepcopy(plain))(x, y)], [plain(x, y)])
    expected = F.silu(x)
    assert door(Flow(lambda _, x, __: F.silu(x, inplace=True)))(x, y) is x
    assert_near([x], [expected])


@through_both_doors
def test_where_a_large_rule_declines_a_smaller_one_serves(door):
    model = door(Flow(TRAPS["a broadcast residual"]))
    assert fusions(model, *inputs()) == {"BatchNorm", "silu"}


def test_a_norm_with_a_wider_weight_gives_the_wider_type():
    plain, example = Flow(FUSED["RMSNorm"]), inputs(torch.bfloat16)
    fused = st.patch(copy.deepcopy(plain))
    assert fusions(fused, *example) == {"RMSNorm"}
    assert_near([fused(*example)], [plain(*example)], 2**-8)


@through_both_doors
def test_a_sum_that_is_returned_has_its_whole_gradient(door):
    plain, example = Flow(lambda m, x, y: (m.rms(total := x + y), total)), inputs()
    gradients = []
    for model in (door(copy.deepcopy(plain)), plain):
        out, total = model(*example)
        gradients.append(torch.autograd.grad(out.sin().sum() + total.sum(), total))
    assert_near(*gradients)


def test_a_residual_sum_may_outlive_its_norm():
    plain, example = Flow(lambda m, x, y: (m.rms(total := x + y), 2 * total)), inputs()
    gradients = [
        torch.autograd.grad(model(*example)[1].sin().sum(), example)
        for model in (st.patch(copy.deepcopy(plain)), plain)
    ]
    assert_near(*gradients)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo reads it.
@through_both_doors
@pytest.mark.parametrize(
    "function",
    [lambda m, x, y: F.silu(m.bn(x + 1) + y), lambda m, x, y: llama_norm(m, y) * torch.sigmoid(x)],
    ids=["a residual", "a norm's input and its gate"],
)
def test_a_caller_may_change_what_pytorch_does_not_keep(door, function):
    plain, example, gradients = Flow(function).bfloat16(), inputs(torch.bfloat16), []
    for model in (door(copy.deepcopy(plain)), plain):
        x, y = (1 * tensor for tensor in example)
        out = model(x, y)
        x.zero_(), y.zero_()
        gradients.append(torch.autograd.grad(out.sin().sum(), example))
    assert_near(*gradients, 0.02)


@pytest.mark.parametrize("reentrant", [True, False])
def test_the_back_ends_checkpoint_repeats_dropout_and_takes_a_batch_norm(reentrant):
    def checkpointed(m, x, y):
        def region(x, y):
            return F.dropout(y) + F.silu(m.bn(x)) * 0

        return torch.utils.checkpoint.checkpoint(region, x, y, use_reentrant=reentrant)

    x, y = inputs()
    out = compiled(Flow(checkpointed))(x, y)
    out.sum().backward()
    assert torch.equal(y.grad, 2.0 * (out != 0))


def test_the_back_end_takes_changing_sizes():
    def block(m, x, y):
        return phi(m, llama_norm(m, F.silu(m.bn(x)) + y), None)

    plain = Flow(block)
    fused = compiled(copy.deepcopy(plain))
    for count, (batch, length) in enumerate([(4, 16), (5, 12), (7, 40), (2, 2)]):
        example = torch.randn(2, batch, 8, length, 32)
        with torch.compiler.set_stance("fail_on_recompile" if count > 1 else "default"):
            ours = results(fused, *example)
        assert_near(ours, results(plain, *example))
        assert ours[0].grad_fn.name() == ("_GatedBackward" if batch > 2 else "MulBackward0")


def test_the_back_end_with_every_number_dynamic():
    plain, example = Flow(lambda m, x, y: gpt_oss(m, F.silu(m.bn(x)), y)), inputs()
    fused = torch.compile(copy.deepcopy(plain), backend="siluet", dynamic=True)
    assert fusions(fused, *example) == {"BatchNorm + silu", "gated gelu_sigmoid"}
    assert_near(results(fused, *example), results(plain, *example))


def test_the_back_end_fuses_within_a_checkpoint():
    def checkpointed(m, x, y):
        return torch.utils.checkpoint.checkpoint(FUSED["gated silu"], m, x, y, use_reentrant=False)

    plain, example = Flow(checkpointed), inputs()
    ours = results(compiled(copy.deepcopy(plain)), *example)
    assert ours[0].grad_fn.name() == "_GatedBackward"
    assert_near(ours, results(plain, *example))


def test_the_back_end_names_its_options():
    with pytest.raises(Exception, match="recompute"):
        compiled(nn.SiLU(), recompte=True)(torch.ones(3))
    with pytest.raises(Exception, match="is Inductor's"):
        torch.compile(nn.SiLU(), backend="siluet", mode="max-autotune")(torch.ones(3))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "door",
    [lambda model: compiled(model, inductor=True), lambda model: torch.compile(st.patch(model))],
    ids=["the back end's option", "a patched model"],
)
def test_inductor_keeps_the_kernels(door):
    def block(m, x, y):
        x = resnet(m, F.conv2d(x, m.weight[:8].expand(8, 8)[..., None, None]), y)
        return phi(m, transformer(m, F.silu(m.gn(x)), y), None)

    plain, example = Flow(block), inputs()
    fused = door(copy.deepcopy(plain))
    assert_near(results(fused, *example), results(plain, *example))
    expected = {"BatchNorm + residual + relu", "GroupNorm + silu", "residual + RMSNorm"}
    assert fusions(fused, *example) == {*expected, "gated silu"}
