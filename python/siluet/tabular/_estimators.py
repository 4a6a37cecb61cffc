"""The scikit-learn estimators."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, validate_data

from siluet._catalog import whole
from siluet.tabular import _diagnosis, _model_file, _options
from siluet.tabular._encoder import Encoder, as_frame
from siluet.tabular._model import Model, architecture
from siluet.tabular._options import engine
from siluet.tabular._targets import Classes, Values
from siluet.tabular._training import OnEpoch, Splits, Trainer, merge_repeats

Self = TypeVar("Self", bound="_Network")

_MOST_BINS = 256
_DIAGNOSED_ROWS = 1024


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
        vars(self).pop("_model", None)
        frame = as_frame(X, self)
        validate_data(self, frame, y, skip_check_array=True)
        y = self._target_type.check(y)
        check_consistent_length(frame, y)
        targets = self._target_type.fit(y)
        frame, y, weights = merge_repeats(frame, y, self._weights(targets, y, sample_weight))
        if not targets.classifies:  # a weightless row must not move the scale
            targets = self._target_type.fit(y)
        encoded = targets.encode(y)
        if targets.classifies and np.ptp(encoded) == 0:
            raise ValueError("only one class has rows of any weight")

        random = self._random()
        splits = Splits(self, len(frame), encoded if targets.classifies else None, random)
        encoder = Encoder.fit(frame.iloc[splits.sample()], whole("bins", self.bins, 0, _MOST_BINS))
        trainer = Trainer(self, on_epoch)
        trainer.run(
            architecture(self, encoder, targets),
            (encoder.encode(frame), encoded, weights),
            splits,
            random,
        )
        settings = SimpleNamespace(**self.get_params())
        self._model = Model(
            settings, encoder, targets, trainer.networks, trainer.seeds, trainer.best
        )
        self.history_, self.validation_ = trainer.history, trainer.validation(targets)
        self.n_iter_ = max(epoch.epoch for epoch in self.history_)
        return self

    def diagnose(
        self, X: Any = None, y: Any = None, *, initial: bool = False
    ) -> _diagnosis.Diagnosis:
        """The signal by layer, with advice, on up to 1,024 rows, with dropout on.

        Without X, it is that of a new network with these parameters, on random inputs. `initial`
        takes the weights that training started from. Without y, the targets are random.
        """
        random = self._random()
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
        check_is_fitted(self)
        document, tensors = self._model.to_stored()
        document["names"] = getattr(self, "feature_names_in_", None)
        document["notes"] = dict(getattr(self, "notes_", {}) if notes is None else notes)
        _model_file.write(path, document, tensors)

    @property
    def columns_(self) -> list[Any]:
        """How each column is used: its `kind` is "number", "category", "date" or "unused"."""
        return self._model.encoder.columns

    @property
    def best_epochs_(self) -> list[Any]:
        """The Epoch that each network kept."""
        return self._model.best_epochs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = not self._target_type.classifies
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

    def _weights(self, _targets: Any, y: Any, sample_weight: Any) -> Any:
        if sample_weight is None:
            return None
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(y), sample_weight)
        weights = check_array(
            sample_weight,
            ensure_2d=False,
            dtype=np.float64,
            ensure_non_negative=True,
            input_name="sample_weight",
        )
        if weights.shape != (len(y),):
            raise ValueError(
                f"sample_weight has shape {weights.shape}, but there are {len(y)} rows"
            )
        return weights

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return validate_data(self, as_frame(X, self), reset=False, skip_check_array=True)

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
        assert isinstance(self._model.targets, Classes)
        return self._model.targets.labels

    def predict_proba(self, X: Any) -> Any:
        return self._predict(X)

    def predict(self, X: Any) -> Any:
        best = self._predict(X).argmax(axis=1)
        return self.classes_[best]

    def _weights(self, targets: Any, y: Any, sample_weight: Any) -> Any:
        weights = super()._weights(targets, y, sample_weight)
        if self.class_weight is None:
            return weights
        classes, labels = targets.encode(y).astype(np.intp), targets.labels.tolist()
        if isinstance(self.class_weight, Mapping):  # scikit-learn would take the label "1" for 1
            # A fold may lack a class; but then all that it has should be named.
            strangers = self.class_weight.keys() - set(labels)
            if strangers and set(labels) - self.class_weight.keys():
                raise ValueError(f"class_weight has {strangers.pop()!r}, which is not a class")
            by_class = np.array([self.class_weight.get(label, 1) for label in labels], float)
        else:
            by_class = compute_class_weight(
                self.class_weight, classes=np.arange(len(labels)), y=classes, sample_weight=weights
            )
        if not (np.isfinite(by_class) & (by_class >= 0)).all():
            raise ValueError(
                f"the class weights are {by_class}, but must be finite and not negative"
            )
        return by_class[classes] * (1 if weights is None else weights)


@dataclass(eq=False, repr=False, kw_only=True)
class SNNRegressor(RegressorMixin, _Network):
    """A self-normalizing network that predicts one or more numbers, within the range it has seen.

    It takes numbers, categories, dates and missing values as they are. The parameters are explained
    in docs/tabular.md.
    """

    _target_type = Values

    @property
    def n_outputs_(self) -> int:
        return self._model.targets.outputs

    def predict(self, X: Any) -> Any:
        return self._predict(X)


def load(path: str | os.PathLike[str]) -> SNNClassifier | SNNRegressor:
    """Reads what `save` wrote. The file holds no code."""
    document, tensors = _model_file.read(path)
    try:
        model = Model.from_stored(document, tensors)
        kind: Any = SNNClassifier if model.targets.classifies else SNNRegressor
        estimator: SNNClassifier | SNNRegressor = kind(**vars(model.settings) | {"n_jobs": None})
        estimator._model = model
        estimator.notes_ = dict(document["notes"])
        estimator.n_features_in_ = len(model.encoder.columns)
        if document["names"] is not None:
            estimator.feature_names_in_ = np.array(document["names"], object).reshape(
                estimator.n_features_in_
            )
        model.predict(pd.DataFrame([[None] * estimator.n_features_in_]), threads=1)
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise _model_file.damaged(path, f"{type(error).__name__}: {error}") from None
    return estimator
