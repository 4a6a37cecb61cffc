"""A patched module's calls: each runs a fused graph of its data flow, or else its own `forward`."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from siluet.torch import _private
from siluet.torch._backend import keep_kernels
from siluet.torch._fusion import as_function
from siluet.torch._guards import Check, is_constant
from siluet.torch._rewrite import fuse
from siluet.torch._runtime import FEWEST_ELEMENTS, PLAIN_TYPES, has_fewer_elements, is_eager
from siluet.torch._tracing import PATCH, trace

# Past these, a module's arguments or settings change too often for tracing to pay.
_MOST_SIGNATURES = 16
_MOST_PLANS_A_SIGNATURE = 16

# Work that has to wait until a patched module is next called.
before_next_call: list[Callable[[], None]] = []

_hooked_in_forward = False


def _is_hooked_globally() -> bool:
    """As it was in the forward pass, which a checkpoint must repeat during backward."""
    global _hooked_in_forward
    hooked = bool(_private.has_global_hooks())
    if hooked is not _hooked_in_forward and not _private.is_in_backward():
        _hooked_in_forward = hooked
    return _hooked_in_forward


def _may_fuse(module: nn.Module) -> bool:
    while before_next_call:
        before_next_call.pop()()
    return (
        is_eager()
        and not (_private.is_python_intercepted() or _is_hooked_globally())
        and PATCH in module.__dict__  # Another tool's wrapper may outlast `unpatch`.
    )


def disguised_as(original: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with the signature, source and globals of `original`. It may use no globals.

    TorchScript then compiles the original. The code is a copy, since Dynamo limits how often it
    compiles any one piece of code.
    """
    globals_ = getattr(original, "__globals__", function.__globals__)
    copy = FunctionType(function.__code__.replace(), globals_, closure=function.__closure__)
    return functools.update_wrapper(copy, original)


class _Plan(NamedTuple):
    checks: Sequence[Check]
    hints: Check
    run: Callable[..., Any] | None  # None where the module's own code is to run.
    why_untraceable: str

    def fetch(self, module: nn.Module) -> tuple[Any, ...] | None:
        """What the graph first takes from the module. None if the plan is no longer right."""
        for check in self.checks[1:]:
            if check(module) is None:
                return None
        return self.checks[0](module) if self.checks else ()


def _signature_of(value: Any) -> object:
    """The class Tensor for a tensor, and None for what a graph can neither take nor build in."""
    if type(value) in PLAIN_TYPES:
        return Tensor
    return (type(value), value) if is_constant(value) else None


class Patch:
    """What patching gives a module. It holds nothing of the module's, so copies share it."""

    def __init__(self, module: nn.Module, replaced: FunctionType | None, recompute: bool) -> None:
        self.replaced = replaced  # A `forward` that was the instance's own, and not its class's.
        self.recompute = recompute
        self.why_untraceable = ""  # Of the latest call that was large enough to try.
        # All processes must take the same way through SyncBatchNorm, whatever their inputs' sizes.
        self._fewest_elements = 0 if isinstance(module, nn.SyncBatchNorm) else FEWEST_ELEMENTS
        self._plans: dict[Hashable, list[_Plan]] = {}
        self._checkpointed: dict[Hashable, tuple[int, _Plan]] = {}  # With the module's `id`.
        choose = self._choose

        def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            function, args, kwargs = choose(module, args, kwargs)
            return function(module, *args, **kwargs)

        self.forward = disguised_as(replaced or type(module).forward, forward)

    def is_in_place(self, module: nn.Module) -> bool:
        """Whether nothing has replaced or wrapped this patch's `forward` on the module."""
        return getattr(vars(module).get("forward"), "__func__", None) is self.forward

    def _choose(self, module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
        """The function to run, and its arguments after the module."""
        if torch.compiler.is_compiling():
            keep_kernels()
        elif self._has_large_input(args or kwargs.values()) and _may_fuse(module):
            values = *args, *kwargs.values()
            run, fetched = self._plan_for(module, args, kwargs, values)
            if run and fetched is not None:
                return run, (fetched, *(v for v in values if type(v) in PLAIN_TYPES)), {}
        return self.replaced or type(module).forward, args, kwargs

    def _has_large_input(self, values: Iterable[Any]) -> bool:
        for x in values:  # A plain loop, since this runs at every call of every module.
            if type(x) in PLAIN_TYPES and not has_fewer_elements(x, self._fewest_elements):
                return True
        return False

    def _plan_for(
        self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], values: Any
    ) -> tuple[Callable[..., Any] | None, Any]:
        signature = module.training, *kwargs, *map(_signature_of, values)
        plans = self._plans.get(signature)
        if plans is None:
            if None in signature or len(self._plans) == _MOST_SIGNATURES:
                self.why_untraceable = "takes something other than tensors and fixed numbers"
                return None, None
            plans = self._plans[signature] = []
        is_checkpointing = _private.is_checkpointing()
        if is_checkpointing and _private.is_in_backward():
            # The second run must save what the first did, even if a hook has since been removed.
            owner, plan = self._checkpointed.get(signature, (None, None))
            if plan and owner == id(module) and (fetched := plan.fetch(module)) is not None:
                return plan.run, fetched
        for plan in plans:
            if plan.hints(module) is not None and (fetched := plan.fetch(module)) is not None:
                break
        else:
            if len(plans) == _MOST_PLANS_A_SIGNATURE:
                self.why_untraceable = "has settings that keep changing"
                return None, None
            plans.append(plan := self._new_plan(module, args, kwargs))
            fetched = plan.fetch(module)
        if is_checkpointing:
            self._checkpointed[signature] = id(module), plan
        self.why_untraceable = plan.why_untraceable
        return plan.run, fetched

    def _new_plan(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Plan:
        def abstract(value: Any) -> Any:
            return Tensor if type(value) in PLAIN_TYPES else value

        keywords = {name: abstract(value) for name, value in kwargs.items()}
        flow = trace(module, self.replaced, [*map(abstract, args)], keywords)
        is_worth_running = flow.graph is not None and fuse(flow.graph, recompute=self.recompute)
        run = as_function(flow.graph) if is_worth_running else None
        return _Plan(flow.checks, flow.hints, run, flow.why_untraceable)
