"""Applies the rules to a graph of operators, wherever that cannot change what it computes."""

import operator
from collections.abc import Sequence

from torch import fx
from torch.fx import Node

from siluet.torch import _replacements
from siluet.torch._conv_rules import CONV_RULES
from siluet.torch._fusion import Fusion
from siluet.torch._group import Group, nodes_in, products_after
from siluet.torch._operators import (
    FUSION_IN_PLACE,
    arguments_of,
    name_of,
)
from siluet.torch._patterns import ANYTHING, Match, is_number
from siluet.torch._recompute import sparing_input
from siluet.torch._rules import RECOMPUTING_RULE, RULES, Rule, dropout

_ANY_DROPOUT = dropout(ANYTHING, training=ANYTHING)
_CHEAP_TO_REPEAT = (_replacements.gated_unit, _replacements.row_norm)  # Beside a product.


def _replace(group: Group, rule: Rule, rules: Sequence[Rule]) -> None:
    variables = {name: value for name, value in group.names.items() if nodes_in(value)}
    constants = {name: value for name, value in group.names.items() if name not in variables}
    constants["context"] = context = group.context()
    others = [other for other in rules if other is not rule]
    fusion = Fusion(rule, constants, group.copy(), lambda graph: _apply(graph, others))

    graph = group.last.graph
    with graph.inserting_before(group.last):
        result = graph.call_function(fusion, tuple(group.inputs), variables)
        result.meta[FUSION_IN_PLACE] = context.writes_to_x
        if group.second_result is not None:
            result, second = (graph.call_function(operator.getitem, (result, i)) for i in (0, 1))
            group.second_result.replace_all_uses_with(second, lambda user: user not in group.nodes)
            if not second.users:
                graph.erase_node(second)
    group.last.replace_all_uses_with(result)
    for node in reversed(group.in_order):
        graph.erase_node(node)


def _first_sound_match(node: Node, rules: Sequence[Rule]) -> tuple[Group, Rule] | None:
    for rule in rules:
        for match in rule.pattern.matches(node, Match()):
            if (group := Group(match)).is_sound_for(rule):
                return group, rule
    return None


def _apply(graph: fx.Graph, rules: Sequence[Rule]) -> None:
    """It goes backwards, so that it meets a large pattern's last operator before its parts."""
    taken: set[Node] = set()
    for node in list(graph.nodes)[::-1]:
        if node in taken or not arguments_of(node) or name_of(node) == "getitem":
            continue
        if found := _first_sound_match(node, rules):
            taken |= found[0].nodes
            _replace(*found, rules)


def _remove_idle_dropout(graph: fx.Graph) -> None:
    """Dropout that drops nothing returns its input, and would only break up patterns."""
    for node in list(graph.nodes):
        if next(_ANY_DROPOUT.matches(node, Match()), None):
            x, p, training = (arguments_of(node)[name] for name in ("input", "p", "training"))
            if is_number(p) and 0 <= p <= 1 and (p == 0 or training is False):
                node.replace_all_uses_with(x)
                graph.erase_node(node)


def fusions_in(graph: fx.Graph) -> list[Fusion]:
    targets = (getattr(node.target, "spared", node.target) for node in graph.nodes)
    return [target for target in targets if isinstance(target, Fusion)]


def _spare_inputs(graph: fx.Graph, recompute: bool) -> None:
    """Has products repeat the gated units and row norms before them, or else any block."""
    consumers: set[Node] = set()
    for node in graph.nodes:
        if not isinstance(node.target, Fusion):
            continue
        if recompute or node.target.rule.replacement in _CHEAP_TO_REPEAT:
            consumers |= products_after(node, with_convolutions=recompute)
    for node in consumers:
        if isinstance(node.target, Fusion):
            node.target.spares_input = True
        node.target = sparing_input(node.target)


def fuse(graph: fx.Graph, *, recompute: bool = False, for_inductor: bool = False) -> bool:
    """Rewrites the graph in place, and says whether it is now worth running."""
    _remove_idle_dropout(graph)
    # Inductor chooses the convolutions' layout and kernels itself.
    rules = RULES if for_inductor else (*CONV_RULES, *RULES)
    _apply(graph, (RECOMPUTING_RULE, *rules) if recompute else rules)
    if not for_inductor:
        _spare_inputs(graph, recompute)
    return bool(fusions_in(graph))
