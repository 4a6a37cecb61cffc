import pytest

from siluet.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a scratch folder. Returns what it printed or, if it must fail, its error."""
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False):
        try:
            status = main([*map(str, words)])
        except SystemExit as stop:
            status = stop.code
        out, error = capsys.readouterr()
        assert (status != 0) == fails, error
        assert len(error.splitlines()) in ((1, 2) if fails else (0,))
        return error if fails else out

    return run
