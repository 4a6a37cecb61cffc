"""One match of a rule, as a graph calls it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import torch
from torch import Tensor, fx

from siluet.torch._conv import Deferred
from siluet.torch._operators import CASTS, arguments_of, changed_by, name_of, origin_of
from siluet.torch._private import TRACED_TYPES, is_transforming
from siluet.torch._recompute import sparing_input
from siluet.torch._rules import Rule
from siluet.torch._runtime import PLAIN_TYPES, has_fewer_elements, lowering


def as_function(graph: fx.Graph) -> Callable[..., Any]:
    return fx.GraphModule({}, graph).forward


def _result_type(graph: fx.Graph, input_types: Sequence[Any]) -> torch.dtype | None:
    """The type of a graph's first result, from its inputs' types.

    None if it casts to anything but its first input's type or a wider float32: rounding may then be
    what the model is after.
    """
    types: dict[Any, Any] = dict(zip(graph.nodes, input_types, strict=False))
    harmless = {input_types[0], torch.promote_types(input_types[0], torch.float32)}
    *operators, output = list(graph.nodes)[len(input_types) :]
    for node in operators:
        arguments = arguments_of(node)
        types[node] = types[arguments["input"]] if isinstance(arguments["input"], fx.Node) else None
        if name_of(node) in CASTS:
            target = arguments.get("dtype", arguments.get("other", torch.float32))
            types[node] = types[target] if isinstance(target, fx.Node) else target
            if types[node] not in harmless:
                return None
        elif name_of(node) in ("add", "mul", "div") and changed_by(node) is None:
            operands = [types[operand] for operand in node.all_input_nodes if types[operand]]
            types[node] = reduce(torch.promote_types, operands)
    return types[output.all_input_nodes[0]]


def _type_of(value: Any) -> torch.dtype | None:
    return value if type(value) is torch.dtype else getattr(value, "dtype", None)


class Fusion:
    """Runs the rule's replacement or, where that declines, the operators that it stands for.

    It is called with those operators' inputs, x first, and with the pattern's names as keywords.
    """

    def __init__(
        self,
        rule: Rule,
        constants: Mapping[str, Any],
        operators: fx.Graph,
        fuse_otherwise: Callable[[fx.Graph], object],
    ) -> None:
        self.rule, self.operators = rule, operators
        self.__name__ = rule.replacement.__name__  # A graph names its nodes by this.
        self.has_activation = "activation" in constants
        self.declines = 0
        self.spares_input = False  # Whether a deferred x that must be finished is not kept.
        self._replacement = partial(rule.replacement, **constants)
        self._fuse_otherwise = fuse_otherwise
        self._result_types: dict[tuple[Any, ...], torch.dtype | None] = {}

    @property
    def origin(self) -> str:
        """The name of the last operator's module, within the one that was traced."""
        *_, last, _output = self.operators.nodes
        return origin_of(last)

    @cached_property
    def _unfused(self) -> Callable[..., Any]:
        return as_function(self.operators)

    @cached_property
    def _fused_otherwise(self) -> Callable[..., Any]:
        graph = fx.Graph()
        graph.output(graph.graph_copy(self.operators, {}))
        self._fuse_otherwise(graph)
        return as_function(graph)

    def _result_type(self, inputs: tuple[Any, ...]) -> torch.dtype | None:
        types = tuple(map(_type_of, inputs))
        if types not in self._result_types:
            self._result_types[types] = _result_type(self.operators, types)
        return self._result_types[types]

    def __call__(self, *inputs: Any, **names: Any) -> Any:
        x, result_type = inputs[0], partial(self._result_type, inputs)
        if type(x) is Deferred:
            result = self._replacement(**names)
        elif not isinstance(x, Tensor) or has_fewer_elements(x, self.rule.fewest_elements):
            return self._decline(self._unfused, *inputs)
        elif type(x) in PLAIN_TYPES and not x.is_nested:
            result = self._replacement(result_type=result_type, **names)
        elif type(x) in TRACED_TYPES and not is_transforming():
            with lowering():
                result = self._replacement(result_type=result_type, **names)
        else:
            return self._decline(self._unfused, *inputs)
        return self._decline(self._fused_otherwise, *inputs) if result is None else result

    def _decline(self, operators: Callable[..., Any], x: Any, *others: Any) -> Any:
        self.declines += 1
        if type(x) is not Deferred:
            return operators(x, *others)
        return (sparing_input(operators) if self.spares_input else operators)(x.finish(), *others)
