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


_OPTIONS: dict[str, dict[str, Any]] = {
    "hidden_layer_sizes": {"type": _sizes, "metavar": "SIZES", "help": "such as 256,128 or 8x256"},
    "activation": {"type": activation_name, "metavar": "NAME"},
    "normalization": {"choices": ["none", "batch", "layer"]},
    "dropout": {"type": float, "metavar": "P"},
    "dropout_kind": {"choices": ["auto", "plain", "alpha"]},
    "init_gain": {"type": float, "metavar": "GAIN", "help": "weights have variance GAIN² / fan_in"},
    "bins": {"type": int, "metavar": "N", "help": "pieces in each number's embedding; 0 for none"},
    "n_networks": {"type": int, "metavar": "N", "help": "whose predictions are averaged"},
    "batch_size": {"type": int, "metavar": "N"},
    "max_epochs": {"type": int, "metavar": "N"},
    "learning_rate": {"type": float, "metavar": "RATE"},
    "schedule": {"choices": ["cosine", "constant"]},
    "weight_decay": {"type": float, "metavar": "DECAY"},
    "input_scaling": {
        "type": float,
        "metavar": "FACTOR",
        "help": "the inputs' scales' relative rate",
    },
    "averaging": {"type": float, "metavar": "SHARE", "help": "of the latest steps, in the weights"},
    "early_stopping": {"action": BooleanOptionalAction},
    "validation_fraction": {"type": float, "metavar": "SHARE"},
    "patience": {"type": int, "metavar": "EPOCHS"},
    "label_smoothing": {"type": float, "metavar": "SHARE"},
    "class_weight": {"choices": ["balanced"]},
    "n_jobs": {"type": int, "metavar": "N", "help": "cores to use (all)"},
    "random_state": {"type": int, "metavar": "SEED", "default": 0},
}
_ALIASES = {"hidden_layer_sizes": ["--hidden"], "n_jobs": ["--threads"], "random_state": ["--seed"]}

ALL = tuple(_OPTIONS)
ARCHITECTURE = ALL[:6]


def add_arguments(parser: ArgumentParser, names: Collection[str]) -> None:
    group = parser.add_argument_group("the network")
    for name in names:
        group.add_argument(
            flag(name), *_ALIASES.get(name, []), **{"default": SUPPRESS} | _OPTIONS[name]
        )


def given(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in _OPTIONS}
