"""Cross-validate activations on a table, and say which differences are more than noise."""

from __future__ import annotations

import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from siluet._core import get_num_threads
from siluet._extras import require
from siluet.cli import learning, settings
from siluet.cli.outputs import add_report_argument, check_output

if TYPE_CHECKING:
    from pathlib import Path

    from siluet.cli.problem import TrainingFile
    from siluet.tabular import Comparison

_CHOSEN_BY_CANDIDATE = {"activation", "normalization", "dropout_kind", "init_gain"}
_DEFAULT_CANDIDATES = "selu silu gelu relu relu+batch relu+layer"
_METRICS = ["log_loss", "accuracy", "auc", "rmse"]


def add_arguments(parser: ArgumentParser) -> None:
    learning.add_arguments(parser)
    add = parser.add_argument
    add("--activations", nargs="+", metavar="NAME", help=f"in place of {_DEFAULT_CANDIDATES}")
    add("--folds", type=int, default=5, metavar="N", help="of the cross-validation (5)")
    add("--metric", choices=_METRICS, help="to rank by (log_loss or rmse)")
    add("--dask", metavar="ADDRESS", help="run the folds on this Dask scheduler's cluster")
    add_report_argument(parser)
    settings.add_arguments(parser, [n for n in settings.ALL if n not in _CHOSEN_BY_CANDIDATE])


@contextmanager
def _workers(arguments: Namespace) -> Iterator[None]:
    from joblib import parallel_config

    if arguments.dask:
        require("dask", "--dask")
        from distributed import Client

        with Client(arguments.dask, timeout=10), parallel_config("dask", n_jobs=-1):
            yield
    else:
        cores = get_num_threads()  # more processes than this would only take memory
        jobs = min(getattr(arguments, "n_jobs", cores), cores)
        ignore_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)  # we answer it
        with parallel_config("loky", n_jobs=jobs, initializer=ignore_ctrl_c):
            yield


def _write_report(path: Path, file: TrainingFile, comparison: Comparison, notes: list[str]) -> None:
    from siluet.cli import figures, report

    page = report.Page(
        title=f"Which activation predicts {file.target_name}?",
        findings=[comparison.conclusion],
        table=comparison.cells(),
        words=2,
        notes=[*file.summary(), *notes],
    )
    report.write(path, page, partial(figures.ranking, comparison, file.target_name))


def _facts(comparison: Comparison) -> dict[str, Any]:
    return {
        "metric": comparison.metric,
        "folds": comparison.folds,
        "ranking": [entry._asdict() for entry in comparison.entries],
        "split": comparison.split,
        "interleaved_in": comparison.interleaved_in,
        "conclusion": comparison.conclusion,
    }


def run(arguments: Namespace) -> None:
    require("cli", "siluet compare")
    check_output(arguments.report, arguments.table, arguments.validation)
    from siluet.cli import describing, terminal
    from siluet.cli.problem import TrainingFile
    from siluet.tabular._comparison import compare

    names = [name for word in arguments.activations or [] for name in word.split(",") if name]
    with terminal.progress() as show, _workers(arguments):
        file = TrainingFile.read(arguments)
        comparison = compare(
            file.settings(arguments),
            file.problem,
            names or None,
            folds=arguments.folds,
            metric=arguments.metric,
            on_fold=lambda done, total: show(f"{done} of {total} folds", done, total),
        )

    notes = [comparison.method, *describing.interleaving_lines(comparison.interleaved_in)]
    # First, so that a report that cannot be written does not cost the result.
    if arguments.json:
        terminal.print_json(file.facts() | _facts(comparison))
    else:
        terminal.print_lines(*file.summary())
        terminal.print_table(*comparison.cells(), words=2)
        terminal.print_lines(comparison.conclusion, *notes)
    if arguments.report:
        _write_report(arguments.report, file, comparison, notes)
