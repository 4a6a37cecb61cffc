import errno

import numpy as np
import pytest

import siluet
from siluet.cli import main
from support import assert_same, normal


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(text):
    return [line.split() for line in text.splitlines()]


def test_eval_prints_the_worked_example(capsys):
    assert main(["eval", "silu", "-4", "-1.28", "0", "1", "4"]) == 0
    _, values, gradients = zip(*table(capsys.readouterr().out)[1:], strict=True)
    assert values == ("-0.0719", "-0.2785", "0.0000", "0.7311", "3.9281")
    assert gradients == ("-0.0527", "-0.0003", "0.5000", "0.9277", "1.0527")


def test_eval_takes_options_and_any_spelling_of_a_number(capsys):
    assert main(["eval", "Leaky-ReLU", "--negative-slope", "-5e-1", "-1e1", "-inf"]) == 0
    rows = table(capsys.readouterr().out)[1:]
    assert rows == [["-10", "5.0000", "-0.5000"], ["-inf", "inf", "-0.5000"]]


def test_eval_names_what_it_does_not_know(capsys):
    with pytest.raises(SystemExit):
        main(["eval", "sillu", "1"])
    assert "unknown activation 'sillu'" in capsys.readouterr().err
    assert main(["eval", "silu", "--beta", "2", "1"]) == 1
    assert "silu has no option --beta" in capsys.readouterr().err


@pytest.mark.parametrize(
    "x", [normal((3, 4)).T, normal(5, ">f8"), np.arange(3), np.ones((0, 5), "f2"), np.array(1.0)]
)
def test_apply(x):
    np.save("in.npy", x)
    assert main(["apply", "gelu", "--approximate", "tanh", "in.npy", "-o", "out.npy"]) == 0
    assert_same(np.load("out.npy"), siluet.gelu(x, approximate="tanh"))
    assert main(["apply", "gelu", "--approximate", "fast", "in.npy", "-o", "out.npy"]) == 0
    assert_same(np.load("out.npy"), siluet.gelu(x, approximate="fast"))
    assert main(["apply", "silu", "in.npy", "--grad", "in.npy", "-o", "out.npy"]) == 0
    assert_same(np.load("out.npy"), siluet.silu_backward(x, x))
    assert main(["apply", "silu", "in.npy", "-o", "in.npy"]) == 1
    assert_same(np.load("in.npy"), x)


@pytest.mark.parametrize(
    ("content", "length", "cause"),
    [
        (np.ones(100), 500, "in.npy is truncated"),
        (np.ones(100), 40, "in.npy is truncated"),
        (np.ones(100), 0, "in.npy is truncated"),
        (np.array([None]), None, "not a .npy file of numbers"),
        (np.ones(2, complex), None, "complex128"),
    ],
)
def test_apply_names_a_bad_file_and_keeps_the_output(tmp_path, capsys, content, length, cause):
    source, output = tmp_path / "in.npy", tmp_path / "out.npy"
    np.save(source, content)
    source.write_bytes(source.read_bytes()[:length])
    output.write_text("precious")
    assert main(["apply", "silu", "in.npy", "-o", "out.npy"]) == 1
    assert cause in capsys.readouterr().err
    assert output.read_text() == "precious"


def test_apply_keeps_the_output_when_the_disk_fills(tmp_path, capsys, monkeypatch):
    def fill_the_disk(file, _array):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    np.save("in.npy", np.ones(3))
    (tmp_path / "out.npy").write_text("precious")
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert main(["apply", "silu", "in.npy", "-o", "out.npy"]) == 1
    assert "cannot write out.npy: No space" in capsys.readouterr().err
    assert (tmp_path / "out.npy").read_text() == "precious"
    assert len(list(tmp_path.iterdir())) == 2


def test_apply_refuses_a_read_only_output_and_a_gradient_of_another_shape(tmp_path, capsys):
    np.save("in.npy", np.ones(3))
    np.save("grad.npy", np.ones((3, 1)))
    (tmp_path / "grad.npy").chmod(0o444)
    assert main(["apply", "silu", "in.npy", "-o", "grad.npy"]) == 1
    assert "read-only" in capsys.readouterr().err
    assert main(["apply", "silu", "in.npy", "--grad", "grad.npy", "-o", "out.npy"]) == 1
    assert "grad.npy has shape (3, 1)" in capsys.readouterr().err


def test_demo_shows_the_example_and_errors_within_the_contract(capsys):
    assert main(["demo"]) == 0
    rows = table(capsys.readouterr().out)
    assert ["-1.28", "-0.2785", "-0.0003"] in rows
    (elu,) = (row for row in rows if row[:1] == ["elu"])
    assert float(elu[-2]) <= 4 < float(elu[-1].replace(",", ""))
    assert sum(row[1:2] in (["best"], ["within"], ["worse"]) for row in rows) == 4
