"""What a module certainly computes, judged afresh at each call: models change after patching."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_globals

from siluet.torch import _norm
from siluet.torch._activation import Activation, named
from siluet.torch._random import Dropping

Describe = Callable[[Any], Activation | None]


def _always(name: str) -> Describe:
    activation = Activation(name)
    return lambda _: activation


_TORCH = "torch.nn.modules.activation"
_HUGGING_FACE = "transformers.activations"

# By the class that defines `forward`, so that subclasses count unless they override it.
_ACTIVATIONS: dict[str, Describe] = {
    f"{_TORCH}.SiLU": _always("silu"),
    f"{_TORCH}.GELU": lambda m: named("gelu", {"approximate": m.approximate}),
    f"{_TORCH}.SELU": _always("selu"),
    f"{_TORCH}.ELU": lambda m: Activation("elu", m.alpha),
    f"{_TORCH}.ReLU": _always("relu"),
    f"{_TORCH}.LeakyReLU": lambda m: Activation("leaky_relu", m.negative_slope),
    f"{_TORCH}.Hardtanh": lambda m: (
        Activation("relu6") if (m.min_val, m.max_val) == (0, 6) else None
    ),
    f"{_TORCH}.Hardsigmoid": _always("hardsigmoid"),
    f"{_TORCH}.Hardswish": _always("hardswish"),
    f"{_TORCH}.Sigmoid": _always("sigmoid"),
    f"{_TORCH}.Tanh": _always("tanh"),
    f"{_TORCH}.Softplus": lambda m: (
        Activation("softplus") if (m.beta, m.threshold) == (1, 20) else None
    ),
    f"{_TORCH}.Mish": _always("mish"),
    "torch.nn.modules.linear.Identity": _always("identity"),
    f"{_HUGGING_FACE}.SiLUActivation": _always("silu"),
    f"{_HUGGING_FACE}.GELUActivation": _always("gelu"),
    f"{_HUGGING_FACE}.GELUTanh": _always("gelu_tanh"),
    f"{_HUGGING_FACE}.PytorchGELUTanh": _always("gelu_tanh"),
    f"{_HUGGING_FACE}.NewGELUActivation": _always("gelu_tanh"),
    f"{_HUGGING_FACE}.AccurateGELUActivation": _always("gelu_tanh"),
    f"{_HUGGING_FACE}.QuickGELUActivation": _always("gelu_sigmoid"),
    f"{_HUGGING_FACE}.MishActivation": _always("mish"),
    "timm.layers.activations.GELU": _always("gelu"),
    "timm.layers.activations.GELUTanh": _always("gelu_tanh"),
    "timm.layers.activations.QuickGELU": _always("gelu_sigmoid"),
    "siluet.torch._modules.Swish": lambda m: Activation("swish", m.beta),
}

# siluet's own subclasses that compute just what their bases do carry this attribute.
SAME_AS_BASE = "_siluet_same_as_base"


@cache
def _forward_owner(cls: Any) -> Any:
    """The class whose `forward` says what instances of `cls` compute."""
    return next(c for c in cls.__mro__ if "forward" in vars(c) and SAME_AS_BASE not in vars(c))


@cache
def _kind(cls: Any) -> str:
    owner = _forward_owner(cls)
    return f"{owner.__module__}.{owner.__name__}"


def kind_of(module: nn.Module) -> str:
    return _kind(module.__class__)


def own_forward(module: nn.Module) -> Any:
    return vars(_forward_owner(module.__class__))["forward"]


_hooked_in_forward = False


def _hooked_globally() -> bool:
    """As it was in the forward pass, which a checkpoint must repeat during backward."""
    global _hooked_in_forward
    hooked = bool(module_globals._has_any_global_hook())
    if hooked is not _hooked_in_forward and torch._C._current_graph_task_id() == -1:
        _hooked_in_forward = hooked
    return _hooked_in_forward


def is_unobserved(module: nn.Module) -> bool:
    """Whether calling the module is nothing more than its class's `forward`."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._compiled_call_impl
        or "forward" in module.__dict__
        or type(module).__call__ is not nn.Module.__call__
        or _hooked_globally()
    )


def describe(module: nn.Module) -> Activation | None:
    found = _ACTIVATIONS.get(kind_of(module))
    return found and found(module)


def activation_of(module: Any) -> Activation | None:
    """The activation that may stand in for a call of the module."""
    if not isinstance(module, nn.Module):
        return None
    activation = describe(module)
    return activation if activation and is_unobserved(module) else None


def run_batch_norm(module: Any, x: Tensor, activation: Activation) -> Tensor:
    """nn.BatchNorm's forward, with the activation behind it."""
    momentum = module.momentum
    tracks = module.training and module.track_running_stats
    if tracks and module.num_batches_tracked is not None:
        module.num_batches_tracked.add_(1)
        if momentum is None:
            momentum = 1 / float(module.num_batches_tracked)
    running = (
        (module.running_mean, module.running_var) if tracks or not module.training else (None, None)
    )
    measures = module.training or (running[0] is None and running[1] is None)
    return _norm.batch_norm(
        activation, x, running, module.weight, module.bias, measures, momentum or 0.0, module.eps
    )


def run_checked_batch_norm(module: Any, x: Tensor, activation: Activation) -> Tensor:
    module._check_input_dim(x)
    return run_batch_norm(module, x, activation)


RunNorm = Callable[[Any, Tensor, Activation], Tensor]

_NORMS: dict[str, RunNorm] = {
    "torch.nn.modules.batchnorm._BatchNorm": run_checked_batch_norm,
    "torch.nn.modules.normalization.GroupNorm": lambda m, x, f: _norm.group_norm(
        f, x, m.num_groups, m.weight, m.bias, m.eps
    ),
    "torch.nn.modules.normalization.LayerNorm": lambda m, x, f: _norm.layer_norm(
        f, x, m.normalized_shape, m.weight, m.bias, m.eps
    ),
}

_DROPOUT_IS_ALPHA = {
    "torch.nn.modules.dropout.Dropout": False,
    "torch.nn.modules.dropout.AlphaDropout": True,
}


def norm_of(module: Any) -> RunNorm | None:
    """What may stand in for a call of the module and of an activation after it."""
    run = isinstance(module, nn.Module) and _NORMS.get(kind_of(module))
    return run if run and is_unobserved(module) else None


def dropping_of(module: Any, activation: Activation) -> Dropping | None:
    alpha = _DROPOUT_IS_ALPHA.get(kind_of(module)) if isinstance(module, nn.Module) else None
    return (
        Dropping(activation, module.p, alpha)
        if alpha is not None and is_unobserved(module)
        else None
    )


def is_plain_linear(module: Any) -> bool:
    return type(module) is nn.Linear and is_unobserved(module)
