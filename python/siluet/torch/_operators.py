"""What a node of a graph does, however the model spelled it: function, method or in place."""

import inspect
import operator
from collections.abc import Callable
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node

_BUILTIN_MODULES = {
    "torch",
    "torch._C._nn",
    "torch._C._special",
    "torch._C._linalg",
    "torch._C._fft",
}
_PYTHON_MODULES = {"torch.nn.functional", "torch.functional"}
_PYTHON_MODULES |= {"siluet.torch._functions", "siluet.torch._layout"}
_SYNONYMS = {
    "imul": "mul_",
    "iadd": "add_",
    "isub": "sub_",
    "itruediv": "div_",
    "ifloordiv": "floor_divide_",
    "ipow": "pow_",
    "imod": "remainder_",
    "iand": "bitwise_and_",
    "ior": "bitwise_or_",
    "ixor": "bitwise_xor_",
    "setitem": "index_put_",
    "__setitem__": "index_put_",
    "truediv": "div",
    "multiply": "mul",
    "clip": "clamp",
    "expit": "sigmoid",
    "special_expit": "sigmoid",
    "type": "to",
}

# Built-in functions and methods have no signatures of their own. Each of these returns its
# arguments by name, and refuses those that would change the meaning, such as `alpha` and `out`.
_SIGNATURES: dict[str, Callable[..., dict[str, Any]]] = {
    **dict.fromkeys(
        ("erf", "float", "relu", "rsqrt", "selu", "sigmoid", "sqrt", "square", "tanh"),
        lambda input: locals(),
    ),
    **dict.fromkeys(("add", "div", "mul", "type_as"), lambda input, other: locals()),
    "chunk": lambda input, chunks, dim=0: locals(),
    "cat": lambda tensors, dim=0: {"input": tensors, "dim": dim},
    "conv2d": lambda input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1: locals(),
    "clamp": lambda input, min=None, max=None: locals(),
    "gelu": lambda input, approximate="none": locals() if approximate in ("none", "tanh") else {},
    "getitem": lambda input, index: locals(),
    "linear": lambda input, weight, bias=None: locals(),
    "mean": lambda input, dim, keepdim=False: locals(),
    "pow": lambda input, exponent: locals(),
    "rms_norm": lambda input, normalized_shape, weight=None, eps=None: locals(),
    "softplus": lambda input, beta=1, threshold=20: locals(),
    "to": lambda input, dtype: locals(),
}

CASTS = {"float", "to", "type_as"}
CONVOLUTIONS = {f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)}
PRODUCTS = {"linear", "matmul", "mm", "bmm", "grouped_mm", "_grouped_mm"}
NORMS = {"batch_norm", "sync_batch_norm", "group_norm", "layer_norm", "rms_norm"}
SMOOTH = {"elu", "gelu", "mish", "selu", "sigmoid", "silu", "softplus", "swish", "tanh"}

# Keys of a node's `meta`.
ORIGIN = "siluet_origin"  # The name of the module that it was traced in, within the traced one.
CALLS_CHILD = "siluet_calls_child"  # Of such a call, and of the check that follows it.
IS_INTEGER = "siluet_is_integer"  # Of a module's tensor in a trace.
FETCHED = "siluet_fetched"  # The `id` of what a node fetched from a module as it was traced.
FUSION_IN_PLACE = "siluet_fusion_in_place"  # Of every fusion: whether it changes its first input.


class ShapeCheck(partial[None]):
    """An operator that only raises an error, if a tensor has the wrong shape."""

    __name__ = "check"


def sync_batch_norm(input: Tensor, module: nn.SyncBatchNorm) -> Tensor:
    """SyncBatchNorm in training, as one operator. Its own code cannot be traced."""
    return nn.SyncBatchNorm.forward(module, input)


def is_operator(function: Any) -> bool:
    """Whether it is one of PyTorch's or siluet's functions on tensors, and not a replacement."""
    if isinstance(function, BuiltinFunctionType):
        return function.__module__ in _BUILTIN_MODULES
    if not isinstance(function, FunctionType):
        return False
    home = function.__globals__.get("__name__")
    if home == "torch._jit_internal":  # It makes the pooling functions.
        home = function.__module__
    is_own_dropout = home == "siluet.torch._random" and function.__name__.endswith("dropout")
    return home in _PYTHON_MODULES or is_own_dropout


def _spelling(node: Node) -> str:
    """Empty for a node that is no known operator. A last underscore means in place."""
    target: Any = node.target
    if node.op == "call_method":
        name = target
    elif node.op == "call_function" and (
        is_operator(target)
        or isinstance(target, ShapeCheck)
        or target in (getattr, sync_batch_norm)
        or getattr(operator, getattr(target, "__name__", ""), None) is target
    ):
        name = target.__name__
    else:
        return ""
    return _SYNONYMS.get(name, name)


def name_of(node: Any) -> str:
    return _spelling(node).rstrip("_") if isinstance(node, Node) else ""


_signature_of = cache(inspect.signature)


def arguments_of(node: Node) -> dict[str, Any]:
    """By name, with their defaults. Empty if the operator or one of its arguments is not known."""
    try:
        if not isinstance(node.target, FunctionType):
            return _SIGNATURES[name_of(node)](*node.args, **node.kwargs)
        bound = _signature_of(node.target).bind(*node.args, **node.kwargs)
    except (KeyError, TypeError):
        return {}
    bound.apply_defaults()
    # siluet's dropout can hold an activation too, and is then no plain dropout.
    return bound.arguments if bound.arguments.get("activation", "identity") == "identity" else {}


def changed_by(node: Node) -> Any:
    """The argument that the node writes to, or None."""
    if not name_of(node):
        return node.args[0] if node.meta.get(FUSION_IN_PLACE) else None
    if _spelling(node).endswith("_") or arguments_of(node).get("inplace"):
        return node.args[0] if node.args else node.kwargs.get("input")
    return node.kwargs.get("out")


def is_counter(node: Any) -> bool:
    """Whether it is an integer tensor from outside the graph, as BatchNorm's counter is."""
    if not isinstance(node, Node):
        return False
    example = node.meta.get("example_value") if node.op == "placeholder" else None
    return node.meta.get(IS_INTEGER, getattr(example, "dtype", None) is torch.int64)


def is_product(node: Node) -> bool:
    """Mixtures of experts may bring their own operator for a product in groups."""
    return name_of(node) in PRODUCTS or "grouped_mm" in getattr(node.target, "__name__", "")


def origin_of(node: Node) -> str:
    # Dynamo writes a module as, for example, L['self'].layers.0.
    sources = [source for source, _ in node.meta.get("nn_module_stack", {}).values()]
    within = [source.partition("].")[2] for source in sources if source.startswith("L[")]
    return node.meta.get(ORIGIN, within[-1] if within else "")


def is_call_of_child(node: Node) -> bool:
    """A child's code is unknown, but it leaves the modes as it found them."""
    return node.op == "call_module" or CALLS_CHILD in node.meta


def has_effects(node: Node) -> bool:
    """Whether it may change a tensor or a mode, so that no operator can move past it."""
    name = name_of(node)
    if not node.op.startswith("call") or name in ("check", "getitem", "getattr"):
        return False
    is_suspect = not name or not node.users or name.startswith("_")
    return is_suspect or changed_by(node) is not None or "batch_norm" in name
