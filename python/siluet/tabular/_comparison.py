"""Which activation suits a table: cross-validation on shared folds, with paired intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product, starmap
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from sklearn.base import clone, is_classifier
from sklearn.metrics import roc_auc_score
from sklearn.utils import check_consistent_length, check_random_state

from siluet._catalog import choose, whole
from siluet.tabular import _options
from siluet.tabular._encoder import as_frame

CANDIDATES = ("selu", "silu", "gelu", "relu", "relu+batch", "relu+layer")

_RATE_FACTORS = (1 / 3, 1, 3)
_HIGHER_IS_BETTER = {"accuracy", "auc"}
_NORMS = {"": None, "batch": "batch", "bn": "batch", "layer": "layer", "ln": "layer"}
_MOST_FOLDS = 100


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
            f"Means of {self.folds} shared folds; {direction} {self.metric} is better. "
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


def _scores(model: Any, x: Any, y: Any) -> dict[str, float]:
    if not is_classifier(model):
        return {"rmse": float(np.sqrt(np.mean((model.predict(x) - y) ** 2)))}
    probabilities, is_true = model.predict_proba(x), y[:, None] == model.classes_
    of_truth = (probabilities * is_true).sum(axis=1)  # 0 for a class that training never saw
    by_class = zip(is_true.T, probabilities.T, strict=True)
    areas = [roc_auc_score(truth, p) for truth, p in by_class if 0 < truth.sum() < len(y)]
    return {
        "log_loss": float(-np.log(np.maximum(of_truth, 1e-6)).mean()),
        "accuracy": float(np.mean(model.classes_[probabilities.argmax(axis=1)] == y)),
        "auc": float(np.mean(areas or [0.5])),
    }


def _own_loss(model: Any) -> float:
    """On the rows that the model held out for itself, if any."""
    if model.validation_ is None:
        return float(np.mean([best.training_loss for best in model.best_epochs_]))
    return float(np.mean([best.validation_loss for best in model.best_epochs_]))


def _run_fold(template: Any, frame: Any, y: Any, is_held_out: Any) -> Fold:
    models, failures = [], []
    for factor in _RATE_FACTORS:
        model = clone(template).set_params(learning_rate=factor * _options.learning_rate(template))
        try:
            models.append(model.fit(frame[~is_held_out], y[~is_held_out]))
        except ValueError as error:  # one rate may diverge
            failures.append(error)
    if not models:
        raise failures[0]
    best = min(models, key=_own_loss)
    return Fold(_scores(best, frame[is_held_out], y[is_held_out]), best.learning_rate)


def _margin(scores: Any, comparisons: int = 1) -> float:
    """Nadeau and Bengio's (2003), as folds share training rows; and Bonferroni's correction."""
    folds = len(scores)
    variance = np.var(scores, ddof=1) * (1 / folds + 1 / (folds - 1))
    return float(stats.t.ppf(1 - 0.025 / comparisons, folds - 1) * math.sqrt(variance))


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


def _checked_metric(estimator: Any, metric: str | None) -> str:
    metrics = ["log_loss", "accuracy", "auc"] if is_classifier(estimator) else ["rmse"]
    if metric not in (None, *metrics):
        raise ValueError(f"the metric is {metric!r}, but this task has {', '.join(metrics)}")
    return metric or metrics[0]


def _deal(estimator: Any, y: Any, folds: int, random: np.random.RandomState) -> Any:
    """Each row's fold. Rows are dealt in turn, class by class, so a class may have one row."""
    order = random.permutation(len(y))
    if is_classifier(estimator):
        order = order[np.argsort(y[order], kind="stable")]
    return np.argsort(order) % folds


def compare(
    estimator: Any,
    X: Any,
    y: Any,
    candidates: Sequence[str] | None = None,
    *,
    folds: int = 5,
    metric: str | None = None,
    on_fold: Callable[[int, int], object] | None = None,
) -> Comparison:
    """Cross-validates the estimator with each candidate, such as "gelu" or "relu+batch".

    The folds run through joblib, on the back end that `joblib.parallel_config` has chosen.
    """
    metric = _checked_metric(estimator, metric)
    settings = {name: _settings_of(name) for name in candidates or CANDIDATES}
    if len(settings) < 2:
        raise ValueError("a comparison needs at least two candidates")
    frame, y = as_frame(X, estimator), estimator._target_type.check(y)
    check_consistent_length(frame, y)
    estimator._target_type.fit(y)  # refuses a bad target before any worker starts
    whole("the number of folds", folds, 2, min(max(len(y) // 2, 2), _MOST_FOLDS))

    random = check_random_state(estimator.random_state)
    fold_of = _deal(estimator, y, folds, random)
    seeds = random.randint(2**31 - 1, size=folds).tolist()
    networks = 1 if _options.is_auto(estimator.n_networks) else estimator.n_networks

    def job(name: str, fold: int) -> Any:
        template = clone(estimator).set_params(**settings[name])
        template.set_params(n_jobs=1, n_networks=networks, random_state=seeds[fold])
        return delayed(_run_fold)(template, frame, y, fold_of == fold)

    pairs = list(product(settings, range(folds)))
    results: dict[str, list[Fold]] = {name: [] for name in settings}
    if on_fold:
        on_fold(0, len(pairs))
    finished = Parallel(return_as="generator")(starmap(job, pairs))
    for done, ((name, _), fold) in enumerate(zip(pairs, finished, strict=True), 1):
        results[name].append(fold)
        if on_fold:
            on_fold(done, len(pairs))
    return rank(results, metric)
