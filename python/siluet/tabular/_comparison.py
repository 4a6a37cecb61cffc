"""Which activation suits a table: cross-validation on shared folds, with paired intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product, starmap
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from siluet._catalog import choose, whole
from siluet.tabular import _fitting, _options, _scores
from siluet.tabular._model import Model
from siluet.tabular._rows import Problem, Rows
from siluet.tabular._splits import Split, folds_of

CANDIDATES = ("selu", "silu", "gelu", "relu", "relu+batch", "relu+layer")

_RATE_FACTORS = (1 / 3, 1, 3)
_HIGHER_IS_BETTER = {"accuracy", "auc"}
_NORMS = {"": None, "batch": "batch", "bn": "batch", "layer": "layer", "ln": "layer"}
_MOST_FOLDS = 100
_FOLDS = {
    "random": "",
    "group": " of whole groups",
    "time": ", each later than the rows that it was predicted from",
    "late group": ", each of groups that begin later than those that it was predicted from",
    "given": ", each a part of the rows given for validation",
}


class Fold(NamedTuple):
    scores: dict[str, float]  # by metric
    learning_rate: float


class Entry(NamedTuple):
    name: str
    means: dict[str, float]  # over the folds, by metric
    scores: list[float]  # each fold's, in the ranking's metric
    margin: float  # half of the mean's 95% interval
    behind: float  # the best candidate
    behind_margin: float
    verdict: str  # "best", "within noise" or "worse"
    learning_rates: list[float]  # that each fold chose


@dataclass(frozen=True)
class Comparison:
    metric: str
    entries: list[Entry]  # the best first
    split: str = "random"  # As in Validation.
    interleaved_in: str | None = None

    @property
    def folds(self) -> int:
        return len(self.entries[0].scores)

    @property
    def conclusion(self) -> str:
        best = self.entries[0].name
        ties = ", ".join(entry.name for entry in self.entries if entry.verdict == "within noise")
        worse = ", ".join(entry.name for entry in self.entries if entry.verdict == "worse")
        if not ties:
            return f"{best} is better than all the others, by more than noise."
        if not worse:
            return f"{best} scored best, but every difference is within noise."
        lead = f"its lead over {ties} is within noise"
        return f"{best} scored best, but {lead}. Worse by more than noise: {worse}."

    @property
    def method(self) -> str:
        direction = "higher" if self.metric in _HIGHER_IS_BETTER else "lower"
        return (
            f"Means of {self.folds} shared folds{_FOLDS[self.split]}; "
            f"{direction} {self.metric} is better. "
            f"Each fold chose from {len(_RATE_FACTORS)} learning rates within its training rows. "
            "± is a 95% interval; behind the best, it is paired and allows for the number of "
            "comparisons."
        )

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The ranking's header and rows."""
        form = f",.{_decimals([entry.margin for entry in self.entries])}f"
        others = [metric for metric in self.entries[0].means if metric != self.metric]

        def row(entry: Entry) -> list[str]:
            score = f"{entry.means[self.metric]:{form}} ± {entry.margin:{form}}"
            behind = f"{entry.behind:{form}} ± {entry.behind_margin:{form}}"
            if entry.verdict == "best":
                behind = ""
            other_scores = (f"{entry.means[metric]:.3f}" for metric in others)
            return [entry.name, entry.verdict, score, behind, *other_scores]

        header = ["Candidate", "Verdict", self.metric, "Behind the best", *others]
        return header, [*map(row, self.entries)]


def _decimals(margins: list[float]) -> int:
    """Enough for two digits of the narrowest interval."""
    narrowest = min((margin for margin in margins if 0 < margin < math.inf), default=0.01)
    return min(max(1 - math.floor(math.log10(narrowest)), 0), 12)


def _settings_of(candidate: str) -> dict[str, Any]:
    activation, _, norm = candidate.lower().replace(" ", "").replace("-", "_").partition("+")
    norm = norm.removesuffix("norm")
    if norm not in _NORMS:
        raise ValueError(f"{candidate!r} is no candidate: write relu, relu+batch or relu+layer")
    return {
        "activation": choose(activation, {})[0].name,
        "normalization": _NORMS[norm],
        "dropout_kind": "auto",
        "init_gain": "auto",
    }


def _own_loss(model: Model) -> float:
    """On the rows that the model held out for itself, if any."""
    if model.validation is None:
        return fmean(best.training_loss for best in model.best_epochs)
    return fmean(best.validation_loss for best in model.best_epochs)


def _scores_on(model: Model, rows: Rows) -> dict[str, float]:
    predictions = model.predict(rows.values, range(len(rows)), threads=1)
    scores = _scores.score(model.targets, rows.y, predictions)
    if scores.log_loss is None:
        return {"rmse": scores.score}
    auc = 0.5 if scores.auc is None else scores.auc
    return {"log_loss": scores.log_loss, "accuracy": scores.score, "auc": auc}


def _run_fold(settings: SimpleNamespace, problem: Problem, split: Split) -> Fold:
    training = problem._replace(rows=problem.rows.take(split.training))
    models, failures = [], []
    for factor in _RATE_FACTORS:
        rate = factor * _options.learning_rate(settings)
        try:
            models.append(
                _fitting.fit(_options.changed(settings, learning_rate=rate), training).model
            )
        except ValueError as error:  # One rate may diverge.
            failures.append(error)
    if not models:
        raise failures[0]
    best = min(models, key=_own_loss)
    return Fold(_scores_on(best, problem.rows.take(split.held_out)), best.settings.learning_rate)


def _margin(scores: Any, comparisons: int = 1) -> float:
    """Nadeau and Bengio's (2003), as folds share training rows; and Bonferroni's correction."""
    from scipy.special import stdtrit  # The workers need not import it.

    folds = len(scores)
    variance = np.var(scores, ddof=1) * (1 / folds + 1 / (folds - 1))
    return float(stdtrit(folds - 1, 1 - 0.025 / comparisons) * math.sqrt(variance))


def rank(results: dict[str, list[Fold]], metric: str) -> Comparison:
    sign = -1 if metric in _HIGHER_IS_BETTER else 1
    scores = {name: [fold.scores[metric] for fold in folds] for name, folds in results.items()}
    losses = {name: sign * np.array(values) for name, values in scores.items()}
    order = sorted(losses, key=lambda name: losses[name].mean())

    def entry(name: str) -> Entry:
        folds, gaps = results[name], losses[name] - losses[order[0]]
        margin = _margin(gaps, comparisons=len(order) - 1)
        verdict = "worse" if gaps.mean() > margin else "within noise"
        return Entry(
            name=name,
            means={key: fmean(fold.scores[key] for fold in folds) for key in folds[0].scores},
            scores=scores[name],
            margin=_margin(scores[name]),
            behind=float(gaps.mean()),
            behind_margin=margin,
            verdict="best" if name == order[0] else verdict,
            learning_rates=[fold.learning_rate for fold in folds],
        )

    return Comparison(metric, [*map(entry, order)])


def _checked_metric(classifies: bool, metric: str | None) -> str:
    metrics = ["log_loss", "accuracy", "auc"] if classifies else ["rmse"]
    if metric not in (None, *metrics):
        raise ValueError(f"the metric is {metric!r}, but this task has {', '.join(metrics)}")
    return metric or metrics[0]


def compare(
    settings: SimpleNamespace,
    problem: Problem,
    candidates: Sequence[str] | None,
    folds: int,
    metric: str | None,
    on_fold: Callable[[int, int], object] | None,
) -> Comparison:
    schema, rows, classes, given = problem
    metric = _checked_metric(classes is not None, metric)
    by_name = {name: _settings_of(name) for name in candidates or CANDIDATES}
    if len(by_name) < 2:
        raise ValueError("a comparison needs at least two candidates")
    whole("the number of folds", folds, 2, min(max(len(given or rows) // 2, 2), _MOST_FOLDS))

    random = _options.generator(settings)
    rows = rows if given is None else rows.followed_by(given)
    kind, splits = folds_of(rows, classes is not None, len(given or ()), folds, random)
    seeds = random.integers(2**31 - 1, size=folds).tolist()
    networks = 1 if _options.is_auto(settings.n_networks) else settings.n_networks

    def job(name: str, fold: int) -> Any:
        shared = {"n_jobs": 1, "n_networks": networks, "random_state": seeds[fold]}
        own = _options.changed(settings, **shared, **by_name[name])
        return delayed(_run_fold)(own, Problem(schema, rows, classes), splits[fold])

    pairs = list(product(by_name, range(folds)))
    results: dict[str, list[Fold]] = {name: [] for name in by_name}
    if on_fold:
        on_fold(0, len(pairs))
    streams = get_active_backend()[0].supports_return_generator
    finished = Parallel(return_as="generator" if streams else "list")(starmap(job, pairs))
    for done, ((name, _), fold) in enumerate(zip(pairs, finished, strict=True), 1):
        results[name].append(fold)
        if on_fold:
            on_fold(done, len(pairs))
    interleaved_in = None if kind == "time" else _fitting.interleaved_in(schema, rows, splits[0])
    return replace(rank(results, metric), split=kind, interleaved_in=interleaved_in)
