"""What fitting leaves, and all that a pickle or a model file holds."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from siluet._catalog import whole
from siluet.tabular import _columns, _options
from siluet.tabular._encoder import Encoder, code_count
from siluet.tabular._options import engine
from siluet.tabular._targets import Classes, Values
from siluet.tabular._training import Epoch

_MOST_CHUNK_ROWS = 1 << 15
_MOST_CHUNK_PRODUCTS = 1 << 34  # a fraction of a second, after which Ctrl-C is heard


def architecture(settings: Any, encoder: Encoder, targets: Classes | Values) -> Any:
    columns = code_count(encoder.columns)
    return _options.architecture(
        settings, columns, encoder.features, targets.outputs, targets.classifies
    )


@dataclass(frozen=True)
class Model:
    settings: SimpleNamespace  # the estimator's parameters, as they were
    encoder: Encoder
    targets: Classes | Values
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
        settings = vars(self.settings).copy()
        if isinstance(settings.get("class_weight"), dict):  # JSON's keys are text
            settings["class_weight"] = list(settings["class_weight"].items())
        if not isinstance(settings["random_state"], (int, np.integer)):
            settings["random_state"] = None
        settings["hidden_layer_sizes"] = _options.hidden_widths(self.settings)
        if self.targets.classifies:  # what "auto" means may change
            settings["label_smoothing"] = _options.smoothing(self.settings, self.targets.outputs)
        document = {
            "task": "classification" if self.targets.classifies else "regression",
            "settings": settings,
            "columns": [_columns.to_json(column) for column in self.encoder.columns],
            "targets": self.targets.to_json(),
            "seeds": self.seeds,
            "best_epochs": [
                [x if np.isfinite(x) else None for x in best] for best in self.best_epochs
            ],
        }
        parameters = np.stack([network.parameters for network in self.networks])
        return document, {"features": self.encoder.features, "parameters": parameters}

    @classmethod
    def from_stored(cls, document: dict[str, Any], tensors: dict[str, Any]) -> "Model":
        settings = SimpleNamespace(**document["settings"])
        settings.hidden_layer_sizes = tuple(settings.hidden_layer_sizes)
        if isinstance(getattr(settings, "class_weight", None), list):
            settings.class_weight = dict(settings.class_weight)
        columns = [_columns.from_json(fields) for fields in document["columns"]]
        encoder = Encoder(columns, np.array(tensors["features"], np.float32))
        kind: Any = {"classification": Classes, "regression": Values}[document["task"]]
        targets = kind.from_json(document["targets"])

        shape = architecture(settings, encoder, targets)
        count, size = tensors["parameters"].shape
        whole("the number of networks", count, 1, _options.MOST_NETWORKS)
        if size != shape.parameter_count or not np.isfinite(tensors["parameters"]).all():
            raise ValueError(f"each network needs {shape.parameter_count} finite parameters")
        networks = [engine.Network(shape) for _ in range(count)]
        for network, parameters in zip(networks, tensors["parameters"], strict=True):
            network.parameters[:] = parameters
        best = [
            Epoch._make(np.nan if x is None else x for x in row) for row in document["best_epochs"]
        ]
        return cls(settings, encoder, targets, networks, document["seeds"], best)

    def __reduce__(self) -> Any:
        return Model.from_stored, self.to_stored()
