"""Who can see a node's tensor, and who may change it."""

from collections.abc import Set
from typing import Any

from torch.fx import Node

from siluet.torch._operators import (
    CONVOLUTIONS,
    FETCHED,
    FUSION_IN_PLACE,
    NORMS,
    SMOOTH,
    changed_by,
    is_product,
    name_of,
)

# Keys of `meta`, for the inputs of a graph that was cut out of another. They say what held there.
IS_PRIVATE = "siluet_is_private"
IS_CONFINED = "siluet_is_confined"

_ALLOCATING = {"add", "cat", "clamp", "div", "mean", "mul", "pow", "rsqrt", "sqrt", "square", "sub"}
_ALLOCATING |= {"relu", "relu6", "leaky_relu", "hardtanh", "hardsigmoid", "hardswish"}
_ALLOCATING |= CONVOLUTIONS | NORMS | SMOOTH
_READING_NO_VALUES = {"dim", "numel", "size", "check"}


def allocates(node: Node) -> bool:
    """Whether its result shares no memory with its inputs, unless it works in place."""
    return name_of(node) in _ALLOCATING or is_product(node) or FUSION_IN_PLACE in node.meta


def owner_of(node: Node) -> object:
    """Stands for the tensor that the node is, or may be a view of."""
    while FETCHED not in node.meta and not allocates(node) and node.all_input_nodes:
        node = node.all_input_nodes[0]
    return node.meta.get(FETCHED, node)


def readers_of(node: Node) -> set[Node]:
    """The users that look at more than its shape or type."""
    return {
        user
        for user in node.users
        if name_of(user) not in _READING_NO_VALUES
        and not (user.target is getattr and user.args[1] in ("shape", "ndim", "dtype", "device"))
    }


def is_private(node: Any, readers: Set[Node]) -> bool:
    """Whether nothing but those readers can ever see the node's memory."""
    if not (isinstance(node, Node) and (allocates(node) or node.meta.get(IS_PRIVATE))):
        return False
    changed = changed_by(node)
    return readers_of(node) <= readers and (changed is None or is_private(changed, {node}))


def is_only_read(node: Node, *, may_be_returned: bool = False) -> bool:
    """Whether the node and its views go only to known operators, and none of those changes them."""
    seen, waiting = {node}, [node]
    while waiting:
        view = waiting.pop()
        for reader in readers_of(view):
            if reader.op == "output":
                if not may_be_returned:
                    return False
            # An operator with no users is there for its effect, as one that adds a hook is.
            elif changed_by(reader) is view or not reader.users:
                return False
            elif not allocates(reader) and reader not in seen:
                if not name_of(reader):
                    return False
                seen.add(reader)  # Any other of PyTorch's operators may return a view.
                waiting.append(reader)
    return True


def is_confined(node: Any) -> bool:
    """Whether the graph makes the tensor, never changes it afterwards, and shows it to nobody."""
    if not isinstance(node, Node):
        return False
    if node.op == "placeholder":
        return bool(node.meta.get(IS_CONFINED))
    if allocates(node):
        changed = changed_by(node)
        return (changed is None or is_private(changed, {node})) and is_only_read(node)
    return name_of(node) != "" and bool(node.args) and is_confined(node.args[0])
