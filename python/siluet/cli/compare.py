"""Cross-validate activations on a table, and say which differences are more than noise."""

import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from siluet._core import get_num_threads
from siluet._extras import require
from siluet.cli import learning, settings
from siluet.cli.outputs import check_output

_CHOSEN_BY_CANDIDATE = {"activation", "normalization", "dropout_kind", "init_gain"}


def add_arguments(parser: ArgumentParser) -> None:
    learning.add_arguments(parser)
    add = parser.add_argument
    add(
        "--activations",
        nargs="+",
        metavar="NAME",
        help="in place of selu silu gelu relu relu+batch relu+layer",
    )
    add("--folds", type=int, default=5, metavar="N", help="(5)")
    add(
        "--metric",
        choices=["log_loss", "accuracy", "auc", "rmse"],
        help="to rank by (log_loss or rmse)",
    )
    add("--report", "--html", "-o", type=Path, metavar="OUT.html", help="write a page with plots")
    add("--dask", metavar="ADDRESS", help="run the folds on this Dask scheduler's cluster")
    settings.add_arguments(
        parser, [name for name in settings.ALL if name not in _CHOSEN_BY_CANDIDATE]
    )


@contextmanager
def _workers(arguments: Namespace) -> Iterator[None]:
    from joblib import parallel_config

    with ExitStack() as stack:
        if arguments.dask:
            require("dask", "--dask")
            from distributed import Client

            stack.enter_context(Client(arguments.dask, timeout=10))
            stack.enter_context(parallel_config("dask", n_jobs=-1))
        else:  # Ctrl-C is for this process to answer
            jobs, deaf = (
                getattr(arguments, "n_jobs", get_num_threads()),
                (signal.SIGINT, signal.SIG_IGN),
            )
            stack.enter_context(
                parallel_config("loky", n_jobs=jobs, initializer=signal.signal, initargs=deaf)
            )
        yield


def cells_of(comparison: Any) -> tuple[list[str], list[list[str]]]:
    """The ranking's header and rows."""

    def number(value: float) -> str:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    others = [metric for metric in comparison.entries[0].means if metric != comparison.metric]
    rows = [
        [
            entry.name,
            f"{number(entry.means[comparison.metric])} ± {number(entry.margin)}",
            f"{number(entry.behind)} ± {number(entry.behind_margin)}" if rank else "",
            *(number(entry.means[metric]) for metric in others),
            entry.verdict,
        ]
        for rank, entry in enumerate(comparison.entries)
    ]
    return ["Candidate", comparison.metric, "Behind the best", *others, "Verdict"], rows


def run(arguments: Namespace) -> None:
    require("cli", "siluet compare")
    from siluet.cli import terminal
    from siluet.cli.problem import Problem
    from siluet.tabular import compare

    check_output(arguments.report, arguments.table)
    names = [name for word in arguments.activations or [] for name in word.split(",") if name]
    with terminal.progress() as show, _workers(arguments):
        problem = Problem.read(arguments)
        comparison = compare(
            problem.estimator(arguments),
            problem.x,
            problem.y,
            names or None,
            folds=arguments.folds,
            metric=arguments.metric,
            on_fold=lambda done, total: show(f"{done} of {total} folds", done, total),
        )
    if arguments.report:
        from siluet.cli import figures, report

        title = f"Which activation predicts {problem.facts()['target']}?"
        report.write(
            arguments.report,
            title,
            [comparison.conclusion],
            figures.ranking(comparison, title),
            cells_of(comparison),
            [*problem.summary(), comparison.method],
        )
    if arguments.json:
        ranking = [entry._asdict() for entry in comparison.entries]
        facts = {"metric": comparison.metric, "folds": arguments.folds, "ranking": ranking}
        return terminal.print_json(
            {**problem.facts(), **facts, "conclusion": comparison.conclusion}
        )
    for line in problem.summary():
        terminal.print_text(line)
    terminal.print_table(*cells_of(comparison))
    terminal.print_text(comparison.conclusion)
    return terminal.print_text(comparison.method)
