"""`covafc predict --state`."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from covafc import OnlineAssigner, Segmenter

OPTIONS = "--model model.json --state state.json"
FIRST_COMMAND, SECOND_COMMAND = (f"predict {name}.csv {OPTIONS} --out {name}-out.csv" for name in "ab")
CRASH_SCRIPT = """
import os, pathlib, sys
from covafc._cli import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda source, target: os._exit(9) if target.name == sys.argv[1] else replace(source, target)
main(sys.argv[2:])
"""


@pytest.fixture(autouse=True)
def expected_labels(covafc):
    """Write the model, and split new.csv into a.csv and b.csv. Return the labels of the uninterrupted stream."""
    assert covafc("cluster people.csv --sensitive sex,race --clusters 4 --n-init 1 --save-model model.json").status == 0
    rows = pl.read_csv("new.csv", infer_schema=False)
    rows[:150].write_csv("a.csv")
    rows[150:].write_csv("b.csv")
    return OnlineAssigner(Segmenter.load("model.json")).assign_labels(rows).tolist()


def read_labels(*paths):
    return [label for path in paths for label in pl.read_csv(path)["cluster"]]


def count_stream_rows():
    return OnlineAssigner.load("state.json", Segmenter.load("model.json")).audit_.summary.n_rows


def test_runs_continue_one_stream_and_report_it(covafc, expected_labels):
    assert covafc(FIRST_COMMAND).status == 0
    result = covafc(f"{SECOND_COMMAND} --json report.json --report report.html")
    assert read_labels("a-out.csv", "b-out.csv") == expected_labels
    assert result.status == 0
    assert "All rows so far" in result.stdout and "The stream has 400 rows. After each row" in result.stdout
    report = json.loads(Path("report.json").read_text())
    assert (report["rows"], report["stream"]["rows"], report["stream"]["misses"]) == (250, 400, 0)
    assert "The stream so far" in Path("report.html").read_text()


def test_chunked_input_gives_same_labels_and_counts_each_file_once(covafc, expected_labels):
    pytest.importorskip("distributed")
    assert covafc(f"predict [ab].csv {OPTIONS} --out out.csv").status == 0
    assert read_labels("out.csv") == expected_labels
    assert "already counts rows" in covafc(SECOND_COMMAND).stderr


def test_repeated_input_is_counted_only_on_request(covafc, snapshot_files):
    covafc(FIRST_COMMAND)
    before = snapshot_files()
    assert covafc(FIRST_COMMAND).status == 0
    assert "--allow-duplicate" in covafc(f"predict a.csv {OPTIONS} --out other.csv").stderr
    assert snapshot_files() == before
    assert covafc(f"{FIRST_COMMAND} --allow-duplicate").status == 0
    assert count_stream_rows() == 300


@pytest.mark.parametrize(
    ("target", "next_commands"),
    [("state.json", [FIRST_COMMAND]), ("a-out.csv", [FIRST_COMMAND]), ("a-out.csv", [])],
    ids=["retry before commit", "retry after commit", "next file after commit"],
)
def test_crash_before_either_rename_is_recovered(covafc, expected_labels, target, next_commands):
    assert subprocess.run([sys.executable, "-c", CRASH_SCRIPT, target, *FIRST_COMMAND.split()]).returncode == 9
    assert (Path("state.json").exists(), Path("a-out.csv").exists()) == (target != "state.json", False)
    assert {covafc(command).status for command in [*next_commands, SECOND_COMMAND]} == {0}
    assert read_labels("a-out.csv", "b-out.csv") == expected_labels
    assert count_stream_rows() == 400


@pytest.mark.parametrize("function", ["covafc._cli.stream_transaction.write_table", "covafc.OnlineAssigner.save"])
def test_failed_write_changes_no_file(covafc, snapshot_files, monkeypatch, function):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    covafc(FIRST_COMMAND)
    Path("b-out.csv").write_text("previous content")
    before = snapshot_files()
    monkeypatch.setattr(function, raise_disk_full)
    assert covafc(SECOND_COMMAND).status == 1
    assert snapshot_files() == before


def test_concurrent_runs_count_every_row():
    processes = [
        subprocess.Popen([sys.executable, "-m", "covafc", *c.split()]) for c in (FIRST_COMMAND, SECOND_COMMAND)
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert count_stream_rows() == 400


def test_miss_exits_with_3_after_writing(covafc):
    model = Segmenter(12, sensitive=["sex", "race", "education"], n_init=1).fit(pl.read_csv("people.csv"))
    model.set_params(max_gap=0.0, min_cluster_size=1 / 12).save("model.json")
    result = covafc(FIRST_COMMAND)
    assert (result.status, count_stream_rows(), len(read_labels("a-out.csv"))) == (3, 150, 150)
    assert "Missed by more than 2 rows" in result.stdout
    assert covafc(FIRST_COMMAND).status == 3


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        (f"predict b.csv {OPTIONS}", "--state requires --out"),
        (f"{SECOND_COMMAND} --no-rebalance", "not allowed with"),
        (f"{SECOND_COMMAND} --json state.json", "state of a stream"),
        (f"{SECOND_COMMAND} --json state.json.lock", "another output"),
        ("predict b.csv --model model.json --json state.json", "state of a stream"),
        ("cluster b.csv --sensitive sex --save-model state.json", "state of a stream"),
        ("predict b.csv --model model.json --state model.json --out out.csv", "never overwritten"),
        ("predict b.csv --model model.json --state b.csv --out out.csv", "never overwritten"),
        ("predict b.csv --model model.json --state out.csv --out out.csv", "another output"),
        ("predict b.csv --model model.json --state people.csv --out out.csv", "not a covafc stream state"),
    ],
)
def test_invalid_options_overwrite_nothing(covafc, snapshot_files, command_line, message):
    covafc(FIRST_COMMAND)
    before, result = snapshot_files(), covafc(command_line)
    assert result.status in (1, 2) and message in result.stderr
    assert before.items() <= snapshot_files().items() and not Path("out.csv").exists()
