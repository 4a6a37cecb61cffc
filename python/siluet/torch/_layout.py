"""Has a captured graph's convolutions work channels-last, where nothing else can tell.

Operators that give the same values in any layout pass it on. Before any other operator, and before
the graph's end, a tensor gets back the strides that it has in eager mode.
"""

import math
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node

from siluet.torch import _private
from siluet.torch._aliasing import allocates, is_only_read, is_private
from siluet.torch._operators import NORMS, SMOOTH, arguments_of, changed_by, name_of
from siluet.torch._runtime import Function, is_eager, is_plain, records, with_huge_pages

_CHANNELS_LAST = torch.channels_last

# PyTorch's copy between the layouts takes about this many of oneDNN's reorders. By measurement.
_COST_OF_A_COPY = 2

# Their results do not take their inputs' layout.
_ABSORBING = {"dim", "getattr", "layer_norm", "linear", "new_empty", "numel", "size"}
_RESAMPLING = {"adaptive_avg_pool2d", "avg_pool2d", "interpolate", "max_pool2d"}
_JOINING = {"add", "cat", "div", "mul", "sub"}
_PASSING_ON = _JOINING | {"clamp", "conv2d", "mean", "pad"}
_PASSING_ON |= {"chunk", "getitem", "permute", "split"}
_PASSING_ON |= {"hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "relu", "relu6"}
_PASSING_ON |= SMOOTH | NORMS - _ABSORBING | _RESAMPLING


def _strides(shape: torch.Size, layout: torch.memory_format) -> tuple[int, ...]:
    _, channels, height, width = shape
    if layout is _CHANNELS_LAST:
        return height * width * channels, 1, width * channels, channels
    return channels * height * width, height * width, width, 1


def _copied(x: Tensor, layout: torch.memory_format) -> Tensor:
    return with_huge_pages(torch.empty_like(x, memory_format=layout)).copy_(x)


class _Relay(Function):
    """A copy in another layout, whose gradient gets the first layout back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layout: torch.memory_format) -> Tensor:
        ctx.layout = torch.contiguous_format if layout is _CHANNELS_LAST else _CHANNELS_LAST
        return _copied(x, layout)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        # A batch of gradients, as in a vectorized Jacobian, has no layout of its own.
        return grad.contiguous(memory_format=ctx.layout) if is_plain(grad) else grad, None


class _KeepLayout(Function):
    """An NCHW kernel as it is. A channels-last convolution would give its gradient that layout."""

    @staticmethod
    def forward(_ctx: Any, kernel: Tensor) -> Tensor:
        return kernel

    @staticmethod
    def backward(_ctx: Any, grad: Tensor) -> Tensor:
        return grad.contiguous()


def keeping_layout(kernel: Tensor) -> Tensor:
    return _KeepLayout.run(kernel) if is_eager() and records(kernel) else kernel


def relaid(x: Tensor, layout: torch.memory_format) -> Tensor:
    """x, or its copy, with exactly that layout's strides."""
    if x.stride() == _strides(x.shape, layout):
        return x
    if type(x) in (Tensor, torch.nn.Parameter) and is_eager():
        return _Relay.run(x, layout) if records(x) else _copied(x, layout)
    return x.clone(memory_format=layout)


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _sizes(node: Node) -> list[int]:
    return [*map(_private.size_in_example, _example(node).shape)]


def _eager_layout(node: Node) -> torch.memory_format | None:
    """None unless the node gives images without gaps."""
    x = _example(node)
    if not (isinstance(x, Tensor) and x.dim() == 4):
        return None
    strides, shape = tuple(map(_private.size_in_example, x.stride())), torch.Size(_sizes(node))
    layouts = torch.contiguous_format, _CHANNELS_LAST
    return next((layout for layout in layouts if strides == _strides(shape, layout)), None)


def _takes_any_layout(node: Node) -> bool:
    name = name_of(node)
    if name == "getattr":
        return node.args[1] in ("shape", "ndim", "dtype", "device")
    return name in _ABSORBING | _PASSING_ON and "out" not in node.kwargs


def _can_be_restored(node: Node) -> bool:
    """Whether its users could be given a copy, since no other tensor shares its memory."""
    changed = changed_by(node)
    is_new = allocates(node) or name_of(node) in _RESAMPLING
    is_own = changed is None or is_private(changed, {node})
    return is_new and is_own and _eager_layout(node) is not None


def _nodes_needing_eager_layout(graph: fx.Graph) -> set[Node]:
    needing: set[Node] = set()
    for node in reversed(graph.nodes):
        if not _takes_any_layout(node) or (node in needing and not _can_be_restored(node)):
            needing.update(node.all_input_nodes)
    return needing


def _gains_from_channels_last(node: Node) -> bool:
    x = _example(node)
    return (
        name_of(node) == "conv2d"
        and len(node.args) >= 2
        and _eager_layout(node) is torch.contiguous_format
        and type(x) in _private.TRACED_TYPES
        and x.is_cpu
        and x.dtype in (torch.float32, torch.bfloat16)
    )


def _has_dense_kernel(convolution: Node) -> bool:
    """Other kernels have the same order in both layouts."""
    _, inputs, height, width = _sizes(arguments_of(convolution)["weight"])
    return inputs > 1 and height * width > 1


def _joined_images(node: Node) -> list[Node]:
    """The NCHW inputs of a sum, a product or a concatenation, but for one that it overwrites."""
    return [
        x
        for x in node.all_input_nodes
        if name_of(node) in _JOINING
        and x is not changed_by(node)
        and _eager_layout(x) is torch.contiguous_format
        and _sizes(x)[1] > 1 < math.prod(_sizes(x)[2:])
    ]


class _Plan:
    def __init__(self, graph: fx.Graph) -> None:
        self.convolutions: list[Node] = []  # That will work channels-last.
        self.converted: list[tuple[Node, Any]] = []  # Operators, and which of their inputs.
        self.restored: list[Node] = []
        needing = _nodes_needing_eager_layout(graph)
        changed: set[Node] = set()
        for node in graph.nodes:
            if _gains_from_channels_last(node) and _can_be_restored(node):
                self.convolutions.append(node)
                inputs: Any = node.args[:1]
            elif name_of(node) in _ABSORBING or changed.isdisjoint(node.all_input_nodes):
                continue
            else:
                inputs = _joined_images(node)
            self.converted += [(node, x) for x in inputs if x not in changed]
            if node in needing and _can_be_restored(node):
                self.restored.append(node)
            else:
                changed.add(node)
        # One copy of such a tensor serves all its readers. A view could change through its base.
        self.unchanging = {
            x
            for _, x in self.converted
            if _can_be_restored(x) and is_only_read(x, may_be_returned=True)
        }

    def pays(self) -> bool:
        """oneDNN reorders a convolution's images, unless they are channels-last already."""
        spared = [*self.convolutions, *(node.args[0] for node in self.convolutions)]
        copied = [*self.restored, *self.unchanging]
        copied += [x for _, x in self.converted if x not in self.unchanging]
        copied += [node.args[1] for node in self.convolutions if _has_dense_kernel(node)]
        return _elements(spared) > _COST_OF_A_COPY * _elements(copied)


def _elements(nodes: list[Any]) -> int:
    return sum(math.prod(_sizes(node)) for node in nodes)


def prefer_channels_last(graph: fx.Graph) -> None:
    """Rewrites one of Dynamo's graphs in place, if that spares more copies than it adds."""
    plan = _Plan(graph)
    if not plan.pays():
        return
    for node in filter(_has_dense_kernel, plan.convolutions):
        with graph.inserting_before(node):
            node.update_arg(1, graph.call_function(keeping_layout, (node.args[1],)))
    copies: dict[Node, Node] = {}
    for node, x in plan.converted:
        if x not in copies or x not in plan.unchanging:
            with graph.inserting_before(node):
                copies[x] = graph.call_function(relaid, (x, _CHANNELS_LAST))
        node.replace_input_with(x, copies[x])
    for node in plan.restored:
        with graph.inserting_after(node):
            copy = graph.call_function(relaid, (node, _eager_layout(node)))
        node.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
