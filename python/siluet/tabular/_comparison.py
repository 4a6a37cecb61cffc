"""Which activation suits a table: cross-validation on shared folds, with paired intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    def conclusion(self) -> str:
        best, *others = self.entries
        ties = [entry.name for entry in others if entry.verdict == "within noise"]
        if len(ties) == len(others):
            return f"{best.name} scored best, but every difference is within noise: on this table the choice hardly shows."
        if not ties:
            return f"{best.name} is better than all the others, by more than noise."
        worse = ", ".join(entry.name for entry in others if entry.verdict == "worse")
        return f"{best.name} scored best, but its lead over {', '.join(ties)} is within noise. Worse by more than noise: {worse}."

    @property
    def method(self) -> str:
        direction = "higher" if self.metric in _HIGHER_IS_BETTER else "lower"
        return (
            f"Means of {len(self.entries[0].scores)} shared folds; {direction} {self.metric} is better. Each fold chose from "
            f"{len(_RATE_FACTORS)} learning rates within its training rows. ± is a 95% interval; behind the best, it is "
            "paired and allows for the number of comparisons."
        )


def _settings_of(candidate: str) -> dict[str, Any]:
    activation, _, norm = candidate.lower().replace(" ", "").replace("-", "_").partition("+")
    norms = {"": None, "batch": "batch", "bn": "batch", "layer": "layer", "ln": "layer"}
    if norm.removesuffix("norm") not in norms:
        raise ValueError(
            f"{candidate!r} is no candidate: write it as relu, relu+batch or relu+layer"
        )
    return {
        "activation": choose(activation, {})[0].name,
        "normalization": norms[norm.removesuffix("norm")],
        "dropout_kind": "auto",
        "init_gain": "auto",
    }


def _scores(model: Any, x: Any, y: Any) -> dict[str, float]:
    if not is_classifier(model):
        return {"rmse": float(np.sqrt(np.mean((model.predict(x) - y) ** 2)))}
    probabilities, is_true = model.predict_proba(x), y[:, None] == model.classes_
    of_truth = (probabilities * is_true).sum(axis=1)  # 0 for a class that training never saw
    rankable = [c for c in range(is_true.shape[1]) if 0 < is_true[:, c].sum() < len(y)]
    return {
        "log_loss": float(-np.log(np.maximum(of_truth, 1e-6)).mean()),
        "accuracy": float(np.mean(model.classes_[probabilities.argmax(axis=1)] == y)),
        "auc": float(
            np.mean([roc_auc_score(is_true[:, c], probabilities[:, c]) for c in rankable] or [0.5])
        ),
    }


def _run_fold(
    template: Any, frame: Any, y: Any, is_held_out: Any
) -> tuple[dict[str, float], float]:
    def loss(model: Any) -> float:
        measured = model.validation_ is not None
        return float(
            np.mean(
                [e.validation_loss if measured else e.training_loss for e in model.best_epochs_]
            )
        )

    models, failure = [], ValueError()
    for factor in _RATE_FACTORS:
        model = clone(template).set_params(learning_rate=factor * _options.learning_rate(template))
        try:
            models.append(model.fit(frame[~is_held_out], y[~is_held_out]))
        except ValueError as error:  # one rate may diverge
            failure = error
    if not models:
        raise failure
    best = min(models, key=loss)
    return _scores(best, frame[is_held_out], y[is_held_out]), best.learning_rate


def _margin(scores: Any, comparisons: int = 1) -> float:
    """Nadeau and Bengio's (2003), as folds share training rows; and Bonferroni's correction."""
    folds = len(scores)
    variance = np.var(scores, ddof=1) * (1 / folds + 1 / (folds - 1))
    return float(stats.t.ppf(1 - 0.025 / comparisons, folds - 1) * math.sqrt(variance))


def rank(results: dict[str, list[tuple[dict[str, float], float]]], metric: str) -> Comparison:
    scores = {
        name: np.array([fold[metric] for fold, _ in folds]) for name, folds in results.items()
    }
    sign = -1 if metric in _HIGHER_IS_BETTER else 1
    order = sorted(scores, key=lambda name: sign * scores[name].mean())
    entries = []
    for name in order:
        gaps = sign * (scores[name] - scores[order[0]]) + 0.0
        margin = _margin(gaps, len(order) - 1)
        verdict = (
            "best" if name == order[0] else "worse" if gaps.mean() > margin else "within noise"
        )
        folds, rates = zip(*results[name], strict=True)
        means = {key: float(np.mean([fold[key] for fold in folds])) for key in folds[0]}
        entries.append(
            Entry(
                name,
                means,
                scores[name].tolist(),
                _margin(scores[name]),
                float(gaps.mean()),
                margin,
                verdict,
                list(rates),
            )
        )
    return Comparison(metric, entries)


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
    metrics = ["log_loss", "accuracy", "auc"] if is_classifier(estimator) else ["rmse"]
    if metric not in (None, *metrics):
        raise ValueError(
            f"the metric is {metric!r}; for this task, choose from {', '.join(metrics)}"
        )
    settings = {name: _settings_of(name) for name in candidates or CANDIDATES}
    if len(settings) < 2:
        raise ValueError("a comparison needs at least two candidates")
    frame, y = as_frame(X, estimator), estimator._target_type.check(y)
    check_consistent_length(frame, y)
    estimator._target_type.fit(y)
    whole("the number of folds", folds, 2, min(max(len(y) // 2, 2), 100))

    # Dealt out in turn, class by class, so that even a class of one row is allowed.
    random = check_random_state(estimator.random_state)
    order = random.permutation(len(y))
    if is_classifier(estimator):
        order = order[np.argsort(y[order], kind="stable")]
    fold_of = np.argsort(order) % folds

    networks = 1 if _options.is_auto(estimator.n_networks) else estimator.n_networks
    shared = {"n_jobs": 1, "n_networks": networks}
    seeds = random.randint(2**31 - 1, size=folds).tolist()
    jobs = [(name, fold) for name in settings for fold in range(folds)]
    results = []
    for result in Parallel(return_as="generator")(
        delayed(_run_fold)(
            clone(estimator).set_params(**shared, **settings[name], random_state=seeds[fold]),
            frame,
            y,
            fold_of == fold,
        )
        for name, fold in jobs
    ):
        results.append(result)
        if on_fold:
            on_fold(len(results), len(jobs))
    return rank(
        {name: results[i * folds : (i + 1) * folds] for i, name in enumerate(settings)},
        metric or metrics[0],
    )
