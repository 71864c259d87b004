"""`covafc cluster` and `covafc predict` on inputs that are read in chunks."""

import errno
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests import reference

pytest.importorskip("distributed")

FIT_OPTIONS = "--sensitive sex,race --clusters 3 --n-init 1"


@pytest.fixture
def people(covafc):
    """The 600 rows of people.csv as text, which are also written to twelve files in in/."""
    rows = pl.read_csv("people.csv", infer_schema=False)
    Path("in").mkdir()
    for index, chunk in enumerate(rows.iter_slices(50)):
        chunk.write_csv(f"in/part.{index}.csv")
    return rows


def meets_default_target(rows, weights=None):
    labels, attributes = rows["cluster"].cast(int).to_numpy(), rows["sex", "race"].to_pandas()
    return reference.compute_budget_use(labels, attributes, 3, max_disparity=0.05, weights=weights) <= 1 + 1e-9


def test_directory_is_clustered_in_order_without_leftover_files(covafc, snapshot_files, people):
    for name in ("_SUCCESS", ".part.0.csv", "README.md"):
        Path("in", name).write_text("not a table")
    files_before = snapshot_files()
    result = covafc(f"cluster in {FIT_OPTIONS} --out out.csv --save-model model.json")
    assert result.status == 0
    for phrase in ("600 rows in 3 clusters", "Read 12 files", "Skipped files", "'README.md', '_SUCCESS'"):
        assert phrase in result.stdout
    output = pl.read_csv("out.csv", infer_schema=False)
    assert_frame_equal(output.drop("cluster"), people)
    assert meets_default_target(output)
    assert {path.name for path in snapshot_files().keys() - files_before} == {"model.json", "out.csv"}


def test_saved_model_applies_to_streamed_input(covafc, people):
    covafc(f"cluster in {FIT_OPTIONS} --save-model model.json")
    assert covafc("predict people.csv --model model.json --no-rebalance --out in_memory.csv").status == 0
    assert covafc("predict in/part.*.csv --model model.json --no-rebalance --out streamed.csv").status == 0
    assert Path("streamed.csv").read_text() == Path("in_memory.csv").read_text()

    assert covafc("predict people.csv --stream --model model.json --rebalance --out out.parquet").status == 0
    output = pl.read_parquet("out.parquet")
    assert_frame_equal(output.drop("cluster"), people)
    assert meets_default_target(output)

    result = covafc("cluster in --init-model model.json")
    assert result.status == 0
    assert "moved from where" in result.stdout


def test_hive_partitions_with_weights(covafc):
    people = pl.read_csv("people.csv", try_parse_dates=True).sort("sex", "race", maintain_order=True)
    for (sex, race), partition in people.group_by("sex", "race"):
        directory = Path("in", f"sex={sex}", f"race={race}")
        directory.mkdir(parents=True)
        partition.drop("sex", "race").write_parquet(directory / "part.parquet")
    assert covafc(f"cluster in {FIT_OPTIONS} --weights hours --out out.parquet").status == 0
    output = pl.read_parquet("out.parquet")
    assert_frame_equal(output.select(people.columns), people)
    assert meets_default_target(output, people["hours"].to_numpy())


def test_size_bounds_require_no_sensitive_column(covafc, people):
    assert covafc("cluster in --clusters 3 --n-init 1 --min-cluster-size 199 --out out.tsv").status == 0
    assert pl.read_csv("out.tsv", separator="\t")["cluster"].value_counts()["count"].min() >= 199


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out in/part.3.csv", "never overwritten"),
        ("--save-model in/part.3.csv", "never overwritten"),
        ("--out in/new.csv", "would read it as input"),
        ("--out out.xlsx", "workbook cannot be written"),
        ("--out out.csv --label-column AGE", "already has a column 'age'"),
        ("--device cpu", "--device requires all rows in memory"),
        ("--report report.html", "--report requires all rows in memory"),
        ("--json report.json", "--json requires all rows in memory"),
        ("--scratch absent", "Cannot create a temporary directory in 'absent'"),
        ("--ignore incom", "Did you mean 'income'?"),
    ],
)
def test_invalid_input_prints_error_and_changes_no_file(covafc, snapshot_files, people, options, message):
    files_before = snapshot_files()
    result = covafc(f"cluster in {FIT_OPTIONS} {options}")
    assert result.status == 1
    assert message in result.stderr
    assert snapshot_files() == files_before


def test_missing_dask_names_the_extra(covafc, people, monkeypatch):
    monkeypatch.setattr("covafc._cli.files.find_spec", lambda name: None)
    result = covafc(f"cluster in {FIT_OPTIONS}")
    assert result.status == 1
    assert "covafc[dask]" in result.stderr


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 1)])
def test_failed_write_preserves_existing_output(covafc, snapshot_files, people, monkeypatch, error, status):
    def iter_frames_then_fail(table):
        yield pl.DataFrame(schema=table.schema)
        raise error

    monkeypatch.setattr("covafc._out_of_core.chunked_table.ChunkedTable.iter_frames", iter_frames_then_fail)
    Path("out.parquet").write_text("previous content")
    files_before = snapshot_files()
    assert covafc(f"cluster in {FIT_OPTIONS} --features age,income --out out.parquet").status == status
    assert snapshot_files() == files_before


def test_sensitive_column_may_be_empty_in_one_chunk_but_not_in_all(covafc, people):
    covafc(f"cluster people.csv {FIT_OPTIONS} --save-model model.json")
    blank_rows = people.head(50).with_columns(race=None)
    blank_rows.write_csv("in/part.0.csv")
    assert "8.3% of rows have a missing attribute" in covafc("predict in --model model.json").stdout
    for command in ("predict in/part.0.csv --model model.json", "cluster in/part.0.csv --sensitive race --bins race=1"):
        assert "sensitive column 'race' is empty" in covafc(f"{command} --stream").stderr


def test_outlier_gets_no_center_of_its_own(covafc, people):
    outlier_income = pl.when(pl.col("id") == "00001").then(pl.lit("999999999")).otherwise("income")
    people.head(50).with_columns(income=outlier_income).write_csv("in/part.0.csv")
    options = "--scale standard --features income,age --weights hours --save-model model.json --out out.csv"
    assert covafc(f"cluster in {FIT_OPTIONS} {options}").status == 0
    assert pl.read_csv("out.csv")["cluster"].value_counts()["count"].min() == 5
