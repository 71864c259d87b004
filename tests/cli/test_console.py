import os
import subprocess
import sys

import polars as pl


def test_user_text_is_not_interpreted_as_markup_or_control_sequence(covafc):
    names = {"age": "[bold]x[/b] :smile:", "hours": "\x1b]0;title\x07", "income": "max_gap"}
    pl.read_csv("people.csv").rename(names).write_csv("people.csv")
    stdout = covafc("cluster people.csv --sensitive sex --n-init 1").stdout
    assert r"[bold]x[/b] :smile:, \x1b]0;title\x07, max_gap" in stdout
    assert "'[/red]'" in covafc("cluster people.csv --sensitive [/red]").stderr


def test_file_name_that_resembles_a_parameter_is_unchanged(covafc):
    assert covafc("cluster max_gap.csv --sensitive sex").stderr.startswith("error: max_gap.csv: No such file")
    assert "Cannot write absent/`n_init`.csv" in covafc("cluster people.csv --out absent/`n_init`.csv").stderr


def test_progress_is_written_to_terminal_stderr(covafc):
    reader, writer = os.openpty()
    command = [sys.executable, "-m", "covafc", "cluster", "people.csv", "--sensitive", "sex"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=writer, env=environment) as process:
        terminal_output = b""
        while b"Reading people.csv" not in terminal_output and process.poll() is None:
            terminal_output += os.read(reader, 4096)
        stdout, _ = process.communicate()
    os.close(reader)
    os.close(writer)
    assert b"Reading people.csv" in terminal_output
    assert b"\x1b" not in stdout
