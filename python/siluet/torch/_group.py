"""The operators of one match, and whether one call can safely take their place."""

from collections.abc import Iterator
from typing import Any

from torch import fx
from torch.fx import Node

from siluet.torch import _replacements
from siluet.torch._aliasing import (
    IS_CONFINED,
    IS_PRIVATE,
    is_confined,
    is_only_read,
    is_private,
    owner_of,
    readers_of,
)
from siluet.torch._conv_replacements import squeeze_and_excitation
from siluet.torch._fusion import Fusion
from siluet.torch._operators import (
    CASTS,
    CONVOLUTIONS,
    ORIGIN,
    changed_by,
    has_effects,
    is_call_of_child,
    is_counter,
    is_product,
    name_of,
    origin_of,
)
from siluet.torch._patterns import Match
from siluet.torch._replacements import Context
from siluet.torch._rules import SECOND_RESULT, Rule

_REPLACING_IN_PLACE = (_replacements.lone_activation, _replacements.dropout)

# A key of `meta`, for the result of a graph that was cut out of another. If a convolution is left
# to PyTorch, its BatchNorm can so still join the passes behind it.
_FEEDS_EXCITATION = "siluet_feeds_excitation"


def _is_convolution(node: Node) -> bool:
    return name_of(node) in CONVOLUTIONS or _takes_deferred(node)


def _takes_deferred(node: Node) -> bool:
    return isinstance(node.target, Fusion) and node.target.rule.takes_deferred


def _is_excitation_or_end(node: Node) -> bool:
    return node.op == "output" or node.target.rule.replacement is squeeze_and_excitation


def _between(first: Node, last: Node) -> Iterator[Node]:
    while first is not last and (first := first.next) is not last:
        yield first


def _changes_nothing_older(node: Node, than: Node) -> bool:
    """Whether it only counts a batch, or fills a tensor that is made after that other node."""
    target = changed_by(node)
    if is_counter(target):
        return name_of(node) == "add"
    while isinstance(target, Node) and changed_by(target) is not None:
        target = changed_by(target)
    return name_of(target) in ("empty", "new_empty", "rand") and target > than


def products_after(node: Node, with_convolutions: bool = False) -> set[Node]:
    """Those whose first argument is the node's first result, or may be a view of it."""
    found = set()
    for user in node.users:
        if not user.args or user.args[0] is not node:
            continue
        if is_product(user) or (with_convolutions and _is_convolution(user)):
            found |= {user} if user.op == "call_function" else set()
        elif name_of(user) in CASTS | {"contiguous", "getitem", "reshape", "view"}:
            is_second_result = isinstance(node.target, Fusion) and user.args[1:] == (1,)
            found |= set() if is_second_result else products_after(user, with_convolutions)
    # A write through `.data` leaves no sign, so only the graph can show that there is none.
    return found if found and is_only_read(node, may_be_returned=True) else set()


def nodes_in(value: Any) -> list[Node]:
    found: list[Node] = []
    fx.map_arg(value, found.append)
    return found


class Group:
    """The operators of one match. A fusion would take the place of the last."""

    def __init__(self, match: Match) -> None:
        self.nodes, self.in_order = match.nodes, sorted(match.nodes)
        self.last = self.in_order[-1]
        self.second_result = match.values.get(SECOND_RESULT)
        self.names = {name: v for name, v in match.values.items() if not name.startswith("_")}
        self.x = self.names["x"]
        read = (node for member in self.in_order for node in member.all_input_nodes)
        self.inputs = list(dict.fromkeys([self.x, *(n for n in read if n not in self.nodes)]))

    def writes_to_x(self) -> bool:
        """Whether it is one operator that changes x where others can see that."""
        is_lone = len(self.nodes) == 1
        return is_lone and changed_by(self.last) is self.x and not is_private(self.x, self.nodes)

    def hides_its_steps(self) -> bool:
        """Whether nothing else needs a value that the fusion would not make, or make too late."""
        if any(node in self.nodes for node in nodes_in(self.names)):
            return False
        return all(
            user in self.nodes or (node is self.second_result and user > self.last)
            for node in self.in_order[:-1]
            for user in node.users
        )

    def changes_only_its_own(self) -> bool:
        """Whether whatever it changes in place is private to it, and is not read again."""
        return all(
            is_private(changed, self.nodes) and max(readers_of(changed)) is node
            for node in self.in_order
            if (changed := changed_by(node)) is not None
        )

    def can_wait(self) -> bool:
        """Whether the earlier operators may run as late as the last, where the fusion will."""
        others = [node for node in _between(self.in_order[0], self.last) if node not in self.nodes]
        can_move = all(self._can_precede(node) for node in others if has_effects(node))
        return can_move and not any(map(self._reads_running_statistics, others))

    def _reads_running_statistics(self, node: Node) -> bool:
        """Those of the match's BatchNorm, which the fusion would update too late."""
        statistics = nodes_in([self.names.get("running_mean"), self.names.get("running_var")])
        return not {*map(owner_of, statistics)}.isdisjoint(map(owner_of, node.all_input_nodes))

    def _can_precede(self, node: Node) -> bool:
        """Whether that node, which has effects, may run before the operators that it follows."""
        if is_call_of_child(node):
            return self._is_hidden_from(node)
        previous = max(member for member in self.in_order if member < node)
        is_counted_input = is_counter(changed_by(node)) and changed_by(node) in self.inputs
        return _changes_nothing_older(node, previous) and not is_counted_input

    def may_defer(self) -> bool:
        """Whether the result's one user could finish it, with nothing changed meanwhile."""
        if self.last.meta.get(_FEEDS_EXCITATION):
            return True
        user, *others = self.last.users or [None]
        if others or user is None or not _takes_deferred(user):
            return False
        names = {name for name, value in user.kwargs.items() if self.last in nodes_in(value)}
        later = filter(has_effects, _between(self.last, user))
        return names == {"x"} and all(_changes_nothing_older(node, self.last) for node in later)

    def feeds_excitation(self) -> bool:
        return self.may_defer() and all(map(_is_excitation_or_end, self.last.users))

    def _is_hidden_from(self, child: Node) -> bool:
        """Whether that child has no way to what the operators before it read."""
        earlier = (member for member in self.in_order if member < child)
        return all(
            is_private(node, self.nodes)
            or (is_call_of_child(node) and readers_of(node) <= self.nodes)
            for member in earlier
            for node in member.all_input_nodes
            if node not in self.nodes
        )

    def is_sound_for(self, rule: Rule) -> bool:
        if rule.must_defer and not self.may_defer():
            return False
        if self.writes_to_x():
            return rule.replacement in _REPLACING_IN_PLACE
        return self.hides_its_steps() and self.changes_only_its_own() and self.can_wait()

    def context(self) -> Context:
        tensors = {name: self.names.get(name) for name in ("x", "other", "up")}
        confined = {name for name, node in tensors.items() if is_confined(node)}
        if all(map(is_confined, self.names.get("parts", [None]))):
            confined.add("parts")
        return Context(
            writes_to_x=self.writes_to_x(),
            private={name for name, node in tensors.items() if is_private(node, self.nodes)},
            confined=confined,
            hides_sum=is_confined(self.second_result),
            feeds_a_product=bool(products_after(self.last)),
            may_defer=self.may_defer(),
            feeds_excitation=self.feeds_excitation(),
        )

    def copy(self) -> fx.Graph:
        graph = fx.Graph()
        copies = {node: graph.placeholder(f"input_{i}") for i, node in enumerate(self.inputs)}
        for node, copy in copies.items():
            copy.meta = {IS_PRIVATE: is_private(node, self.nodes), IS_CONFINED: is_confined(node)}
        for node in self.in_order:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {ORIGIN: origin_of(node)}
        result = copies[self.last]
        result.meta[_FEEDS_EXCITATION] = self.feeds_excitation()
        graph.output(result if self.second_result is None else (result, copies[self.second_result]))
        return graph
