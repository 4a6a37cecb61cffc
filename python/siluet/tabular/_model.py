"""What fitting leaves, and all that a pickle or a model file holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from siluet._catalog import whole
from siluet.tabular import _columns, _options
from siluet.tabular._encoder import Encoder, check_column_count, code_count
from siluet.tabular._options import engine
from siluet.tabular._targets import Classes, Targets, Values
from siluet.tabular._training import Epoch

_MOST_CHUNK_ROWS = 1 << 15
_MOST_CHUNK_PRODUCTS = 1 << 34  # a fraction of a second, after which Ctrl-C is heard


def architecture(settings: Any, encoder: Encoder, targets: Targets) -> Any:
    columns, features = code_count(encoder.columns), encoder.features
    return _options.architecture(settings, columns, features, targets.outputs, targets.classifies)


@dataclass(frozen=True)
class Model:
    settings: SimpleNamespace  # the estimator's parameters, as they were
    encoder: Encoder
    targets: Targets
    networks: list[Any]
    seeds: list[int]
    best_epochs: list[Epoch]

    def predict(self, frame: pd.DataFrame, threads: int) -> Any:
        total = np.zeros((len(frame), self.targets.outputs))
        step = min(_MOST_CHUNK_PRODUCTS // self.networks[0].parameters.size, _MOST_CHUNK_ROWS)
        for start in range(0, len(frame), step):
            codes = self.encoder.encode(frame.iloc[start : start + step])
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
            "columns": [_columns.to_json(column) for column in self.encoder.columns],
            "targets": self.targets.to_json(),
            "seeds": self.seeds,
            "best_epochs": [_epoch_to_json(epoch) for epoch in self.best_epochs],
        }
        parameters = np.stack([network.parameters for network in self.networks])
        return document, {"features": self.encoder.features, "parameters": parameters}

    @classmethod
    def from_stored(cls, document: dict[str, Any], tensors: dict[str, Any]) -> "Model":
        settings = _settings_from_json(document["settings"])
        check_column_count(len(document["columns"]))
        columns = [_columns.from_json(fields) for fields in document["columns"]]
        encoder = Encoder(columns, np.array(tensors["features"], np.float32))
        kind: Any = {"classification": Classes, "regression": Values}[document["task"]]
        targets = kind.from_json(document["targets"])
        networks = _networks(architecture(settings, encoder, targets), tensors["parameters"])
        seeds = [whole("a seed", seed, 0, 2**64 - 1) for seed in document["seeds"]]
        best_epochs = [_epoch_from_json(fields) for fields in document["best_epochs"]]
        if not len(seeds) == len(best_epochs) == len(networks):
            raise ValueError("each network needs a seed and a best epoch")
        return cls(settings, encoder, targets, networks, seeds, best_epochs)

    def __reduce__(self) -> Any:
        return Model.from_stored, self.to_stored()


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
