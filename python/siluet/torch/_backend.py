"""`torch.compile(model, backend="siluet")`, and the kernels within Inductor's graphs."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

from siluet.torch import _private
from siluet.torch._rewrite import fuse

__all__ = ["backend"]

_OPTIONS = ("recompute", "inductor")


def _fuse_everywhere(module: fx.GraphModule, **options: bool) -> None:
    """A checkpointed region, for one, is a graph of its own within the module."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            fuse(part.graph, **options)
            part.recompile()


def backend(
    module: fx.GraphModule, example_inputs: list[Any], options: Mapping[str, bool] | None = None
) -> Callable[..., Any]:
    """The back end that `torch.compile` knows as "siluet".

    The option "recompute" is `patch`'s. With "inductor", Inductor compiles what the rules leave.
    """
    options = options or {}
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"siluet's back end has the options {_OPTIONS}, and not {sorted(unknown)}")
    for_inductor = options.get("inductor", False)
    if not _private.MISSING:
        _fuse_everywhere(
            module, recompute=options.get("recompute", False), for_inductor=for_inductor
        )
    return _private.inductor(module, example_inputs) if for_inductor else module.forward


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
