"""A patched module's `__dict__`, which hides the patch from whatever lists or copies it."""

from collections.abc import Iterator
from types import MethodType
from typing import Any

from siluet.torch import _private, _ultralytics
from siluet.torch._tracing import PATCH

_HIDDEN = (PATCH, "__deepcopy__", _private.REPLICATE)


class Attributes(dict[str, Any]):
    """Python's own lookup of an attribute sees every entry, and so finds the patched `forward`.

    A pickle does not, and nor does a tool that copies one module's attributes to another, which
    would then run on the first one's weights.
    """

    def copy(self) -> dict[str, Any]:
        """The attributes as they would be without the patch."""
        shown = {name: value for name, value in super().items() if name not in _HIDDEN}
        patch, module = self[PATCH], self["__deepcopy__"].__self__
        if patch.is_in_place(module):
            del shown["forward"]
            if patch.replaced:
                shown["forward"] = MethodType(patch.replaced, module)
        return _ultralytics.without_callback(module, shown)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def __reduce__(self) -> Any:
        return dict, (), None, None, iter(self.items())
