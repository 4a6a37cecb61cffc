"""The library's list of activations, and how Python's names and options map onto it."""

from typing import NamedTuple

import numpy as np

from siluet import _core


class Activation(NamedTuple):
    number: int
    name: str
    definition: str
    parameter: str | None
    default: float


ACTIVATIONS = {entry[1]: Activation(*entry) for entry in _core.activations}

# The kernels behind gelu(approximate=...).
GELU_FORMS = {"none": "gelu", "tanh": "gelu_tanh", "sigmoid": "gelu_sigmoid"}

# The activations that have a function of their own name.
FUNCTIONS = {
    name: activation
    for name, activation in ACTIVATIONS.items()
    if name == "gelu" or name not in GELU_FORMS.values()
}


def options_of(activation: Activation) -> dict[str, float | str]:
    """The keyword options of an activation's function, with their defaults."""
    if activation.name == "gelu":
        return {"approximate": "none"}
    return {activation.parameter: activation.default} if activation.parameter else {}


_GELU_UFUNCS = {
    form: (getattr(_core, name), getattr(_core, f"{name}_backward"))
    for form, name in GELU_FORMS.items()
}


def gelu_ufuncs(approximate: str) -> tuple[np.ufunc, np.ufunc]:
    """The forward and backward ufuncs of one form of GELU."""
    try:
        return _GELU_UFUNCS[approximate]
    except KeyError:
        message = f"gelu: approximate is {approximate!r}; choose from {', '.join(GELU_FORMS)}"
        raise ValueError(message) from None
