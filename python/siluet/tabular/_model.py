"""What fitting leaves, and all that a pickle or a model file holds."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from siluet._catalog import whole
from siluet.table import application
from siluet.table.frame import from_array
from siluet.table.schema import Hints, Schema
from siluet.tabular import _migration, _model_file, _options
from siluet.tabular._encoder import Encoder
from siluet.tabular._options import engine
from siluet.tabular._scores import Validation
from siluet.tabular._targets import Classes, Targets, Values
from siluet.tabular._training import Epoch

_MOST_CHUNK_ROWS = 1 << 15
_MOST_CHUNK_PRODUCTS = 1 << 34  # a fraction of a second, after which Ctrl-C is heard


def check_column_count(count: int) -> None:
    whole("the number of columns", count, 1, engine.MOST_UNITS)


def architecture(settings: Any, encoder: Encoder, targets: Targets) -> Any:
    columns, features = encoder.width, encoder.features
    return _options.architecture(settings, columns, features, targets.outputs, targets.classifies)


@dataclass(frozen=True)
class Model:
    settings: SimpleNamespace  # the estimator's parameters, as they were
    schema: Schema
    encoder: Encoder
    targets: Targets
    networks: list[Any]
    seeds: list[int]
    best_epochs: list[Epoch]
    validation: Validation | None

    def predict(self, values: application.Values, rows: range, threads: int) -> Any:
        total = np.zeros((len(rows), self.targets.outputs))
        step = min(_MOST_CHUNK_PRODUCTS // self.networks[0].parameters.size, _MOST_CHUNK_ROWS)
        for start in range(0, len(rows), step):
            codes = self.encoder.encode(values, rows[start : start + step])
            out = np.empty((len(codes), self.targets.outputs), np.float32)
            for network in self.networks:
                network.predict(codes, out, threads)
                total[start : start + step] += out
        if not np.isfinite(total).all():
            raise ValueError("the model's weights are so large that its outputs overflow")
        total /= len(self.networks)
        return self.targets.decode(total)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A JSON document, and float32 tensors."""
        document = {
            "task": "classification" if self.targets.classifies else "regression",
            "settings": _settings_to_json(self.settings, self.targets),
            "schema": self.schema.to_json(),
            "encodings": [asdict(encoding) for encoding in self.encoder.encodings],
            "targets": self.targets.to_json(),
            "seeds": self.seeds,
            "best_epochs": [_epoch_to_json(epoch) for epoch in self.best_epochs],
            "validation": self.validation and self.validation._asdict(),
        }
        parameters = np.stack([network.parameters for network in self.networks])
        return document, {"features": self.encoder.features, "parameters": parameters}

    @classmethod
    def from_stored(
        cls, document: dict[str, Any], tensors: dict[str, Any], version: int = 1
    ) -> "Model":
        """Pickles of format 1 call this without a version."""
        if version == 1:
            check_column_count(len(document["columns"]))
            document = _migration.migrated(document)
        settings = _settings_from_json(document["settings"])
        check_column_count(len(document["schema"]["inputs"]))
        schema = Schema.from_json(document["schema"])
        encoder = Encoder.from_stored(schema, document["encodings"], tensors["features"])
        kind: Any = {"classification": Classes, "regression": Values}[document["task"]]
        targets = kind.from_json(document["targets"])
        networks = _networks(architecture(settings, encoder, targets), tensors["parameters"])
        seeds = [whole("a seed", seed, 0, 2**64 - 1) for seed in document["seeds"]]
        best_epochs = [_epoch_from_json(fields) for fields in document["best_epochs"]]
        if not len(seeds) == len(best_epochs) == len(networks):
            raise ValueError("each network needs a seed and a best epoch")
        validation = document["validation"] and Validation(**document["validation"])
        return cls(settings, schema, encoder, targets, networks, seeds, best_epochs, validation)

    def with_names_of_version_1(self, names: Any, notes: dict[str, Any]) -> "Model":
        is_text = isinstance(self.targets, Classes) and self.targets.labels.dtype.kind not in "iuf"
        return replace(self, schema=_migration.named(self.schema, names, notes, is_text))

    def __reduce__(self) -> Any:
        return Model.from_stored, (*self.to_stored(), _model_file.VERSION)


class Saved(NamedTuple):
    """All that a model file holds."""

    model: Model
    names: list[str] | None  # The estimator's `feature_names_in_`.
    notes: dict[str, Any]

    def write(self, path: str | os.PathLike[str]) -> None:
        document, tensors = self.model.to_stored()
        _model_file.write(path, document | {"names": self.names, "notes": self.notes}, tensors)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Saved":
        document, tensors, version = _model_file.read(path)
        try:
            model = Model.from_stored(document, tensors, version)
            names, notes = document["names"], dict(document["notes"])
            if version == 1:
                model = model.with_names_of_version_1(names or document.get("other_names"), notes)
            if names is not None and len(names) != len(model.schema.inputs):
                raise ValueError("each input needs a name")
            _try_every_column_and_weight(model)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise _model_file.damaged(path, f"{type(error).__name__}: {error}") from None
        return cls(model, names, notes)


def _try_every_column_and_weight(model: Model) -> None:
    schema = replace(model.schema, targets={}, table_names=[])
    missing = from_array(np.full((1, len(schema.inputs)), np.nan))
    model.predict(application.Application(schema, Hints()).values(missing), range(1), threads=1)


def _settings_to_json(settings: SimpleNamespace, targets: Targets) -> dict[str, Any]:
    fields = vars(settings) | {"hidden_layer_sizes": _options.hidden_widths(settings)}
    if not isinstance(settings.random_state, (int, np.integer)):
        fields["random_state"] = None
    if isinstance(fields.get("class_weight"), Mapping):  # JSON's keys are text
        fields["class_weight"] = list(settings.class_weight.items())
    if targets.classifies:  # what "auto" means may change
        fields["label_smoothing"] = _options.smoothing(settings, targets.outputs)
    return fields


def _settings_from_json(fields: dict[str, Any]) -> SimpleNamespace:
    settings = SimpleNamespace(**fields)
    _options.ClassParameters(**fields)  # It refuses a name that is no parameter.
    settings.hidden_layer_sizes = tuple(settings.hidden_layer_sizes)
    if isinstance(fields.get("class_weight"), list):
        settings.class_weight = dict(settings.class_weight)
    return settings


def _epoch_to_json(epoch: Epoch) -> list[float | None]:
    return [field if np.isfinite(field) else None for field in epoch]


def _epoch_from_json(fields: list[float | None]) -> Epoch:
    return Epoch._make(np.nan if field is None else field for field in fields)


def _networks(shape: Any, parameters: Any) -> list[Any]:
    count, size = parameters.shape
    whole("the number of networks", count, 1, _options.MOST_NETWORKS)
    if size != shape.parameter_count or not np.isfinite(parameters).all():
        raise ValueError(f"each network needs {shape.parameter_count} finite parameters")
    networks = [engine.Network(shape) for _ in range(count)]
    for network, row in zip(networks, parameters, strict=True):
        network.parameters[:] = row
    return networks
