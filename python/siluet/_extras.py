from importlib.util import find_spec

_TABULAR = ("sklearn", "narwhals", "pyarrow", "safetensors")
_MODULES = {
    "torch": ("torch",),
    "tabular": _TABULAR,
    "cli": (*_TABULAR, "chardet", "python_calamine", "rich", "matplotlib", "jinja2"),
    "dask": ("distributed",),
}


def require(extra: str, user: str) -> None:
    """Names the command that installs an extra, if any of it is missing."""
    missing = [module for module in _MODULES[extra] if find_spec(module) is None]
    if missing:
        raise ImportError(f"{user} needs {', '.join(missing)}: pip install 'siluet[{extra}]'")
