"""Patching gives each module a `forward` of its own, which no pickle or checkpoint ever holds."""

import copy
import inspect
import sys
import weakref
from collections import Counter
from collections.abc import Mapping
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import nn

from siluet.torch import _private, _ultralytics
from siluet.torch._attributes import Attributes
from siluet.torch._eager import Patch, before_next_call
from siluet.torch._operators import NORMS, SMOOTH, name_of
from siluet.torch._tracing import PATCH, is_leaf, trace_usual_call

__all__ = ["patch", "unpatch"]

Model = TypeVar("Model", bound=nn.Module)

_WORTH_A_PATCH = NORMS | SMOOTH | {"rsqrt", "sqrt", "erf", "dropout", "alpha_dropout"}


class AlwaysPatched(nn.Module):
    """siluet's own blocks: their `forward` is plain PyTorch, and the rules fuse it."""

    def __init__(self) -> None:
        super().__init__()
        _attach(self, recompute=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _attach(self, recompute=False)


# ---- What a patched module does when it is copied


def _deep_copy(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    kind: Any = type(module)
    if hasattr(kind, "__deepcopy__"):
        twin = kind.__deepcopy__(module, memo)
    else:
        twin = memo[id(module)] = kind.__new__(kind)
        twin.__setstate__(copy.deepcopy(module.__getstate__(), memo))
    return _hand_on(module, twin)


def _replicate(module: nn.Module) -> nn.Module:
    return _hand_on(module, getattr(type(module), _private.REPLICATE)(module))


def _hand_on(module: nn.Module, twin: nn.Module) -> nn.Module:
    found = vars(module)[PATCH]
    _bind(twin, found, with_forward=found.is_in_place(module))
    return twin


# ---- One module


def _bind(module: nn.Module, found: Patch, with_forward: bool = True) -> None:
    # Python and PyTorch look these up on the instance, so its class can stay as it is.
    methods: dict[str, Any] = {"__deepcopy__": _deep_copy, _private.REPLICATE: _replicate}
    methods |= {"forward": found.forward} if with_forward else {}
    attributes = Attributes(vars(module).copy(), **{PATCH: found})
    attributes.update({name: MethodType(function, module) for name, function in methods.items()})
    object.__setattr__(module, "__dict__", attributes)
    _ultralytics.follow_into_training(module, partial(patch, recompute=found.recompute))


def _detach(module: nn.Module) -> None:
    object.__setattr__(module, "__dict__", vars(module).copy())


def _has_plain_forward(module: nn.Module) -> bool:
    forward = inspect.getattr_static(type(module), "forward")
    return isinstance(forward, FunctionType) and not isinstance(module, torch.jit.ScriptModule)


def _attach(module: nn.Module, recompute: bool) -> None:
    found = vars(module).get(PATCH)
    if found and found.is_in_place(module) and (found.recompute or not recompute):
        return
    if _private.MISSING or not _has_plain_forward(module):
        return
    own = vars(module).copy().get("forward")
    # Another tool's wrapper, such as Accelerate's, is left in charge of its module.
    if own is None or (isinstance(own, MethodType) and own.__self__ is module):
        _bind(module, Patch(module, own and own.__func__, recompute))  # type: ignore[arg-type]


# ---- A model


def _count_references(holder: Mapping[str, Any], name: str) -> int:
    return sys.getrefcount(holder[name])


def _has_state(module: nn.Module) -> bool:
    return bool(vars(module)[_private.PARAMETERS] or vars(module)[_private.BUFFERS])


def _gains_alone(leaf: nn.Module) -> bool:
    graph = trace_usual_call(leaf).graph if _has_plain_forward(leaf) else None
    return graph is not None and any(name_of(node) in _WORTH_A_PATCH for node in graph.nodes)


def _patch_within(model: nn.Module, recompute: bool) -> None:
    """A container's flow takes in its leaves. Theirs serve where the container cannot be traced."""
    containers = [module for module in model.modules() if not is_leaf(module)]
    families = [vars(container)[_private.CHILDREN] for container in containers]
    places = Counter(id(child) for children in families for child in children.values())
    held_once = _count_references({"": object()}, "")
    for children in families:
        for name in children:
            if children[name] is None or not is_leaf(children[name]):
                continue
            # One activation may serve many models, as a default argument or a class's attribute.
            is_shared = _count_references(children, name) - held_once >= places[id(children[name])]
            if _has_state(children[name]) or not is_shared:
                _patch_leaf(children[name], recompute)
    for container in containers:
        _attach(container, recompute)


def _patch_leaf(leaf: nn.Module, recompute: bool) -> None:
    if _gains_alone(leaf):
        _attach(leaf, recompute)


def _adopt(parent: nn.Module, _name: str, child: nn.Module | None) -> None:
    """A part that joins a patched model is patched too."""
    found = vars(parent).get(PATCH)
    if found is None or child is None or torch.compiler.is_compiling():
        return
    _patch_within(child, found.recompute)
    if is_leaf(child) and _has_state(child):
        _patch_leaf(child, found.recompute)
    reference = weakref.ref(parent)

    def attach_again() -> None:  # A tool that changes a module's parts may next set its `forward`.
        if (module := reference()) is not None and PATCH in vars(module):
            _attach(module, found.recompute)

    before_next_call.append(attach_again)


@cache
def _watch_for_new_parts() -> None:
    nn.modules.module.register_module_module_registration_hook(_adopt)


def patch(model: Model, *, recompute: bool = False) -> Model:
    """Runs the model's activations and the blocks around them on siluet's kernels, in place.

    With `recompute`, backward repeats more of the forward pass, which trades time for memory.
    """
    if not _private.MISSING:
        _watch_for_new_parts()
        _patch_within(model, recompute)
        _attach(model, recompute)
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, in place."""
    for module in model.modules():
        if PATCH in vars(module):
            _detach(module)
            if isinstance(module, AlwaysPatched):
                _attach(module, recompute=False)
    return model


def _blank(base: Any, pattern_name: str) -> nn.Module:
    """A patched module, as the pickles of release 0.1.0 ask for one. Its state follows."""
    module = base.__new__(base)
    if not _private.MISSING:
        _bind(module, Patch(module, None, recompute=pattern_name == "recomputed input"))
    return module
