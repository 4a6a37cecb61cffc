"""Saving and loading, and the limits on what a model may be."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from siluet.tabular import SNNClassifier, SNNRegressor, _model_file, load
from support import assert_same, messy_table, run_python

pytestmark = pytest.mark.filterwarnings("ignore::siluet.tabular.TableWarning")

FRAME, Y = messy_table(150)
VERSION_1 = Path(__file__).parent / "release_0_1_0/version1.safetensors"


def inputs(document):
    return document["schema"]["inputs"]


@contextmanager
def memory_cap(spare_bytes=512 << 20):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    "y",
    [
        Y > 1,
        (Y > 1).astype(np.int8),
        np.where(Y > 1, "はい", "no"),
        np.where(Y > 1, "1", "2").astype(object),
        Y,
        np.c_[Y, -Y],
        (Y > 1).astype(np.float16),
        (Y > 1).astype(">i4"),
        (Y > 1).astype("m8[h]"),
    ],
    ids=lambda y: str(y.dtype),
)
def test_a_saved_model_predicts_the_same(tmp_path, y):
    kind = SNNRegressor if y.dtype == float else SNNClassifier
    random = np.random.RandomState(0)
    model = kind((8, 8), normalization="batch", max_epochs=np.int64(2), random_state=random)
    if kind is SNNClassifier and y.dtype.kind != "m":
        model.set_params(class_weight={y[0]: 2})
    model.fit(FRAME, y).save(tmp_path / "model", notes={"by": "a test"})
    loaded = load(tmp_path / "model")
    assert_same(loaded.predict(FRAME), model.predict(FRAME))
    settled = {"label_smoothing": 0} if kind is SNNClassifier else {}
    assert loaded.get_params() == model.get_params() | {"random_state": None} | settled
    assert loaded.validation_.score == model.validation_.score
    assert (loaded.notes_, list(loaded.feature_names_in_)) == ({"by": "a test"}, list(FRAME))


def test_dates_as_labels_and_numbers_as_column_names_survive(tmp_path):
    frame, y = pd.DataFrame(np.c_[Y, -Y]), np.datetime64("2020-01-01") + (Y > 1).astype("m8[D]")
    model = SNNClassifier(8, max_epochs=1).fit(frame, y)
    model.save(tmp_path / "model")
    assert_same(load(tmp_path / "model").predict(frame), model.predict(frame))
    assert_same(load(tmp_path / "model").predict_proba(frame[[1, 0]]), model.predict_proba(frame))


def test_notes_must_fit_a_file_and_do_not_outlive_their_model(tmp_path):
    model = load(VERSION_1)
    with pytest.raises(TypeError, match="only what JSON can"):
        model.save(tmp_path / "model", notes={"by": {"a set"}})
    with pytest.raises(ValueError, match="at most 32 MiB"):
        model.save(tmp_path / "model", notes={"by": " " * (32 << 20)})
    model.set_params(class_weight=None, max_epochs=1).fit(FRAME, Y > 1).save(tmp_path / "model")
    assert load(tmp_path / "model").notes_ == {}


def test_a_version_1_file_still_opens():
    model = load(VERSION_1)
    rows = FRAME[:0].reindex(range(4)).assign(**model.notes_["rows"])
    np.testing.assert_allclose(model.predict_proba(rows), model.notes_["probabilities"], atol=1e-5)
    assert list(model.classes_) == ["high", "low"]


def test_a_cut_or_changed_file_is_refused_or_unharmed(tmp_path):
    whole, path, random = VERSION_1.read_bytes(), tmp_path / "model", np.random.default_rng(0)
    for place in [0, 7, 8, len(whole) - 1, *random.integers(len(whole), size=60)]:
        changed = bytearray(whole)
        changed[place] ^= 1 << random.integers(8)
        for content in (whole[:place], changed):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged or truncated|newer siluet"):
                load(path)


def test_a_newer_a_foreign_and_an_oversized_file_are_named(tmp_path):
    path = tmp_path / "model"
    floats, octets = {"weight": np.ones(2, np.float32)}, {"weight": np.ones(2, np.uint8)}
    for tensors, metadata, cause in (
        (floats, {"siluet_format": "3"}, "format version 3, which needs a newer siluet"),
        (floats, None, "not a siluet model"),
        (octets, {"siluet_format": "1"}, "float32 tensors"),
        (floats, {"siluet_format": "1", "model": "[]," * (11 << 20)}, "at most 32 MiB"),
    ):
        safetensors.numpy.save_file(tensors, path, metadata)
        with pytest.raises(ValueError, match=cause):
            load(path)
    with path.open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ValueError, match="at most 1200 MiB"):
        load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda document, _: document["settings"].update(hidden_layer_sizes=[10**9]),
        lambda document, _: document["settings"].update(hidden_layer_sizes=[16000, 16000]),
        lambda document, _: document["targets"].update(dtype="U500000000"),
        lambda document, _: document["targets"].update(labels=[*range(10**6)]),
        lambda document, _: document["targets"].update(labels=[*range(9000), "a" * 10**6]),
        lambda document, _: document["targets"].update(labels=["high", "high"]),
        lambda document, _: inputs(document).extend(inputs(document)[:1] * 70_000),
        lambda document, _: document.update(seeds=[]),
        lambda document, _: inputs(document).pop(1),
        lambda document, _: document["encodings"][0].update(spreads=[[0, 0]]),
        lambda document, _: document["encodings"][1].update(common=[99]),
        lambda document, _: inputs(document)[1].update(lowest="low"),
        lambda document, _: inputs(document)[2].update(levels=[1, 2, 3]),
        lambda document, _: document["settings"].update(surprise=1),
        lambda document, _: document.pop("targets"),
        lambda _, tensors: tensors["features"].fill(1e9),
        lambda _, tensors: tensors["parameters"].fill(np.nan),
        lambda _, tensors: tensors["parameters"].fill(1e38),
    ],
)
def test_nonsense_under_a_right_checksum_is_refused(tmp_path, change):
    load(VERSION_1).save(tmp_path / "model")
    document, tensors, _ = _model_file.read(tmp_path / "model")
    change(document, tensors)
    _model_file.write(tmp_path / "model", document, tensors)
    with memory_cap(), pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    "change",
    [{"mean": np.nan}, {"deviation": 0}, {"lowest": 1e9}, {"highest": np.ones((10**5, 1))}],
)
def test_nonsense_about_a_regressions_target_is_refused(tmp_path, change):
    SNNRegressor(2, max_epochs=1).fit(FRAME, Y).save(path := tmp_path / "model")
    document, tensors, _ = _model_file.read(path)
    document["targets"] |= change
    _model_file.write(path, document, tensors)
    with memory_cap(), pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize(
    ("options", "rows", "cause"),
    [
        ({}, 10**6, "the limit is 10000"),
        ({"hidden_layer_sizes": 10**9}, 200, "from 1 to 65536"),
        ({"hidden_layer_sizes": range(1, 10**9)}, 200, "from 0 to 1024"),
        ({"hidden_layer_sizes": (60_000, 60_000)}, 200, "the limit is 268435456"),
        ({"hidden_layer_sizes": (4000, 4000), "n_networks": 99}, 200, "number of parameters"),
        ({"hidden_layer_sizes": (60_000, 1), "batch_size": 10**9}, 10**4, "activations"),
        ({"n_networks": 10**9}, 200, "from 1 to 100"),
        ({"bins": 10**9}, 200, "from 0 to 256"),
    ],
    ids=str,
)
def test_absurd_sizes_are_refused_in_little_memory(options, rows, cause):
    with memory_cap(), pytest.raises(ValueError, match=cause):
        SNNClassifier(**options, n_jobs=1).fit(np.ones((rows, 1)), np.arange(rows))


@pytest.mark.parametrize(
    ("on_limit", "status"),
    [("SIG_IGN", 1), ("SIG_DFL", -signal.SIGXFSZ)],
    ids=["a full disk", "a kill"],
)
def test_a_failed_save_leaves_the_old_file(tmp_path, on_limit, status):
    (path := tmp_path / "model").write_text("precious")
    script = f"""
import resource, signal, sys
from siluet.tabular import load
signal.signal(signal.SIGXFSZ, signal.{on_limit})
resource.setrlimit({resource.RLIMIT_CORE}, (0, 0))
resource.setrlimit({resource.RLIMIT_FSIZE}, (1000, 1000))
load(sys.argv[1]).save(sys.argv[2])
"""
    assert run_python("-c", script, VERSION_1, path).returncode == status
    assert path.read_text() == "precious"
    assert on_limit == "SIG_DFL" or list(tmp_path.iterdir()) == [path]
