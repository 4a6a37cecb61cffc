"""The estimators' parameters as options. Those not given keep the estimators' defaults."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Collection
from typing import Any

from siluet._core import network
from siluet.cli.choice import activation_name, flag


def _sizes(text: str) -> tuple[int, ...]:
    depth, _, widths = text.lower().replace("×", "x").rpartition("x")
    try:
        sizes, repeats = tuple(map(int, widths.split(","))), int(depth or 1)
    except ValueError:
        raise ArgumentTypeError("write it as 256,128 or 8x256") from None
    if not 0 < repeats <= network.MOST_LAYERS:
        raise ArgumentTypeError(f"there may be from 1 to {network.MOST_LAYERS} layers")
    return sizes * repeats


def _number(kind: type, metavar: str, text: str) -> dict[str, Any]:
    return {"type": kind, "metavar": metavar, "help": text}


_ARCHITECTURE: dict[str, dict[str, Any]] = {
    "hidden_layer_sizes": {"type": _sizes, "metavar": "SIZES", "help": "such as 256,128 or 8x256"},
    "activation": {"type": activation_name, "metavar": "NAME", "help": "such as selu or gelu"},
    "normalization": {"choices": ["none", "batch", "layer"], "help": "in each hidden layer"},
    "dropout": _number(float, "SHARE", "of the units, dropped in each step"),
    "dropout_kind": {"choices": ["auto", "plain", "alpha"], "help": "auto is alpha for SELU"},
    "init_gain": _number(float, "GAIN", "weights have variance GAIN² / fan_in"),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    **_ARCHITECTURE,
    "bins": _number(int, "N", "pieces in each number's embedding; 0 for none"),
    "n_networks": _number(int, "N", "whose predictions are averaged"),
    "batch_size": _number(int, "N", "rows in each step"),
    "max_epochs": _number(int, "N", "passes over the table, at most"),
    "learning_rate": _number(float, "RATE", "by default, to suit the width and the depth"),
    "schedule": {"choices": ["cosine", "constant"], "help": "of the learning rate"},
    "weight_decay": _number(float, "DECAY", "by default, to suit the rate and the table's size"),
    "input_scaling": _number(float, "FACTOR", "how much faster the inputs' scales are learned"),
    "averaging": _number(float, "SHARE", "of the latest steps, averaged in the weights"),
    "early_stopping": {"action": BooleanOptionalAction, "help": "once validation stops improving"},
    "validation_fraction": _number(float, "SHARE", "of the rows, held out"),
    "patience": _number(int, "EPOCHS", "without improvement, before stopping"),
    "label_smoothing": _number(float, "SHARE", "of each label, spread over the classes"),
    "class_weight": {"choices": ["balanced"], "help": "make rare classes count as much"},
    "n_jobs": _number(int, "N", "cores to use (all)"),
    "random_state": _number(int, "SEED", "the same seed gives the same result (0)"),
}
_ALIASES = {"hidden_layer_sizes": ["--hidden"], "n_jobs": ["--threads"], "random_state": ["--seed"]}

ALL = tuple(_OPTIONS)
ARCHITECTURE = tuple(_ARCHITECTURE)


def add_arguments(parser: ArgumentParser, names: Collection[str]) -> None:
    group = parser.add_argument_group("the network")
    for name in names:
        flags = flag(name), *_ALIASES.get(name, [])
        group.add_argument(*flags, default=SUPPRESS, **_OPTIONS[name])
    parser.set_defaults(random_state=0)


def given(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in _OPTIONS}
