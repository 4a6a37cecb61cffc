"""Ultralytics' trainer builds a model of its own, so only a callback can carry a patch to it."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

_EVENT = "on_pretrain_routine_end"


class _PatchTrainer:
    def __init__(self, patch: Callable[[nn.Module], object]) -> None:
        self._patch = patch

    def __call__(self, trainer: Any) -> None:
        self._patch(trainer.model)
        if trainer.ema:
            self._patch(trainer.ema.ema)

    def __reduce__(self) -> tuple[Any, ...]:
        """However a pickle comes by this callback, it gets one that does nothing."""
        return partial, (id,)


def _is_yolo(module: nn.Module) -> bool:
    engine = sys.modules.get("ultralytics.engine.model")
    return engine is not None and isinstance(module, engine.Model)


def without_callback(module: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    """A copy of the module's state, as it was before `follow_into_training`."""
    if not (_is_yolo(module) and "callbacks" in state):
        return state
    callbacks = state["callbacks"].copy()
    callbacks[_EVENT] = [f for f in callbacks[_EVENT] if not isinstance(f, _PatchTrainer)]
    return state | {"callbacks": callbacks}


def follow_into_training(module: nn.Module, patch: Callable[[nn.Module], object]) -> None:
    if _is_yolo(module) and "callbacks" in vars(module):
        module.add_callback(_EVENT, _PatchTrainer(patch))
