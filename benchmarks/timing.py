"""Interleaved timing, and Markdown tables of it."""

import operator
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

Call = Callable[[], object]
Key = TypeVar("Key")


def _seconds(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    if hasattr(call, "repeat"):  # in C++
        call.repeat(repeats)
    else:
        for _ in range(repeats):
            call()
    return (time.perf_counter() - start) / repeats


def interleaved(
    calls: Mapping[Key, Call], rounds: int = 41, pause: float = 0, turn: float = 5e-4
) -> dict[Key, float]:
    """Median seconds a call.

    Turns are short, so that a noisy spell falls on every side of a round; each time is taken
    relative to its round. A pause lets the last side's threads stop spinning.
    """
    once = {key: min(_seconds(call, 1), _seconds(call, 1)) for key, call in calls.items()}
    samples: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            time.sleep(pause)
            if once[key] < 0.01 or pause:
                call()  # wakes its threads, and brings its data back into cache
            samples[key].append(_seconds(call, 1 + int(turn / once[key])))
    paces = [statistics.geometric_mean(turns) for turns in zip(*samples.values(), strict=True)]
    return {
        key: statistics.median(paces) * statistics.median(map(operator.truediv, times, paces))
        for key, times in samples.items()
    }


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    print(f"\n{title}\n", *lines, sep="\n", flush=True)
