import os
import pickle
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_diabetes, load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from siluet.tabular import SNNClassifier, SNNRegressor
from support import assert_same, messy_table, run_python

pytestmark = pytest.mark.filterwarnings("ignore::siluet.tabular.TableWarning")

SMALL = {"hidden_layer_sizes": (32, 32), "n_networks": 1, "random_state": 0}
BRIEF = SMALL | {"max_epochs": 1}
X = np.random.default_rng(0).normal(size=(200, 2))
RANKS = X[:, 0].argsort().argsort()
DAYS = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(RANKS, "D"))


def use_of(values, name="a"):
    """The column's kind, or the reason why it is left out."""
    (column,) = SNNRegressor(**BRIEF).fit(pd.DataFrame({name: values}), X[:, 0]).columns_
    return getattr(column, "reason", column.kind)


@parametrize_with_checks([SNNClassifier(), SNNRegressor()])
def test_scikit_learns_checks(estimator, check):
    assert check(estimator) is None


def test_pipelines_and_grid_searches():
    x, y = load_diabetes(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), SNNRegressor(**SMALL))
    search = GridSearchCV(pipeline, {"snnregressor__learning_rate": [1e-7, "auto"]}, cv=3).fit(x, y)
    assert search.best_params_ == {"snnregressor__learning_rate": "auto"}
    assert search.best_score_ > 0.3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "relu", "normalization": "batch"},
        {"activation": "gelu", "normalization": "layer"},
        {"dropout": 0.05},
    ],
    ids=str,
)
def test_reads_digits(options):
    x, y = load_digits(return_X_y=True)
    assert cross_val_score(SNNClassifier(**SMALL, **options, bins=0), x, y, cv=2).mean() > 0.88


def test_each_kind_of_column_is_learned_from():
    frame, y = messy_table(3000)
    model = SNNRegressor(**SMALL).fit(frame[:2500], y[:2500])
    kinds = dict(zip(frame, (getattr(c, "reason", c.kind) for c in model.columns_), strict=True))
    assert kinds == {
        "customer_id": "an identifier",
        "size": "number",
        "colour": "category",
        "day": "date",
        "is_new": "category",
        "same": "constant",
        "remark": "free text",
        "nothing": "empty",
    }
    assert model.score(frame[2500:], y[2500:]) > 0.97


def test_other_dtypes_for_the_same_values_give_the_same_predictions():
    frame, y = messy_table(200)
    model = SNNRegressor(**SMALL).fit(frame, y)
    as_text = frame.astype(str).mask(frame.isna())
    recast = frame.astype({"colour": "category", "is_new": int})
    for other in (frame.convert_dtypes(), frame.astype(object), recast, as_text):
        assert_same(model.predict(other), model.predict(frame))
    assert_same(SNNRegressor(**SMALL).fit(as_text, y).predict(frame), model.predict(frame))


def test_arrow_dtypes_give_the_same_model():
    pytest.importorskip("pyarrow")
    frame, y = messy_table(200)
    arrow = frame.convert_dtypes(dtype_backend="pyarrow")
    ours, theirs = (SNNRegressor(**BRIEF).fit(x, y).predict(x) for x in (frame, arrow))
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("values", "use"),
    [
        (DAYS.dt.date, "date"),
        (DAYS.dt.tz_localize("Asia/Tokyo"), "date"),
        (DAYS.astype(str).mask(RANKS % 3 == 0, ""), "date"),
        ((DAYS - DAYS[0]).astype(object), "number"),
        (np.where(RANKS % 4 == 0, (RANKS % 5).astype(str), " "), "number"),
        ([f"ticket{i}" if i % 4 else "none" for i in RANKS], "category"),
        ([f"ticket{i}" for i in RANKS], "an identifier"),
    ],
)
def test_sees_what_a_column_holds(values, use):
    assert use_of(values) == use


def test_only_a_name_that_says_so_makes_numbers_an_identifier():
    for name in ("id", "userId", "Order No.", "index", "row_number", "Unnamed: 0"):
        assert use_of(RANKS, name) == "an identifier"
    for name in ("price_index", "row_count", "PAID"):
        assert use_of(RANKS, name) == "number"
    assert use_of(RANKS**2, "index") == "number"


def test_times_keep_their_fractions_of_a_second():
    frame = pd.DataFrame({"at": pd.Timestamp("2020-01-01") + pd.to_timedelta(RANKS, "ms")})
    assert SNNRegressor(**SMALL).fit(frame, RANKS).score(frame, RANKS) > 0.9


def test_masked_cells_and_nan_in_lists_are_missing():
    model = SNNRegressor(**BRIEF).fit(X, X[:, 0])
    assert_same(model.predict(np.ma.masked_less(X, 0)), model.predict(np.where(X < 0, np.nan, X)))
    assert model.fit([[np.nan], ["a"], ["b"]], [1, 2, 3]).columns_[0].levels == ["a", "b"]


def test_columns_with_numbers_for_names_are_matched_by_them():
    model = SNNRegressor(**BRIEF).fit(frame := pd.DataFrame(X, columns=[1, 0]), X[:, 0])
    assert_same(model.predict(X), model.predict(frame))
    assert_same(model.predict(frame[[0, 1]]), model.predict(frame))


def test_a_wide_table_gets_fewer_bins():
    x = np.random.default_rng(0).normal(size=(300, 280))
    model = SNNRegressor(2, bins=256, max_epochs=1, early_stopping=False, learning_rate=1e-5)
    assert np.isfinite(model.fit(x, x[:, 0]).predict(x)).all()


def test_what_training_never_saw_gives_finite_predictions():
    frame, y = messy_table(200)
    model = SNNRegressor(**SMALL).fit(frame, y)
    strange = frame[:4].assign(
        size=[np.inf, -1e308, np.nan, 0], colour=["mauve", None, 3, ""], day=None
    )
    assert ((y.min() <= model.predict(strange)) & (model.predict(strange) <= y.max())).all()
    with pytest.raises(ValueError, match="column 'size' holds numbers, but has 'big'"):
        model.predict(frame.assign(size="big"))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_any_scale_of_inputs_and_targets(scale):
    x = np.random.default_rng(0).normal(size=(300, 2))
    predicted = SNNRegressor(**SMALL).fit(scale * x, scale * x[:, 0]).predict(scale * x)
    assert np.abs(predicted / scale - x[:, 0]).mean() < 0.1


def test_held_out_rows_do_not_reach_the_preprocessing():
    def fit(x):
        return SNNRegressor(**BRIEF, validation_fraction=0.5).fit(x, x[:, 0]).predict(X)

    # After one epoch there is no best to choose, so a held-out row can change nothing.
    expected, unchanged = fit(X[:102]), 0
    for row in range(102):
        outlying = X[:102].copy()
        outlying[row, 0] = 100
        unchanged += np.array_equal(fit(outlying), expected)
    assert unchanged == 51


def test_classes_too_small_to_split_are_not_validated_on_the_one_that_is_not():
    y = np.where(RANKS < 10, -1, RANKS // 3)
    assert SNNClassifier(**BRIEF).fit(X, y).validation_ is None


def test_a_class_of_one_row_is_trained_on():
    y = np.where(RANKS == 199, 2, RANKS < 100)
    x = np.c_[X, y == 2]
    assert SNNClassifier(**SMALL, learning_rate=0.02).fit(x, y).predict(x)[y == 2] == [2]


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_calibrated(classes, early_stopping):
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, classes))
    truth, y = softmax(3 * x, axis=1), (3 * x + random.gumbel(size=x.shape)).argmax(axis=1)
    model = SNNClassifier(**SMALL, early_stopping=early_stopping, max_epochs=15)
    predicted = model.fit(x, y).predict_proba(x)
    assert np.abs(predicted - truth).mean() < 0.02
    assert predicted[truth < 0.005].mean() < 0.01


def test_learned_scales_quieten_useless_columns():
    x = np.random.default_rng(0).normal(size=(2000, 40))
    y = np.sin(2 * x[:, 0]) * x[:, 1]
    scaled, plain = (
        SNNRegressor(**SMALL, input_scaling=rate).fit(x[:1000], y[:1000]).score(x[1000:], y[1000:])
        for rate in (20, 0)
    )
    assert scaled > plain + 0.1


def test_class_and_sample_weights():
    x, y = np.zeros((400, 1)), np.arange(400) % 4 == 0
    model = SNNClassifier(**SMALL, early_stopping=False, learning_rate=0.01, weight_decay=0)

    def share(weights=None):
        return model.fit(x, y, weights).predict_proba(x)[0, 1]

    assert share() == pytest.approx(0.25, abs=0.02)
    assert share(1e-60 * (1 + 8 * y)) == pytest.approx(0.75, abs=0.02)
    model.set_params(class_weight="balanced")
    assert share() == pytest.approx(0.5, abs=0.02)


def test_balancing_allows_a_class_without_weight():
    y = RANKS // 67
    model = SNNClassifier(**SMALL, class_weight="balanced").fit(X, y, sample_weight=y > 0)
    assert set(model.predict(X)) == {1, 2}


def test_light_rows_move_neither_the_targets_scale_nor_the_validation_score():
    is_wrong = RANKS % 4 == 0
    weights = np.where(is_wrong, 1e-30, 1)
    regressor = SNNRegressor(**SMALL).fit(X, X[:, 0] + 1e9 * is_wrong, weights)
    assert regressor.score(X, X[:, 0]) > 0.9
    assert regressor.validation_.score < 0.3
    classifier = SNNClassifier(**SMALL).fit(X, (X[:, 0] > 0) ^ is_wrong, weights)
    assert classifier.validation_.score > 0.9


def test_the_seed_and_not_the_threads_decides_the_model():
    x, y = load_digits(return_X_y=True)

    def probabilities(**options):
        model = SNNClassifier(max_epochs=2, batch_size=256, dropout=0.1, **options)
        return model.fit(x, y).predict_proba(x)

    expected = probabilities(n_jobs=1, random_state=0)
    assert_same(probabilities(n_jobs=3, random_state=0), expected)
    assert not np.array_equal(probabilities(n_jobs=1, random_state=1), expected)


def test_a_fitted_model_outlives_changes_to_its_parameters():
    frame, y = messy_table(100)
    model = SNNRegressor(widths := [8, 8], max_epochs=1).fit(frame, y)
    expected = model.predict(frame)
    widths.append(4)
    model.set_params(activation="relu")
    assert_same(pickle.loads(pickle.dumps(model)).predict(frame), expected)


def test_a_failed_refit_leaves_no_trace_of_the_old_model():
    model = SNNClassifier(**BRIEF).fit(X, RANKS < 100)
    with pytest.raises(ValueError, match="one class"):
        model.fit(X[:, :1], RANKS < 0)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not any(hasattr(model, name) for name in ("classes_", "history_", "validation_"))


def test_a_callback_and_ctrl_c_stop_the_training():
    x, y = np.random.default_rng(0).normal(size=(2, 4000, 1))
    model = SNNRegressor(8, max_epochs=10**8, patience=10**8)
    assert model.fit(x, y, on_epoch=lambda epoch: epoch.epoch < 3).n_iter_ == 3
    model.set_params(hidden_layer_sizes=(1024,) * 4, batch_size=1)  # minutes an epoch
    x, y = np.tile(x, (9, 1)), np.tile(y, (9, 1))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y)
    assert time.monotonic() - start < 5


MISTYPED = pd.DataFrame({"a": [*map(str, range(199)), "1O"]})


@pytest.mark.parametrize(
    ("model", "x", "y", "cause"),
    [
        (SNNClassifier(), X, ["a"] * 200, "one class only, 'a'"),
        (SNNClassifier(), X[:0], [], "0 sample"),
        (SNNClassifier(), pd.DataFrame({"a": []}), [], "0 rows"),
        (SNNClassifier(), X[:3], ["a", np.nan, "b"], "missing .* at index 1"),
        (SNNClassifier(), X[:3], pd.Series(["a", "b", None], dtype="category"), "missing"),
        (SNNRegressor(), X[:3], [1, np.inf, 2], "infinite"),
        (SNNRegressor(learning_rate=30), X, X[:, 0], "diverged .* lower the learning rate"),
        (SNNRegressor(activation="sellu"), X, X[:, 0], "unknown activation"),
        (SNNRegressor(normalization="group"), X, X[:, 0], "choose from"),
        (SNNRegressor(dropout=1), X, X[:, 0], "below 1"),
        (SNNRegressor(), MISTYPED, X[:, 0], "holds numbers, but has '1O'"),
        (SNNRegressor(), np.ones((2, 70_000)), [1, 2], "number of columns is 70000"),
        (SNNRegressor(), X, DAYS, "should hold numbers, not datetime"),
        (SNNRegressor(), X, np.ma.masked_less(RANKS, 1), "masked in 1 rows"),
        (SNNClassifier(), X[:2], pd.Series([1, "a"]), "all numbers or all text"),
        (SNNClassifier(class_weight={0: 0}), X, RANKS % 2, "at most one class"),
        (SNNClassifier(class_weight="even"), X, RANKS % 2, "give a dict, 'balanced' or None"),
    ],
)
def test_names_what_it_refuses(model, x, y, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(x, y)
    assert not model.__sklearn_is_fitted__()


def test_names_the_types_that_it_refuses():
    with pytest.raises(TypeError, match="column 'a' should hold single values"):
        use_of(X.tolist())
    with pytest.raises(TypeError, match="early_stopping must be True or False"):
        SNNRegressor(early_stopping="no").fit(X, X[:, 0])


def test_a_million_rows_take_at_most_twice_their_codes():
    script = """
import re, numpy as np, pathlib
from siluet.tabular import SNNClassifier
def peak():
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\\s*(\\d+)", status)[0])
x = np.random.default_rng(0).standard_normal((10**6, 8), np.float32)
y = x[:, 0] > 0
model = SNNClassifier(16, max_epochs=1).fit(x[:200], y[:200])
before = peak()
model.fit(x, y)
print((peak() - before) / x.nbytes)
"""
    assert float(run_python("-c", script).stdout) <= 2
