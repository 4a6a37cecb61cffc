"""What a module certainly computes, judged afresh at each call: models change after patching."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_globals

from siluet._catalog import ACTIVATIONS
from siluet.torch import _norm
from siluet.torch._activation import Activation, named
from siluet.torch._random import Dropping
from siluet.torch._runtime import USUAL_CALLS, has_kernel, new_like

Describe = Callable[[Any], Activation | None]


def _always(name: str) -> Describe:
    activation = Activation(name)
    return lambda _: activation


def _gelu(module: Any) -> Activation | None:
    """PyTorch's own module refuses siluet's further forms, and must go on doing so."""
    if module.approximate not in ("none", "tanh") and not hasattr(module, SAME_AS_BASE):
        return None
    return named("gelu", {"approximate": module.approximate})


_TORCH = "torch.nn.modules.activation"
_HUGGING_FACE = "transformers.activations"

# By the class that defines `forward`, so that subclasses count unless they override it.
_ACTIVATIONS: dict[str, Describe] = {
    f"{_TORCH}.SiLU": _always("silu"),
    f"{_TORCH}.GELU": _gelu,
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


def _forward_owner(cls: Any) -> Any:
    """The class whose `forward` says what instances of `cls` compute."""
    return next(c for c in cls.__mro__ if "forward" in vars(c) and SAME_AS_BASE not in vars(c))


def own_forward(module: nn.Module) -> Any:
    return vars(_forward_owner(module.__class__))["forward"]


class _Origins(dict[type, tuple[Any, Any, str]]):
    """For each class: the owner of its `forward`, the one written there, and the owner's name."""

    def __missing__(self, cls: type) -> tuple[Any, Any, str]:
        owner = _forward_owner(cls)
        is_original = getattr(owner.forward, "__module__", None) == owner.__module__
        name = f"{owner.__module__}.{owner.__name__}"
        return self.setdefault(cls, (owner, owner.forward, name if is_original else ""))


_origins = _Origins()


def kind_of(module: Any) -> str:
    """Empty unless it is a module whose class still has the `forward` that it was written with."""
    if not isinstance(module, nn.Module):
        return ""
    owner, forward, name = _origins[type(module)]
    return name if owner.forward is forward else ""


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
    found = _ACTIVATIONS.get(kind_of(module))
    return found(module) if found and is_unobserved(module) else None


def run_batch_norm(module: Any, x: Tensor, activation: Activation, spare: bool = False) -> Tensor:
    """nn.BatchNorm's forward, with the activation behind it. A spare x may be overwritten."""
    if not (module.training or torch.is_grad_enabled()) and (spare or has_kernel(x)):
        learned, kept = module._parameters.get, module._buffers.get  # quicker than attributes
        arrays = learned("weight"), learned("bias"), kept("running_mean"), kept("running_var")
        out = x if spare else new_like(x)
        name, parameter = activation
        if type(parameter) is float and USUAL_CALLS.batch_norm(
            ACTIVATIONS[name].number, parameter, module.eps, x, out, arrays
        ):
            return out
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


def run_checked_batch_norm(module: Any, x: Tensor, activation: Activation, spare: bool) -> Tensor:
    module._check_input_dim(x)
    return run_batch_norm(module, x, activation, spare)


RunNorm = Callable[[Any, Tensor, Activation, bool], Tensor]

_NORMS: dict[str, RunNorm] = {
    "torch.nn.modules.batchnorm._BatchNorm": run_checked_batch_norm,
    "torch.nn.modules.normalization.GroupNorm": lambda m, x, f, _: _norm.group_norm(
        f, x, m.num_groups, m.weight, m.bias, m.eps
    ),
    "torch.nn.modules.normalization.LayerNorm": lambda m, x, f, _: _norm.layer_norm(
        f, x, m.normalized_shape, m.weight, m.bias, m.eps
    ),
}

_DROPOUT_IS_ALPHA = {
    "torch.nn.modules.dropout.Dropout": False,
    "torch.nn.modules.dropout.AlphaDropout": True,
}


def norm_of(module: Any) -> RunNorm | None:
    """What may stand in for a call of the module and of an activation after it."""
    run = _NORMS.get(kind_of(module))
    return run if run and is_unobserved(module) else None


def dropping_of(module: Any, activation: Activation) -> Dropping | None:
    alpha = _DROPOUT_IS_ALPHA.get(kind_of(module))
    return (
        Dropping(activation, module.p, alpha)
        if alpha is not None and is_unobserved(module)
        else None
    )


def is_plain_linear(module: Any) -> bool:
    return type(module) is nn.Linear and is_unobserved(module)


def is_convolution(module: Any) -> bool:
    return (
        kind_of(module) == "torch.nn.modules.conv.Conv2d"
        and type(module)._conv_forward is nn.Conv2d._conv_forward
    )


def gives_spare_output(module: Any) -> bool:
    """Whether nothing but the caller can hold what the module returns."""
    watched = torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()
    return not watched and is_convolution(module) and is_unobserved(module)
