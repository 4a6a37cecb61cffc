"""The public tables of the quality benchmark, and its protocol."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold

FOLDER = Path(__file__).parents[2] / "shared/data/tables"


class Table(NamedTuple):
    file: str
    target: int
    metric: str
    options: dict[str, Any]

    @property
    def classifies(self) -> bool:
        return self.metric != "RMSE"

    def read(self) -> tuple[pd.DataFrame, Any]:
        frame = pd.read_csv(FOLDER / self.file, **self.options).rename(columns=str)
        y = frame.pop(frame.columns[self.target]).to_numpy()
        return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category")), y


TABLES = {
    "HTRU2": Table("HTRU_2.csv", -1, "AUC", {"header": None}),
    "adult": Table("adult.data", -1, "accuracy", {"header": None, "skipinitialspace": True}),
    "letter": Table("letter-recognition.data", 0, "accuracy", {"header": None}),
    "red wine": Table("winequality-red.csv", -1, "accuracy", {"sep": ";"}),
    "bank": Table("bank.csv", -1, "AUC", {"sep": ";"}),
    "housing": Table("housing.csv", -2, "RMSE", {}),
}

_SCORERS = {"AUC": "roc_auc", "accuracy": "accuracy", "RMSE": "neg_root_mean_squared_error"}


def cross_validate(table: Table, make: Callable[[], Any], folds: int = 5) -> tuple[float, float]:
    """The mean score, and the mean seconds of a fit, over the first of five shuffled folds."""
    x, y = table.read()
    splitter = (StratifiedKFold if table.classifies else KFold)(5, shuffle=True, random_state=0)
    results = []
    for train, test in list(splitter.split(x, y))[:folds]:
        start = time.perf_counter()
        model = make().fit(x.iloc[train], y[train])
        seconds = time.perf_counter() - start
        results.append(
            (abs(get_scorer(_SCORERS[table.metric])(model, x.iloc[test], y[test])), seconds)
        )
    score, seconds = np.mean(results, axis=0)
    return score, seconds
