"""Self-normalizing networks for tables, as scikit-learn estimators."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from siluet._extras import require as _require

_require("tabular", "siluet.tabular")

# scikit-learn takes a second to import, and the command line does without it.
_MODULES = {
    "Comparison": "_comparison",
    "Diagnosis": "_diagnosis",
    "Epoch": "_training",
    "LayerSignal": "_diagnosis",
    "SNNClassifier": "_estimators",
    "SNNRegressor": "_estimators",
    "TableWarning": "_intake",
    "compare": "_estimators",
    "fixed_point": "_diagnosis",
    "load": "_estimators",
    "moments_after": "_diagnosis",
}
__all__ = list(_MODULES)

if _TYPE_CHECKING:
    from siluet.tabular._comparison import Comparison as Comparison
    from siluet.tabular._diagnosis import Diagnosis as Diagnosis
    from siluet.tabular._diagnosis import LayerSignal as LayerSignal
    from siluet.tabular._diagnosis import fixed_point as fixed_point
    from siluet.tabular._diagnosis import moments_after as moments_after
    from siluet.tabular._estimators import SNNClassifier as SNNClassifier
    from siluet.tabular._estimators import SNNRegressor as SNNRegressor
    from siluet.tabular._estimators import compare as compare
    from siluet.tabular._estimators import load as load
    from siluet.tabular._intake import TableWarning as TableWarning
    from siluet.tabular._training import Epoch as Epoch
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
