import pytest

from siluet.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a scratch folder. Returns its output or, if it must fail, its error."""
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False, remarks=""):
        try:
            status = main([*map(str, words)])
        except SystemExit as stop:
            status = stop.code
        out, error = capsys.readouterr()
        assert (status != 0) == fails, error
        if fails:
            assert len(error.splitlines()) in (1, 2)
            return error
        assert remarks is None or error == remarks
        return out

    return run
