import json
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from siluet.tabular import SNNClassifier, SNNRegressor, _model_file, load
from support import assert_same, messy_table, run_python

FRAME, Y = messy_table(150)
VERSION_1 = Path(__file__).with_name("version1.safetensors")


@pytest.mark.parametrize(
    "y",
    [
        Y > 1,
        (Y > 1).astype(np.int8),
        np.where(Y > 1, "はい", "no"),
        np.where(Y > 1, "1", "2").astype(object),
        Y,
        np.c_[Y, -Y],
    ],
    ids=lambda y: str(y.dtype),
)
def test_a_saved_model_predicts_the_same(tmp_path, y):
    kind = SNNRegressor if y.dtype == float else SNNClassifier
    model = kind(
        (8, 8), normalization="batch", max_epochs=np.int64(2), random_state=np.random.RandomState(0)
    )
    if kind is SNNClassifier:
        model.set_params(class_weight={y[0]: 2})
    model.fit(FRAME, y).save(tmp_path / "model", notes={"by": "a test"})
    loaded = load(tmp_path / "model")
    assert_same(loaded.predict(FRAME), model.predict(FRAME))
    settled = {"label_smoothing": 0} if kind is SNNClassifier else {}
    assert loaded.get_params() == model.get_params() | {"random_state": None} | settled
    assert (loaded.notes_, list(loaded.feature_names_in_)) == ({"by": "a test"}, list(FRAME))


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
    safetensors.numpy.save_file({}, path, {"siluet_format": "2"})
    with pytest.raises(ValueError, match="format version 2, which needs a newer siluet"):
        load(path)
    safetensors.numpy.save_file({"weight": np.ones(2)}, path)
    with pytest.raises(ValueError, match="not a siluet model"):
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
        lambda document, _: document["columns"].pop(1),
        lambda document, _: document["columns"][1].update(scale=0),
        lambda document, _: document.pop("targets"),
        lambda _, tensors: tensors["features"].fill(1e9),
        lambda _, tensors: tensors["parameters"].fill(np.nan),
        lambda _, tensors: tensors["parameters"].fill(1e38),
    ],
)
def test_nonsense_under_a_right_checksum_is_refused(tmp_path, change):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        document, tensors = (
            json.loads(file.metadata()["model"]),
            safetensors.numpy.load_file(VERSION_1),
        )
    change(document, tensors)
    _model_file.write(tmp_path / "model", document, tensors)
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model")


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
