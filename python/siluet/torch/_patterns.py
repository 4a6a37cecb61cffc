"""The data flows that patching replaces. Each runs whatever it cannot fuse as the original did."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from torch import Tensor, nn

from siluet.torch._activation import Activation, activate
from siluet.torch._gated import Unit
from siluet.torch._recognize import (
    activation_of,
    describe,
    dropping_of,
    gives_spare_output,
    is_convolution,
    is_plain_linear,
    kind_of,
    norm_of,
    own_forward,
    run_batch_norm,
    run_checked_batch_norm,
)
from siluet.torch._recompute import run_convolution


class Pattern(NamedTuple):
    name: str
    matches: Callable[[Any], bool]  # whether the module's forward is this flow
    fused: Callable[[Any], list[nn.Module]]  # the parts that it would stand in for now
    forward: Callable[[Any, Tensor], Any]  # NotImplemented leaves the call to the original


def _has_code_of(*models: Callable[..., Any]) -> Callable[[Any], bool]:
    """Matches a `forward` with the very instructions of a model, whatever its class is called."""

    def fingerprint(function: Any) -> Any:
        code = getattr(function, "__code__", None)
        return code and (code.co_code, code.co_names, code.co_argcount)

    known = [fingerprint(model) for model in models]
    return lambda module: fingerprint(own_forward(module)) in known


# PyTorch's kernels for the others are bound by memory, or keep only the output for backward.
_FASTER_ALONE = {
    "silu",
    "gelu",
    "gelu_tanh",
    "gelu_sigmoid",
    "gelu_fast",
    "selu",
    "elu",
    "softplus",
    "mish",
}


def _lone_activation(module: Any) -> list[nn.Module]:
    activation = describe(module)
    return [module] if activation and activation.name in _FASTER_ALONE else []


def _run_activation(module: Any, x: Tensor) -> Any:
    activation, inplace = describe(module), getattr(module, "inplace", False)
    if activation is None or (inplace and x.requires_grad):  # it would take two more copies
        return NotImplemented
    return activate(x, activation, inplace)


def _is_batch_norm(module: Any) -> bool:
    return kind_of(module) == "torch.nn.modules.batchnorm._BatchNorm"


def _run_lone_batch_norm(module: Any, x: Tensor) -> Any:
    if not module.training:  # PyTorch's inference is one pass already
        return NotImplemented
    return run_checked_batch_norm(module, x, Activation("identity"), False)


def _run_dropout(module: Any, x: Tensor) -> Any:
    dropping = dropping_of(module, Activation("identity"))
    if dropping is None or getattr(module, "inplace", False):
        return NotImplemented
    return dropping.apply(x, module.training)


def _fused_pair(first: Any, second: Any, source: Any = None) -> Callable[[Tensor], Tensor] | None:
    """What may stand in for two modules in a row, on the output of a third."""
    if (run := norm_of(first)) and (activation := activation_of(second)):
        return lambda x: run(
            first, x, activation, not first.training and gives_spare_output(source)
        )
    # In place, the activation would change a tensor that others may hold.
    before = not getattr(first, "inplace", False) and activation_of(first)
    if before and before.name != "identity" and (dropping := dropping_of(second, before)):
        return lambda x: dropping.apply(x, second.training)
    return None


def _sequence_parts(module: Any) -> list[nn.Module]:
    return [part for pair in pairwise(module) if _fused_pair(*pair) for part in pair]


def _run_sequence(module: Any, x: Any) -> Any:
    waiting, step = list(module)[::-1], None
    while waiting:
        source, step = step, waiting.pop()
        may_fuse = waiting and type(x) is Tensor and type(step) is not nn.Conv2d
        if may_fuse and (fused := _fused_pair(step, waiting[-1], source)):
            step = fused
            waiting.pop()
        x = step(x)
    return x


def _conv_block(self: Any, x: Tensor) -> Any:
    return self.act(self.bn(self.conv(x)))


def _conv_block_parts(module: Any) -> list[nn.Module]:
    bn, act = getattr(module, "bn", None), getattr(module, "act", None)
    return [module.bn, module.act] if _fused_pair(bn, act) else []


def run_conv_block(module: Any, x: Tensor) -> Any:
    conv = module.conv
    fused = _fused_pair(module.bn, module.act, conv)
    return fused(conv(x)) if fused else _conv_block(module, x)


def _timm_activation(module: Any) -> Activation | None:
    return (
        activation_of(module.act) if activation_of(module.drop) == Activation("identity") else None
    )


def _run_timm_norm(module: Any, x: Tensor) -> Any:
    activation = _timm_activation(module)
    return run_batch_norm(module, x, activation) if activation and x.dim() == 4 else NotImplemented


def _gated_mlp(self: Any, x: Tensor) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _gated_mlp_by_name(self: Any, x: Tensor) -> Any:
    down_proj = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return down_proj  # noqa: RET504 (these are the instructions of most of Hugging Face's models)


def run_gated_mlp(module: Any, x: Tensor) -> Any:
    activation = activation_of(module.act_fn)
    if activation is None:
        return _gated_mlp(module, x)
    unit, gate, up, down = (
        Unit(activation),
        module.gate_proj(x),
        module.up_proj(x),
        module.down_proj,
    )
    if is_plain_linear(down):
        return unit.project(gate, up, down.weight, down.bias)
    return down(unit.apply(gate, up))


PATTERNS = (
    Pattern("activation", lambda m: bool(_lone_activation(m)), _lone_activation, _run_activation),
    Pattern("norm", _is_batch_norm, lambda m: [m], _run_lone_batch_norm),
    Pattern(
        "dropout",
        lambda m: bool(dropping_of(m, Activation("identity"))),
        lambda m: [m],
        _run_dropout,
    ),
    Pattern(
        "sequence",
        lambda m: own_forward(m) is nn.Sequential.forward and bool(_sequence_parts(m)),
        _sequence_parts,
        _run_sequence,
    ),
    Pattern("Conv block", _has_code_of(_conv_block), _conv_block_parts, run_conv_block),
    Pattern(
        "BatchNormAct2d",
        lambda m: kind_of(m) == "timm.layers.norm_act.BatchNormAct2d",
        lambda m: [m, m.act] if _timm_activation(m) else [],
        _run_timm_norm,
    ),
    Pattern(
        "gated MLP",
        _has_code_of(_gated_mlp, _gated_mlp_by_name),
        lambda m: [m.act_fn] if activation_of(m.act_fn) else [],
        run_gated_mlp,
    ),
)

RECOMPUTING = Pattern("recomputed input", is_convolution, lambda m: [m], run_convolution)
