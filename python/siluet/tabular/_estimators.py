"""The scikit-learn estimators."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from siluet.tabular import _diagnosis, _fitting, _model_file, _options
from siluet.tabular._columns import Column
from siluet.tabular._encoder import as_frame
from siluet.tabular._model import Model, architecture
from siluet.tabular._options import engine
from siluet.tabular._rows import weighted_rows
from siluet.tabular._targets import Classes, Values
from siluet.tabular._training import Epoch, OnEpoch

Self = TypeVar("Self", bound="_Network")

_DIAGNOSED_ROWS = 1024
_LEFT_BY_A_FIT = "_model", "history_", "n_iter_", "notes_", "validation_"


def _names_of(table: Any) -> list[str] | None:
    return [str(name) for name in table.columns] if isinstance(table, pd.DataFrame) else None


@dataclass(eq=False, repr=False)
class _Network(BaseEstimator):
    _target_type: ClassVar[Any]

    hidden_layer_sizes: Sequence[int] | int = (256, 256, 256)
    _: KW_ONLY
    activation: str = "selu"
    normalization: str | None = None
    dropout: float = 0.0
    dropout_kind: str = "auto"
    init_gain: float | str = "auto"
    bins: int = 16
    n_networks: int | str = "auto"
    batch_size: int | str = "auto"
    max_epochs: int = 64
    learning_rate: float | str = "auto"
    schedule: str = "cosine"
    weight_decay: float | str = "auto"
    input_scaling: float = 20.0
    averaging: float = 0.1
    early_stopping: bool = True
    validation_fraction: float = 0.15
    patience: int = 16
    n_jobs: int | None = None
    random_state: Any = None

    def fit(
        self: Self, X: Any, y: Any, sample_weight: Any = None, *, on_epoch: OnEpoch | None = None
    ) -> Self:
        """`on_epoch` is called with each Epoch. If it returns False, the best so far is kept."""
        for name in _LEFT_BY_A_FIT:  # a failure must not leave the old model under new columns
            self.__dict__.pop(name, None)
        frame = as_frame(X, self)
        validate_data(self, frame, y, skip_check_array=True)
        self._other_names = None if hasattr(self, "feature_names_in_") else _names_of(X)
        y = self._target_type.check(y)
        check_consistent_length(frame, y)
        classes = Classes.fit(y) if self._target_type.classifies else None
        rows = weighted_rows(frame, y, sample_weight)
        settings = SimpleNamespace(**self.get_params())
        settings.hidden_layer_sizes = _options.hidden_widths(self)  # the caller's list may change
        fit = _fitting.fit(settings, rows, classes, on_epoch)
        self._model, self.history_, self.validation_ = fit
        self.n_iter_ = max(epoch.epoch for epoch in self.history_)
        return self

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
        rows = random.permutation(len(frame))[:_DIAGNOSED_ROWS]
        if y is None:
            targets = model.targets.draw(len(rows), random)
        else:
            check_consistent_length(frame, y)
            targets = model.targets.encode(model.targets.check(y)[rows])
        network = model.networks[0]
        if initial:
            shape = architecture(model.settings, model.encoder, model.targets)
            network = engine.Network(shape, model.seeds[0], _options.gain(model.settings))
        codes = model.encoder.encode(frame.iloc[rows])
        return _diagnosis.diagnose(model.settings, network, codes, targets, is_trained=not initial)

    def save(self, path: str | os.PathLike[str], *, notes: Mapping[str, Any] | None = None) -> None:
        """Writes a model file, whole or not at all. `notes` come back as `notes_`."""
        document, tensors = self._fitted().to_stored()
        document["names"] = getattr(self, "feature_names_in_", None)
        document["other_names"] = self._other_names
        document["notes"] = dict(getattr(self, "notes_", {}) if notes is None else notes)
        _model_file.write(path, document, tensors)

    @property
    def columns_(self) -> list[Column]:
        """How each column is used: its `kind` is "number", "category", "date" or "unused"."""
        return self._fitted().encoder.columns

    @property
    def best_epochs_(self) -> list[Epoch]:
        """The Epoch that each network kept."""
        return self._fitted().best_epochs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = not self._target_type.classifies
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        frame = validate_data(self, as_frame(X, self), reset=False, skip_check_array=True)
        # scikit-learn checks only names that are text.
        trained, given = self._other_names, self._other_names and _names_of(X)
        if trained and given and given != trained and sorted(given) == sorted(trained):
            raise ValueError("the columns must be in the same order as they were in fit")
        return frame

    def _predict(self, X: Any) -> Any:
        frame = self._frame(X)
        return self._model.predict(frame, _options.threads(self))


@dataclass(eq=False, repr=False, kw_only=True)
class SNNClassifier(ClassifierMixin, _Network):
    """A self-normalizing network that classifies the rows of an array or a DataFrame.

    It takes numbers, categories, dates and missing values as they are. The parameters are explained
    in docs/tabular.md.
    """

    _target_type = Classes

    label_smoothing: float | str = "auto"
    class_weight: Mapping[Any, float] | str | None = None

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

    _target_type = Values

    @property
    def n_outputs_(self) -> int:
        return self._fitted().targets.outputs

    def predict(self, X: Any) -> Any:
        return self._predict(X)


def _restore(document: dict[str, Any], tensors: dict[str, Any]) -> SNNClassifier | SNNRegressor:
    model = Model.from_stored(document, tensors)
    columns = len(model.encoder.columns)
    model.predict(pd.DataFrame([[None] * columns]), threads=1)  # tries every column and weight

    kind = SNNClassifier if model.targets.classifies else SNNRegressor
    estimator = kind(**vars(model.settings))
    estimator.n_jobs = None  # it suited another machine
    estimator._model = model
    estimator.notes_ = dict(document["notes"])
    estimator.n_features_in_ = columns
    if document["names"] is not None:
        estimator.feature_names_in_ = np.array(document["names"], object).reshape(columns)
    estimator._other_names = [str(name) for name in document.get("other_names") or []] or None
    return estimator


def load(path: str | os.PathLike[str]) -> SNNClassifier | SNNRegressor:
    """Reads what `save` wrote. The file holds no code."""
    document, tensors = _model_file.read(path)
    try:
        return _restore(document, tensors)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise _model_file.damaged(path, f"{type(error).__name__}: {error}") from None
