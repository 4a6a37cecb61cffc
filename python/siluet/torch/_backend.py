"""`torch.compile(model, backend="siluet")`, and the kernels within Inductor's graphs."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import checkpoint, noop_context_fn

from siluet.torch import _private
from siluet.torch._layout import prefer_channels_last
from siluet.torch._replay import chain_blocks
from siluet.torch._rewrite import fuse

__all__ = ["backend"]

_OPTIONS = ("recompute", "inductor")


def _graphs_in(module: fx.GraphModule) -> list[fx.GraphModule]:
    """A checkpointed region, for one, is a graph of its own within the module."""
    return [part for part in module.modules() if isinstance(part, fx.GraphModule)]


def _detach_new_tensors(graph: fx.Graph) -> None:
    """`x.new_empty` needs only x's type and device, but as a user would keep x out of a fusion."""
    for node in graph.find_nodes(op="call_method", target="new_empty"):
        if type(example := node.meta.get("example_value")) in _private.TRACED_TYPES:
            options = {**node.kwargs, "dtype": example.dtype, "device": example.device}
            with graph.inserting_before(node):
                empty = graph.call_function(torch.empty, node.args[1:], options)
            node.replace_all_uses_with(empty, propagate_meta=True)
            graph.erase_node(node)


def _remove_usage_logging(graph: fx.Graph) -> None:
    """torchvision logs within its residual blocks, and the call would look like an effect."""
    for node in list(graph.nodes):
        if _private.is_usage_logging(node):
            graph.erase_node(node)


def _fuse_everywhere(module: fx.GraphModule, for_inductor: bool, recompute: bool = False) -> None:
    for part in _graphs_in(module):
        if not for_inductor:
            _remove_usage_logging(part.graph)
            _detach_new_tensors(part.graph)
            prefer_channels_last(part.graph)
        fuse(part.graph, recompute=recompute, for_inductor=for_inductor)
        if not (for_inductor or torch.is_grad_enabled()):
            chain_blocks(part.graph)
        part.recompile()


def _run_checkpointed(region: fx.GraphModule, *inputs: Any, **_settings: Any) -> Any:
    """Dynamo's own operator counts on a compiler. Run eagerly, it would not repeat dropout."""
    context = _private.checkpoint_context(region) or noop_context_fn
    # A checkpoint refuses arguments that the region changes, as BatchNorm does its counter.
    places = [i for i, x in enumerate(inputs) if getattr(x, "requires_grad", False)]
    others = [None if i in places else x for i, x in enumerate(inputs)]

    def run(*differentiable: torch.Tensor) -> Any:
        given = dict(zip(places, differentiable, strict=True))
        return region.forward(*(given.get(i, x) for i, x in enumerate(others)))

    return checkpoint(run, *(inputs[i] for i in places), use_reentrant=False, context_fn=context)


def _restore_checkpoints(module: fx.GraphModule) -> None:
    for part in _graphs_in(module):
        for node in filter(_private.is_checkpoint, part.graph.nodes):
            node.target = _run_checkpointed
        part.recompile()


def backend(
    module: fx.GraphModule,
    example_inputs: list[Any],
    options: Mapping[str, bool] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The back end that `torch.compile` knows as "siluet".

    The option "recompute" is `patch`'s. With "inductor", Inductor compiles what the rules leave.
    """
    options = options or {}
    if mode is not None:
        raise ValueError(
            f"the mode {mode!r} is Inductor's; siluet's back end has the options {_OPTIONS}"
        )
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"siluet's back end has the options {_OPTIONS}, and not {sorted(unknown)}")
    for_inductor = options.get("inductor", False)
    if not _private.MISSING:
        _fuse_everywhere(
            module, recompute=options.get("recompute", False), for_inductor=for_inductor
        )
    if for_inductor:
        return _private.inductor(module, example_inputs)
    _restore_checkpoints(module)
    return module.forward


def _fuse_on_cpu(module: fx.GraphModule) -> None:
    """On a GPU, Inductor's own gated kernels are at the memory limit too."""
    examples = (node.meta.get("example_value") for node in module.graph.nodes)
    if all(x.is_cpu for x in examples if isinstance(x, torch.Tensor)):
        _fuse_everywhere(module, for_inductor=True)


@_private.run_while_tracing
def keep_kernels() -> None:
    """Called as Dynamo traces a patched module. Exports and other compilers are left alone."""
    if not (_private.MISSING or torch.compiler.is_exporting()):
        _private.precede_inductor(_fuse_on_cpu)
