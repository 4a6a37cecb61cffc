"""The library's list of activations, and how Python's names and options map onto it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
GELU_FORMS = {"none": "gelu", "tanh": "gelu_tanh", "sigmoid": "gelu_sigmoid", "fast": "gelu_fast"}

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


def _unknown_form(approximate: Any) -> ValueError:
    return ValueError(f"gelu: approximate is {approximate!r}; choose from {', '.join(GELU_FORMS)}")


def gelu_ufuncs(approximate: str) -> tuple[np.ufunc, np.ufunc]:
    """The forward and backward ufuncs of one form of GELU."""
    try:
        return _GELU_UFUNCS[approximate]
    except KeyError:
        raise _unknown_form(approximate) from None


def choose(name: str, options: Mapping[str, Any]) -> tuple[Activation, Any]:
    """The kernel and its parameter, for a function's name and keyword options."""
    activation = ACTIVATIONS.get(name)
    if activation is None:
        raise ValueError(f"unknown activation {name!r}; choose from {', '.join(FUNCTIONS)}")
    for option, value in options.items():
        if option not in options_of(activation):
            raise TypeError(f"{name} has no option {option!r}")
        if name == "gelu" and value not in GELU_FORMS:
            raise _unknown_form(value)
    if "approximate" in options:
        return ACTIVATIONS[GELU_FORMS[options["approximate"]]], 0.0
    return activation, options.get(activation.parameter or "", activation.default)


def resolve(name: str, options: Mapping[str, Any]) -> tuple[int, float]:
    """The same as the library takes them, checked."""
    activation, parameter = choose(name, options)
    return activation.number, _core.checked_parameter(activation.number, parameter)


def real(name: str, value: Any) -> float:
    if not isinstance(value, (float, int, np.floating, np.integer)):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return float(value)


def whole(name: str, value: Any, lowest: int, highest: int) -> int:
    if not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not lowest <= value <= highest:
        raise ValueError(f"{name} is {value}, but must be from {lowest} to {highest}")
    return int(value)


def checked_limit(limit: float | None) -> float:
    """A gated unit's limit as the library takes it, with 0 for none."""
    if limit is not None and not real("limit", limit) > 0:
        raise ValueError(f"limit is {limit}, but must be positive or None")
    return 0.0 if limit is None else limit
