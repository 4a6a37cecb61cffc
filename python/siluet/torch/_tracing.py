"""Finds a module's own data flow, by running its `forward` once on stand-ins.

The trace sees no real tensor and no real object, so it changes nothing, and all that it depends on
becomes a guard. A child is traced into if the whole of it can be. Any other is called as it is.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from siluet.torch import _private
from siluet.torch._guards import Check, Guards, Path, is_constant
from siluet.torch._operators import (
    CALLS_CHILD,
    FETCHED,
    IS_INTEGER,
    ORIGIN,
    ShapeCheck,
    is_operator,
    sync_batch_norm,
)
from siluet.torch._reading import Reader, has_test_for_none
from siluet.torch._stand_ins import Known, Symbol, Untraceable, path_of

# The key under which a patched module keeps its Patch.
PATCH = "_siluet_patch"

_PLAIN_CALL = nn.Module.__call__
_SYNC_FORWARD = nn.SyncBatchNorm.forward
_PURE_BUILTINS = (abs, all, any, bool, enumerate, float, getattr, hasattr, int, len, list, max, min)
_PURE_BUILTINS += (range, reversed, sum, tuple, zip)  # type: ignore[assignment]
# What these say holds for a whole call, since code that could change it cannot be traced.
_MODE_QUERIES = torch.compiler.is_compiling, torch.is_inference_mode_enabled, torch.jit.is_tracing


class Flow(NamedTuple):
    """What a trace found. The graph takes the module, the first check's tensors, and the inputs."""

    graph: fx.Graph | None
    checks: list[Check]  # All must pass for the flow to be the module's.
    hints: Check  # Where this fails the flow is still right, but a new trace may fuse more.
    why_untraceable: str = ""
    called_as_they_are: Sequence[nn.Module] = ()


def is_observed(module: nn.Module) -> bool:
    """Whether calling the module does more than run its `forward`."""
    extras = any(map(vars(module).get, _private.CALL_EXTRAS))
    return extras or type(module).__call__ is not _PLAIN_CALL


def is_leaf(module: nn.Module) -> bool:
    return not vars(module)[_private.CHILDREN]


def _is_patched_forward(method: MethodType) -> bool:
    patch = getattr(method.__self__, "__dict__", {}).get(PATCH)
    return patch is not None and method.__func__ is patch.forward


def _call_child(child: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return child(*args, **kwargs)


def _check_again(guards: Check, module: nn.Module) -> tuple[Tensor, ...]:
    tensors = guards(module)
    if tensors is None:
        raise RuntimeError(
            f"a part of a patched {type(module).__name__} changed a later part while it ran; "
            "give that module to siluet.torch.unpatch"
        )
    return tensors


def _assert_formatted(condition: bool, message: str, *values: Any) -> None:
    _private.graph_assert(condition, message.format(*values))


class Tracer:
    def __init__(self, module: nn.Module) -> None:
        self.graph, self.reader = fx.Graph(), Reader(self)
        self._root = self.graph.placeholder("module")
        # A child's unknown code parts the trace into stretches, each with guards of its own.
        self._stretches = [(Guards(), self.graph.placeholder("tensors"))]
        self._hints = Guards()  # Why children were called as they are. That may pass.
        self._called_as_they_are: list[nn.Module] = []
        self._inside = [module]
        self._names = {id(part): name for name, part in module.named_modules()}
        self._formatted: list[Symbol] = []

    @property
    def guards(self) -> Guards:
        return self._stretches[-1][0]

    @property
    def has_run_unknown_code(self) -> bool:
        return len(self._stretches) > 1

    def trace(self, replaced: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Flow:
        def stand_in(value: Any) -> Any:
            if value is not Tensor:
                return value
            return Symbol(self, self.graph.placeholder(f"input_{len(self.graph.nodes)}"), True)

        inputs = [*map(stand_in, args)], {name: stand_in(value) for name, value in kwargs.items()}
        try:
            result = self._run_unpatched(Path(self._inside[0], step="self"), replaced, *inputs)
            self.graph.output(self._as_argument(result))
            self.reader.check_nothing_changed()
            if self._formatted:
                raise Untraceable("writes a tensor into text")
        except Exception as error:  # If it is the model's own, its real call will raise it.
            why = str(error) if isinstance(error, Untraceable) else "does more than call operators"
            return Flow(None, [], self._hints.compile(), why)
        checks = [guards.compile() for guards, _ in self._stretches]
        for later_check, (_, node) in zip(checks[1:], self._stretches[1:], strict=True):
            node.target = _named(partial(_check_again, later_check), "check_again")
        return Flow(self.graph, checks, self._hints.compile(), "", self._called_as_they_are)

    # ---- Recording

    def _as_argument(self, value: Any) -> Any:
        kind = type(value)
        if kind is Symbol:
            return value.node
        if kind in (tuple, list):
            return kind(map(self._as_argument, value))
        if kind is dict:
            return {self._as_argument(k): self._as_argument(v) for k, v in value.items()}
        if kind is slice:
            return slice(*map(self._as_argument, (value.start, value.stop, value.step)))
        if kind is not Known and is_constant(value):
            return value
        raise Untraceable("passes on an object that is neither a tensor nor a number")

    def record(self, target: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Symbol:
        """Adds a call of a function, or of a method given by its name."""
        kind = "call_method" if isinstance(target, str) else "call_function"
        node = self.graph.create_node(kind, target, *self._as_argument((args, kwargs)))
        node.meta[ORIGIN] = self._names.get(id(self._inside[-1]), "")
        return Symbol(self, node)

    def fetch(self, path: Path, is_tensor: bool = True) -> Symbol:
        """An object that is looked up afresh at each call."""
        if is_tensor:
            self.guards.require("isinstance({0}, Tensor)", path)
        fetched: Any = Symbol(self, self._stretches[-1][1])
        node = fetched[self.guards.fetch(path)].node
        node.meta[FETCHED] = id(path.value)
        node.meta[IS_INTEGER] = is_tensor and path.value.dtype is torch.int64
        return Symbol(self, node, is_tensor)

    def format_later(self, symbol: Symbol) -> str:
        """Text may hold a tensor's shape only as the message of `torch._assert`."""
        self._formatted.append(symbol)
        return "{}"

    # ---- Calls

    def call(self, path: Path, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        callee = path.value
        if isinstance(callee, nn.Module):
            return self._call_module(path, args, kwargs)
        if isinstance(callee, MethodType) and _is_patched_forward(callee):
            self.reader.pin(path.then("{}.__func__", callee.__func__))
            return self._run_forward(path.then("{}.__self__", callee.__self__), args, kwargs)
        if isinstance(callee, MethodType | partial):
            return self.reader.unwrapped(path)(*args, **kwargs)
        self.reader.pin(path)
        if callee in _MODE_QUERIES and not (args or kwargs):
            self.guards.require("{0}() is {1}", Path(callee), answer := callee())
            return answer
        if is_operator(callee) or (callee in (int, float) and type(args[0]) is Symbol):
            return self.record(callee, *args, **kwargs)
        if callee in (*_private.BATCH_NORM_CHECKS.values(), *_private.SYNC_BATCH_NORM_CHECKS):
            return self._record_check(callee, self.fetch(path_of(args[0]), False), *args[1:])
        if callee is _private.graph_assert:
            values, self._formatted = self._formatted, []
            return self._record_check(_assert_formatted if values else callee, *args, *values)
        if callee is _SYNC_FORWARD:
            return self._sync_batch_norm(*args, **kwargs)
        if callee is isinstance:
            return self._is_instance(*args)
        if callee in (getattr, hasattr) and type(args[0]) is Symbol:
            raise Untraceable("branches on a value's type")
        if callee in _PURE_BUILTINS or getattr(math, getattr(callee, "__name__", ""), 0) is callee:
            return callee(*args, **kwargs)
        if not isinstance(callee, FunctionType):
            raise Untraceable(f"calls `{getattr(callee, '__name__', type(callee).__name__)}`")
        tests_for_none = has_test_for_none(callee.__code__)
        result = self.reader.sealed(path)(*args, **kwargs)
        if tests_for_none and self.has_run_unknown_code:
            raise Untraceable("tests for None after a part that has hooks or cannot be traced")
        return result

    def _record_check(self, function: Callable[..., None], *args: Any) -> None:
        self.record(ShapeCheck(function), *args)

    def _sync_batch_norm(self, module: Any, input: Symbol) -> Any:
        if module.training:
            return self.record(sync_batch_norm, input, self.fetch(path_of(module), False))
        return self.call(Path(_private.BatchNormBase.forward), (module, input), {})

    def _is_instance(self, value: Any, kinds: Any) -> bool:
        known = kinds if type(kinds) is tuple else (kinds,)
        classes = tuple(self.reader.pin(path_of(kind)).value for kind in known)
        if type(value) is Known:
            return issubclass(self.reader.type_of(path_of(value)), classes)
        if type(value) is not Symbol:
            return isinstance(value, classes)
        if not value.is_tensor or any(k is not Tensor and issubclass(k, Tensor) for k in classes):
            raise Untraceable("branches on a value's type")
        return issubclass(Tensor, classes)

    def _run_unpatched(
        self, path: Path, replaced: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Runs the `forward` that a patch stands in for: the instance's, or else the class's."""
        if replaced is None:
            return self.reader.class_attribute(path, "forward")(*args, **kwargs)
        return self.call(Path(replaced), (Known(self, path), *args), kwargs)

    def _run_forward(self, path: Path, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        own = self.reader.dictionary(path)
        patch = own.value.get(PATCH)
        if patch is None or not patch.is_in_place(path.value):
            return self.reader.attribute(path, "forward")(*args, **kwargs)
        self.guards.require("{0}['forward'].__func__ is {1}", own, patch.forward)
        return self._run_unpatched(path, patch.replaced, args, kwargs)

    def _trace_into(self, path: Path, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        child = path.value
        if is_observed(child) or not (is_leaf(child) or PATCH in vars(child)):
            raise Untraceable("has hooks, or is not patched")
        own, kind = self.reader.dictionary(path), self.reader.type_of(path)
        extras = " or ".join(f"{{0}}.get({name!r})" for name in _private.CALL_EXTRAS)
        self.guards.require(f"not ({extras})", own)
        self.guards.require("{0}.__call__ is {1}", Path(kind), _PLAIN_CALL)
        if PATCH in own.value:
            self.guards.require(f"{PATCH!r} in {{0}}", own)
        self._inside.append(child)
        try:
            return self._run_forward(path, args, kwargs)
        finally:
            self._inside.pop()

    def _call_module(self, path: Path, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if len(self._inside) > 1:  # A failure here undoes the child that holds this one.
            return self._trace_into(path, args, kwargs)
        # Neither a trace that fails halfway nor a real call could be kept from changing these.
        if any(type(value) in (list, dict) for value in (*args, *kwargs.values())):
            return self._trace_into(path, args, kwargs)
        count, mark, formatted = len(self.graph.nodes), self.guards.mark(), [*self._formatted]
        try:
            return self._trace_into(path, args, kwargs)
        except Exception:
            for node in list(self.graph.nodes)[: count - 1 : -1]:
                self.graph.erase_node(node)
            self.guards.roll_back(mark)
            self._formatted = formatted
        return self._call_as_it_is(path, args, kwargs)

    def _call_as_it_is(self, path: Path, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Symbol:
        child = path.value
        hint = "type({0}) is {1} and {2}({0}) is {3}"
        self._hints.require(hint, path, type(child), is_observed, is_observed(child))
        self._called_as_they_are.append(child)
        result = self.record(_call_child, self.fetch(path, False), *args, **kwargs)
        check = self.graph.call_function(_check_again, (self._root,))
        result.node.meta[CALLS_CHILD] = check.meta[CALLS_CHILD] = True
        self._stretches.append((Guards(), check))
        return result


def _named(function: Any, name: str) -> Callable[..., Any]:
    """A graph writes out its code by its functions' names."""
    function.__name__ = name
    return function


def trace(module: nn.Module, replaced: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Flow:
    """The module's flow for a call with these arguments, where the class Tensor stands for one."""
    return Tracer(module).trace(replaced, args, kwargs)


def trace_usual_call(module: nn.Module) -> Flow:
    """The module's flow for a call with a tensor for each argument that has no default."""
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    replaced = getattr(vars(module).get(PATCH), "replaced", None)
    return trace(module, replaced, [Tensor] * max(len(required), 1), {})
