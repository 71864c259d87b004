from pathlib import Path
from typing import NamedTuple

import pytest

from covafc._cli import main

PEOPLE_PATH = Path(__file__).parents[2] / "examples" / "people.csv"


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def covafc(tmp_path, monkeypatch, capsys):
    """A function that runs a command line in a directory with people.csv (600 rows) and new.csv (400 other rows)."""
    header, *rows = PEOPLE_PATH.read_text().splitlines(keepends=True)
    (tmp_path / "people.csv").write_text("".join([header, *rows[:600]]))
    (tmp_path / "new.csv").write_text("".join([header, *rows[600:1000]]))
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, *extra_arguments):
        try:
            status = main([*command_line.split(), *map(str, extra_arguments)])
        except SystemExit as error:
            status = error.code
        return CommandResult(status, *capsys.readouterr())

    return run_command


@pytest.fixture
def snapshot_files(tmp_path):
    """A function that maps each path under the working directory to its content, or to None for a directory."""
    return lambda: {path: path.read_bytes() if path.is_file() else None for path in tmp_path.rglob("*")}
