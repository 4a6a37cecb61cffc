"""An activation and its options, as chosen on the command line."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import siluet
from siluet._catalog import ACTIVATIONS, FUNCTIONS, GELU_FORMS, options_of

_OPTIONS = {
    option: (name, default)
    for name, activation in FUNCTIONS.items()
    for option, default in options_of(activation).items()
}


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def activation_name(text: str) -> str:
    name = text.lower().replace("-", "_")
    if name not in ACTIVATIONS:
        names = ", ".join(ACTIVATIONS)
        raise ArgumentTypeError(f"unknown activation {text!r}; choose from {names}")
    return name


@dataclass(frozen=True)
class Choice:
    name: str
    options: dict[str, float | str] = field(default_factory=dict)

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("activation", type=activation_name, metavar="ACTIVATION", help=", ".join(FUNCTIONS))
        for option, (name, default) in _OPTIONS.items():
            forms = f": {', '.join(GELU_FORMS)}" if option == "approximate" else ""
            add(flag(option), type=type(default), help=f"for {name}{forms} ({default})")

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> "Choice":
        given = {k: v for k, v in vars(arguments).items() if k in _OPTIONS and v is not None}
        for option in given:
            if option not in options_of(ACTIVATIONS[arguments.activation]):
                raise ValueError(f"{arguments.activation} has no option {flag(option)}")
        return cls(arguments.activation, given)

    def _function(self, suffix: str) -> Any:
        forms = {kernel: form for form, kernel in GELU_FORMS.items() if kernel != "gelu"}
        if self.name in forms:
            return partial(getattr(siluet, f"gelu{suffix}"), approximate=forms[self.name])
        return partial(getattr(siluet, self.name + suffix), **self.options)

    def forward(self, x: Any) -> Any:
        return self._function("")(x)

    def backward(self, grad: Any, x: Any) -> Any:
        return self._function("_backward")(grad, x)
