"""The scikit-learn estimators."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from siluet.table.columns import Column
from siluet.table.frame import Frame
from siluet.tabular import _comparison, _diagnosis, _fitting, _intake, _options
from siluet.tabular._model import Model, Saved
from siluet.tabular._targets import Classes
from siluet.tabular._training import Epoch, OnEpoch

Self = TypeVar("Self", bound="_Network")

_LEFT_BY_A_FIT = "_model feature_names_in_ history_ n_features_in_ n_iter_ notes_ validation_"


class _Network(_options.Parameters, BaseEstimator):
    _classifies: ClassVar[bool]

    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        on_epoch: OnEpoch | None = None,
    ) -> Self:
        """Holds out whole `groups`, the latest `times`, or `X_val`; by default, rows at random.

        `on_epoch` is called with each Epoch. If it returns False, the best so far is kept.
        """
        for name in _LEFT_BY_A_FIT.split():  # A failure must not leave the old model.
            self.__dict__.pop(name, None)
        frame = _intake.as_frame(X, self)
        split = {"groups": groups, "times": times, "X_val": X_val, "y_val": y_val}
        problem = _intake.problem_of(self, frame, y, sample_weight=sample_weight, **split)
        model, self.history_ = _fitting.fit(_options.settings_of(self), problem, on_epoch)
        self.n_iter_ = max(epoch.epoch for epoch in self.history_)
        self._adopt(model, frame.text_names)
        return self

    def _adopt(self, model: Model, names: list[str] | None) -> None:
        self._model, self.validation_ = model, model.validation
        self.n_features_in_ = len(model.schema.inputs)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def diagnose(
        self, X: Any = None, y: Any = None, *, initial: bool = False
    ) -> _diagnosis.Diagnosis:
        """The signal by layer, with advice, on up to 1,024 rows, with dropout on.

        Without X, it is that of a new network with these parameters, on random inputs. `initial`
        takes the weights that training started from. Without y, the targets are random.
        """
        random = _options.generator(self)
        if X is None:
            return _diagnosis.diagnose_on_noise(self, random)
        frame, model = self._frame(X), self._model
        if y is not None:
            y = _intake.checked_target(y, self._classifies, frame)
            y = _intake.places_among(model.targets, y) if isinstance(model.targets, Classes) else y
        values = _intake.values_of(frame, model.schema)
        return _diagnosis.diagnose_model(model, values, len(frame), y, random, initial=initial)

    def save(self, path: str | os.PathLike[str], *, notes: Mapping[str, Any] | None = None) -> None:
        """Writes a model file, whole or not at all. `notes` come back as `notes_`."""
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        notes = getattr(self, "notes_", {}) if notes is None else notes
        Saved(self._fitted(), names, dict(notes)).write(path)

    @property
    def columns_(self) -> list[Column]:
        """How each column is used: its `kind` is "number", "category", "date" or "unused"."""
        return list(self._fitted().schema.inputs.values())

    @property
    def best_epochs_(self) -> list[Epoch]:
        """The Epoch that each network kept."""
        return self._fitted().best_epochs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = not self._classifies
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_other_names" in state and "_model" in state:  # It is a pickle of format 1.
            names = state.get("feature_names_in_", state.pop("_other_names"))
            notes = state.get("notes_", {})
            state["_model"] = state["_model"].with_names_of_version_1(names, notes)
        super().__setstate__(state)

    def _frame(self, X: Any) -> Frame:
        check_is_fitted(self)
        frame = _intake.as_frame(X, self)
        if (
            self._model.schema.has_names
            and hasattr(self, "feature_names_in_")
            and not frame.text_names
        ):
            cause = "X does not have valid feature names, so its columns are taken by position"
            warnings.warn(cause, _intake.TableWarning, stacklevel=4)
        return frame

    def _predict(self, X: Any) -> Any:
        frame = self._frame(X)
        values = _intake.values_of(frame, self._model.schema)
        return self._model.predict(values, range(len(frame)), _options.threads(self))


@dataclass(eq=False, repr=False, kw_only=True)
class SNNClassifier(ClassifierMixin, _options.ClassParameters, _Network):
    """A self-normalizing network that classifies the rows of an array or a DataFrame.

    It takes numbers, categories, dates and missing values as they are. The parameters are explained
    in docs/tabular.md.
    """

    _classifies = True

    @property
    def classes_(self) -> Any:
        targets = self._fitted().targets
        assert isinstance(targets, Classes)
        return targets.labels

    def predict_proba(self, X: Any) -> Any:
        return self._predict(X)

    def predict(self, X: Any) -> Any:
        best = self._predict(X).argmax(axis=1)
        return self.classes_[best]


@dataclass(eq=False, repr=False, kw_only=True)
class SNNRegressor(RegressorMixin, _Network):
    """A self-normalizing network that predicts numbers, within the range it was trained on.

    It takes numbers, categories, dates and missing values as they are. The parameters are explained
    in docs/tabular.md.
    """

    _classifies = False

    @property
    def n_outputs_(self) -> int:
        return self._fitted().targets.outputs

    def predict(self, X: Any) -> Any:
        return self._predict(X)


def load(path: str | os.PathLike[str]) -> SNNClassifier | SNNRegressor:
    """Reads what `save` wrote. The file holds no code."""
    model, names, notes = Saved.read(path)
    kind = SNNClassifier if model.targets.classifies else SNNRegressor
    estimator = kind(**vars(model.settings))
    estimator.n_jobs = None  # It suited another machine.
    estimator._adopt(model, names)
    estimator.notes_ = notes
    return estimator


def compare(
    estimator: SNNClassifier | SNNRegressor,
    X: Any,
    y: Any,
    candidates: Sequence[str] | None = None,
    *,
    folds: int = 5,
    metric: str | None = None,
    groups: Any = None,
    times: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    on_fold: Callable[[int, int], object] | None = None,
) -> _comparison.Comparison:
    """Cross-validates the estimator with each candidate, such as "gelu" or "relu+batch".

    The folds run through joblib, on the back end that `joblib.parallel_config` has chosen.
    """
    split = {"groups": groups, "times": times, "X_val": X_val, "y_val": y_val}
    problem = _intake.problem_of(estimator, _intake.as_frame(X, estimator), y, **split)
    settings = _options.settings_of(estimator)
    return _comparison.compare(settings, problem, candidates, folds, metric, on_fold)
