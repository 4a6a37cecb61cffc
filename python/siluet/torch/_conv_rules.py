"""The rules of the convolution block. They come before those of `_rules`."""

from collections.abc import Iterator
from typing import Any

from torch.fx import Node

from siluet.torch import _conv_replacements as run
from siluet.torch._patterns import Match, Pattern, any_of, named, op, tensor, where
from siluet.torch._private import BATCH_NORM_CHECKS
from siluet.torch._rules import OTHER, Rule, X, activation, batch_norm

_ONES = any_of(1, (1, 1), [1, 1])
_ZEROS = any_of(0, (0, 0), [0, 0], "valid")


def _with_checks(pattern: Pattern) -> Pattern:
    """Takes in BatchNorm2d's test for four axes, which holds wherever a kernel runs."""

    def matches(node: Node, match: Match) -> Iterator[Match]:
        for found in pattern.matches(node, match):
            checks = {u for u in node.users if getattr(u.target, "func", 0) is BATCH_NORM_CHECKS[2]}
            yield Match(found.values, found.nodes | checks)

    return Pattern(matches)


def _first_is_x(parts: Any, match: Match) -> Iterator[Match]:
    if isinstance(parts, list | tuple) and parts:
        yield from X.matches(parts[0], match)


def _convolution() -> Pattern:
    """Those that may be pointwise or depthwise. Only the tensors show a kernel's size."""
    arguments = {"weight": named("kernel"), "bias": named("kernel_bias"), "dilation": _ONES}
    concatenation = op.cat(named("parts", Pattern(_first_is_x)), dim=any_of(1, -3))
    pointwise = op.conv2d(
        concatenation | X,
        stride=named("stride", _ONES),
        padding=named("padding", _ZEROS | "same"),
        groups=named("groups", any_of(1)),
        **arguments,
    )
    grouped = named("groups", where(lambda groups: groups != 1))
    return pointwise | op.conv2d(X, "stride", "padding", groups=grouped, **arguments)


def _squeeze_and_excitation() -> Pattern:
    def layer(name: str, of: Pattern) -> Pattern:
        arrays = {"weight": named(f"{name}kernel"), "bias": named(f"{name}bias")}
        dense = op.conv2d(of, stride=_ONES, padding=_ZEROS, dilation=_ONES, groups=1, **arrays)
        return activation(dense, name)

    axes = any_of(*(kind(pair) for pair in ((2, 3), (-2, -1), (-1, -2)) for kind in (tuple, list)))
    pooled = op.adaptive_avg_pool2d(X, output_size=_ONES) | op.mean(X, dim=axes, keepdim=True)
    return X * layer("excite_", layer("squeeze_", pooled))


def _rules() -> Iterator[Rule]:
    convolution = _convolution()
    normalized = batch_norm(_with_checks(convolution)) | convolution
    block = activation(normalized) | normalized
    then_activated = activation(normalized + OTHER).setting(residual_first=True)
    for name, pattern, replacement in (
        ("squeeze-and-excitation", _squeeze_and_excitation(), run.squeeze_and_excitation),
        (
            "convolution block + residual",
            then_activated | (block | block * tensor("scale")) + OTHER,
            run.convolution,
        ),
        ("convolution block", block, run.convolution),
    ):
        yield Rule(name, pattern, replacement, takes_deferred=True)
    norm = activation(batch_norm(X))
    dropped = (norm | batch_norm(X)) * tensor("scale") + OTHER
    yield Rule("BatchNorm + stochastic depth + residual", dropped, run.stochastic_depth)
    yield Rule(
        "BatchNorm + activation, in the next block", norm, run.deferred_batch_norm, must_defer=True
    )


CONV_RULES = tuple(_rules())
