"""Runs a chain of convolution blocks in one native call, where nothing takes a gradient.

On one image, choosing a block's kernel in Python takes as long as the kernel does. So the first run
is recorded. Later ones repeat its calls, on whatever the weights and the images then hold.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node
from torch.utils.weak import WeakTensorKeyDictionary

from siluet._core import kernels
from siluet.torch import _private
from siluet.torch._conv import Deferred, recording
from siluet.torch._conv_ops import Gives, bind
from siluet.torch._conv_rules import CONV_RULES
from siluet.torch._expressions import Maybe
from siluet.torch._fusion import Fusion, as_function
from siluet.torch._runtime import CPU_EXECUTOR, PLAIN_TYPES, is_unwatched

# A larger result makes Python's share small, and should have PyTorch's allocator and huge pages.
_MOST_BYTES = 8 << 20


def _tensors_in(value: Any) -> Sequence[Any]:
    return (value.x, *value.stage.tensors) if type(value) is Deferred else (value,)


class _Recorder(fx.Interpreter):
    """Runs a chain's graph, and numbers its tensors as kernels.ConvProgram does."""

    def __init__(self, graph: fx.Graph) -> None:
        super().__init__(torch.nn.Module(), graph=graph)
        self.extra_traceback = False
        self.numbers = WeakTensorKeyDictionary()
        self.inputs = 0
        self.steps: list[tuple[Any, list[int], int, bool]] = []
        self.unfit: set[Node] = set()  # Whatever did more than call kernels on known tensors.
        self.deferring: list[Node] = []

    def run_node(self, node: Node) -> Any:
        if node.op == "call_function":
            return self._run_block(node)
        value = super().run_node(node)
        if node.op == "placeholder":
            self.inputs += 1
            if type(value) in PLAIN_TYPES and value not in self.numbers:
                self.numbers[value] = self.inputs
            else:
                self.unfit.update(node.users)
        return value

    def _run_block(self, node: Node) -> Any:
        declines, calls = node.target.declines, []  # type: ignore[var-annotated]
        recording.calls = calls
        try:
            value = super().run_node(node)
        finally:
            recording.calls = None
        is_fit = node.target.declines == declines
        for call, after, result in calls:
            reads = self._numbers_of([*call.tensors, *after.tensors])
            is_fit &= call.gives in (Gives.IMAGES, Gives.POOLED) and result.nbytes <= _MOST_BYTES
            is_fit &= -1 not in reads and result.is_cpu
            self.steps.append((bind(call, after), reads, result.nbytes, call.gives is Gives.POOLED))
            self.numbers[result] = self.inputs + len(self.steps)
        if not is_fit or -1 in self._numbers_of(_tensors_in(value)):
            self.unfit.add(node)
            # They will be the inputs of another chain, and so do not make its blocks unfit.
            self.numbers.update((x, 0) for x in _tensors_in(value) if isinstance(x, Tensor))
        if type(value) is Deferred:
            self.deferring.append(node)
        return value

    def _numbers_of(self, tensors: Iterable[Maybe]) -> list[int]:
        return [0 if x is None else self.numbers.get(x, -1) for x in tensors]

    def left_out(self) -> set[Node]:
        """Only tensors can enter or leave a chain, so blocks that a Deferred joins go together."""
        pairs = [(node, next(iter(node.users))) for node in self.deferring]
        unfit = self.unfit | {node for node, user in pairs if user.op == "output"}
        for pair in pairs + pairs[::-1]:
            if not unfit.isdisjoint(pair):
                unfit.update(pair)
        return {node for node in unfit if node.op == "call_function"}


class _Replay:
    def __init__(
        self, recorder: _Recorder, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.fits = _private.test_for_likeness(*inputs)
        self._forms = [(x.shape, x.stride(), x.dtype) for x in outputs]
        numbers = [recorder.numbers[x] for x in outputs]
        self._program = kernels.ConvProgram(len(inputs), recorder.steps, numbers)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = [
            inputs[0].new_empty_strided(shape, strides, dtype=dtype)
            for shape, strides, dtype in self._forms
        ]
        self._program.run(inputs, outputs, CPU_EXECUTOR)
        return outputs


class Chain:
    """Stands for consecutive blocks, and gives a list of the results that are used after them."""

    __name__ = "chain"  # A graph names its nodes by this.

    def __init__(self, graph: fx.Graph) -> None:
        self._graph, self._in_turn = graph, as_function(graph)
        self._replay: _Replay | None = None
        self._in_pieces: Callable[..., Any] | None = None

    def __call__(self, *inputs: Any) -> Any:
        if self._in_pieces:
            return self._in_pieces(*inputs)
        if torch.is_grad_enabled() or not is_unwatched():
            return self._in_turn(*inputs)
        if (replay := self._replay) and replay.fits(*inputs):
            return replay(inputs)

        recorder = _Recorder(self._graph)
        outputs = recorder.run(*inputs)
        if left_out := recorder.left_out():
            pieces, copies = fx.Graph(), {}  # type: ignore[var-annotated]
            pieces.output(pieces.graph_copy(self._graph, copies))
            chain_blocks(pieces, {copies[node] for node in left_out})
            self._in_pieces = as_function(pieces)
        else:
            self._replay = _Replay(recorder, inputs, outputs)
        return outputs


def _replace_by_chain(blocks: Sequence[Node]) -> None:
    graph, inner, members = blocks[0].graph, fx.Graph(), set(blocks)
    read = (node for block in blocks for node in block.all_input_nodes)
    inputs = list(dict.fromkeys(node for node in read if node not in members))
    outputs = [block for block in blocks if not members.issuperset(block.users)]
    copies = {node: inner.placeholder(f"input_{i}") for i, node in enumerate(inputs)}
    for block in blocks:
        copies[block] = inner.node_copy(block, copies.__getitem__)
    inner.output([copies[block] for block in outputs])

    with graph.inserting_before(blocks[0]):
        results = fx.Proxy(graph.call_function(Chain(inner), tuple(inputs)))
        for i, block in enumerate(outputs):
            block.replace_all_uses_with(results[i].node)
    for block in reversed(blocks):
        graph.erase_node(block)


def chain_blocks(graph: fx.Graph, left_out: Collection[Node] = ()) -> None:
    """Rewrites a fused graph in place."""

    def is_link(node: Node) -> bool:
        is_block = isinstance(node.target, Fusion) and node.target.rule in CONV_RULES
        return is_block and bool(node.users) and node not in left_out

    for are_links, nodes in groupby(list(graph.nodes), is_link):
        if are_links:
            _replace_by_chain(list(nodes))
