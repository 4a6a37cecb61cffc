"""What a Python caller gives, checked, as a problem to learn or as rows to predict."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from siluet._text import listed, quoted
from siluet.table.application import Application, Values
from siluet.table.cells import Cells, Integers
from siluet.table.columns import Number, Unused
from siluet.table.frame import Frame, from_array, from_dataframe
from siluet.table.roles import read_groups, read_times
from siluet.table.schema import Hints, Schema
from siluet.tabular._model import check_column_count
from siluet.tabular._rows import Problem, Rows, check_split
from siluet.tabular._targets import Classes, check_class_count


class TableWarning(UserWarning):
    """A column is left out or read in a way of note, or differs from the training table's."""


def warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=5)


def _as_matrix(table: Any, estimator: Any) -> Any:
    if isinstance(table, (list, tuple)) and np.asarray(table).dtype.kind in "OU":
        table = np.array(table, object)  # This keeps numbers, None and NaN beside text.
    elif np.ma.is_masked(table):
        table = np.ma.filled(table.astype(float if table.dtype.kind in "iuf" else object), np.nan)
    return check_array(table, dtype=None, ensure_all_finite=False, estimator=estimator)


def as_frame(table: Any, estimator: Any) -> Frame:
    """Without a copy, where the table allows."""
    frame = from_dataframe(table)
    if frame is None:
        matrix = _as_matrix(table, estimator)
        check_column_count(matrix.shape[1])
        return replace(from_array(matrix), user=type(estimator).__name__)
    rows, columns = len(frame) if frame.names else 0, len(frame.names)
    if rows == 0:
        raise ValueError(f"the table has {rows} rows and {columns} columns")
    check_column_count(columns)
    return frame


def _refuse_rows(what: str, is_refused: Any) -> None:
    if is_refused.any():
        count, first = is_refused.sum(), np.nonzero(np.atleast_1d(is_refused))[0][0]
        raise ValueError(f"the target y is {what} in {count} rows, the first at index {first}")


def checked_target(y: Any, classifies: bool, frame: Frame) -> Any:
    if y is None:  # These are the words that scikit-learn expects.
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    is_mixed_list = isinstance(y, (list, tuple)) and pd.isna(np.array(y, object)).any()
    _refuse_rows("masked", np.asarray(np.ma.getmask(y) if np.ma.isMaskedArray(y) else False))
    y = np.asarray(y, object if is_mixed_list else None)  # NaN would become "nan" beside text.
    y = y.astype(object if y.dtype.kind == "T" else y.dtype.newbyteorder("="), copy=False)
    _refuse_rows("missing (NaN)", np.asarray(pd.isna(y)))
    if y.dtype.kind == "f":
        _refuse_rows("infinite", np.isinf(y))
    if classifies:
        y = column_or_1d(y, warn=True)
    elif y.dtype.kind in "mM":  # It would become a count of whatever unit it is stored in.
        raise ValueError(f"the target y should hold numbers, not {y.dtype}")
    else:
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    check_consistent_length(range(len(frame)), y)
    return y


def _unboxed(labels: Any) -> Any:
    """Objects as numbers, unless they are text."""
    held = types.infer_dtype(labels)
    if held in ("boolean", "integer", "floating", "mixed-integer-float"):
        return np.array(labels.tolist())
    if held != "string":
        raise ValueError(
            f"Unknown label type: {held}. Classes must be all numbers or all text: "
            "convert them with astype(str)"
        )
    return labels


def _classes_of(y: Any) -> Classes:
    distinct = _unboxed(pd.unique(y)) if y.dtype == object else np.unique(y)
    check_class_count(len(distinct))
    if distinct.dtype.kind == "f":  # It refuses fractions, and warns if most labels are unique.
        check_classification_targets(np.tile(distinct.astype(np.float64), 2))
    return Classes.of(np.sort(distinct))


def places_among(classes: Classes, y: Any) -> Integers:
    labels = classes.labels
    if labels.dtype == np.float16:  # pandas has no index of these.
        labels, y = labels.astype(np.float32), y.astype(np.float32)
    places = pd.Index(labels).get_indexer(y).astype(np.int16)
    if (places < 0).any():
        raise ValueError(f"the model has no class {y[places.argmin()]!r}")
    return np.asarray(places)


def _checked_weights(sample_weight: Any, rows: int) -> Any:
    weights = check_array(
        np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} rows")
    if not weights.any():
        raise ValueError("all rows have a weight of zero")
    _, exponent = np.frexp(weights.max())  # They are scaled exactly, so that no sum overflows.
    return np.ldexp(weights, -exponent)


def _column(name: str, values: Any, rows: int) -> Frame:
    row_shape = getattr(values, "shape", ())[1:]
    if row_shape == (1,):
        values = np.asarray(values)[:, 0]
    if np.isscalar(values) or row_shape not in ((), (1,)) or len(values) != rows:
        raise ValueError(f"{name} must have one value for each of the {rows} rows")
    vector = pd.Series(values)
    if isinstance(vector.dtype, pd.CategoricalDtype):
        vector = pd.Series(np.asarray(vector)).infer_objects()
    return Frame([name], [Cells(vector)], has_names=True)


def _target_names(y: Any) -> list[str]:
    names = y.columns if hasattr(y, "columns") else [getattr(y, "name", None)]
    return [*map(str, names)] if all(isinstance(name, str) and name for name in names) else []


def _warn_of_choices(schema: Schema) -> None:
    remarks = []
    for name, column in schema.inputs.items():
        notes = [schema.remarks[name]] if name in schema.remarks else []
        if isinstance(column, Unused) and column.reason not in ("constant", "empty"):
            notes.insert(0, f"left out as {column.reason}")
        if notes:
            remarks.append(f"{quoted(name)} ({'; '.join(notes)})")
    if remarks:
        warn(f"Not every column is used as it is: {listed(remarks)}. See `columns_`.")


def values_of(frame: Frame, schema: Schema) -> Values:
    """With one warning, if the table is unlike the training table."""
    application = Application(schema, Hints())
    values = application.values(frame)
    changes = application.changes()
    if not all(change.is_slight for change in changes.values()):
        columns = [f"{quoted(name)} has {change}" for name, change in changes.items()]
        warn(f"X differs from the training table: {listed(columns, '. ')}.")
    return values


def problem_of(
    estimator: Any,
    frame: Frame,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    times: Any = None,
    X_val: Any = None,
    y_val: Any = None,
) -> Problem:
    if (X_val is None) != (y_val is None):
        raise ValueError("give both X_val and y_val, or neither")
    check_split(groups is not None, times is not None, X_val is not None)
    classifies, names, count = estimator._classifies, _target_names(y), len(frame)
    y = checked_target(y, classifies, frame)
    classes = _classes_of(y) if classifies else None
    rows = Rows(
        values=[],
        y=places_among(classes, y) if classes else y,
        weights=None if sample_weight is None else _checked_weights(sample_weight, count),
        groups=None
        if groups is None
        else read_groups(_column("groups", groups, count).columns[0], ()),
        times=None if times is None else read_times(_column("times", times, count), 0, Hints()),
    )
    if rows.weights is not None and not rows.weights.all():
        kept = np.flatnonzero(rows.weights)
        frame, rows = frame.take(kept), rows.take(kept)

    has_numbers = classes is None or classes.labels.dtype.kind in "iuf"
    targets = {name: Number() if has_numbers else None for name in names}
    schema = Schema.infer(frame, Hints())
    if len(targets) == len(names) and not targets.keys() & schema.inputs.keys():
        schema = replace(schema, targets=targets)
    _warn_of_choices(schema)
    rows = replace(rows, values=Application(schema, Hints()).values(frame))
    if X_val is None:
        return Problem(schema, rows, classes)
    other = as_frame(X_val, estimator)
    y_val = checked_target(y_val, classifies, other)
    if y_val.shape[1:] != y.shape[1:]:
        raise ValueError(f"y_val has shape {y_val.shape}, but y has {y.shape}")
    validation = Rows(values_of(other, schema), places_among(classes, y_val) if classes else y_val)
    return Problem(schema, rows, classes, validation)
