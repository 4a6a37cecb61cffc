"""Self-normalizing networks for tables, as scikit-learn estimators."""

from siluet._extras import require as _require

_require("tabular", "siluet.tabular")

from siluet.tabular._comparison import Comparison, compare
from siluet.tabular._diagnosis import Diagnosis, LayerSignal, fixed_point, moments_after
from siluet.tabular._estimators import SNNClassifier, SNNRegressor, load
from siluet.tabular._training import Epoch

__all__ = [
    "Comparison",
    "Diagnosis",
    "Epoch",
    "LayerSignal",
    "SNNClassifier",
    "SNNRegressor",
    "compare",
    "fixed_point",
    "load",
    "moments_after",
]
