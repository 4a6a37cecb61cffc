"""An activation and its options, as chosen on the command line."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, field
from typing import Any

import siluet
from siluet._catalog import FUNCTIONS, options_of

_OPTIONS = {
    option: (name, default)
    for name, activation in FUNCTIONS.items()
    for option, default in options_of(activation).items()
}


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


@dataclass(frozen=True)
class Choice:
    name: str
    options: dict[str, float | str] = field(default_factory=dict)

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument(
            "activation",
            type=lambda name: name.lower().replace("-", "_"),
            choices=list(FUNCTIONS),
            metavar="ACTIVATION",
            help=", ".join(FUNCTIONS),
        )
        for option, (name, default) in _OPTIONS.items():
            parser.add_argument(_flag(option), type=type(default), help=f"for {name} ({default})")

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> "Choice":
        given = {k: v for k, v in vars(arguments).items() if k in _OPTIONS and v is not None}
        for option in given:
            if option not in options_of(FUNCTIONS[arguments.activation]):
                raise ValueError(f"{arguments.activation} has no option {_flag(option)}")
        return cls(arguments.activation, given)

    def forward(self, x: Any) -> Any:
        return getattr(siluet, self.name)(x, **self.options)

    def backward(self, grad: Any, x: Any) -> Any:
        return getattr(siluet, f"{self.name}_backward")(grad, x, **self.options)
