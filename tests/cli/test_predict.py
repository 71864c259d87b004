"""The commands that read a saved model: `predict`, and `cluster --init-model`."""

import re
from pathlib import Path

import polars as pl
import pytest

from covafc import Segmenter, audit


@pytest.fixture(autouse=True)
def saved_model(covafc):
    options = "--sensitive sex,race --clusters 4 --n-init 1 --save-model model.json --out first.csv"
    assert covafc(f"cluster people.csv {options}").status == 0


def audit_output():
    output = pl.read_csv("out.csv")
    return audit(output["cluster"], sensitive_features=output["sex", "race"])


def test_no_rebalance_matches_segmenter_and_reports_missed_target(covafc):
    result = covafc("predict new.csv --model model.json --no-rebalance --out out.csv")
    expected_labels = Segmenter.load("model.json").predict(pl.read_csv("new.csv"))
    assert pl.read_csv("out.csv")["cluster"].to_list() == expected_labels.tolist()
    assert not audit_output().meets_targets
    assert result.status == 0
    assert re.search(r"Over the target: disparity at most 5%, balance.*--no-rebalance", result.stdout, re.DOTALL)


@pytest.mark.parametrize("option", ["", "--rebalance"])
def test_target_is_met_by_default(covafc, option):
    assert "Checked on these labels" in covafc(f"predict new.csv --model model.json {option} --out out.csv").stdout
    assert audit_output().meets_targets


def test_missing_and_unseen_values_are_counted(covafc):
    Path("one.csv").write_text(
        "Joined;Education;commute_km;income;hours;age;race;sex\n3 May 2020;Trade;2,5;;40;30;X;male\n"
    )
    result = covafc("predict one.csv --model model.json --out out.csv")
    assert result.status == 0
    for phrase in ("1 in 'education'", "1 in 'income'", "rare in the fit: 1."):
        assert phrase in result.stdout


def test_size_bound_in_rows_is_enforced_only_on_request(covafc):
    covafc("cluster people.csv --clusters 4 --min-cluster-size 140 --save-model sizes.json")
    for option, message in [("", "in rows describe the training table"), ("--no-rebalance", "Over the target")]:
        result = covafc(f"predict new.csv --model sizes.json --json report.json {option}")
        assert result.status == 0
        assert message in result.stdout
    assert re.search("infeasible.*--no-rebalance", covafc("predict new.csv --model sizes.json --rebalance").stderr)


def test_drift_is_shown_beside_training_values(covafc):
    assert "No drift" in covafc("predict new.csv --model model.json").stdout
    pl.read_csv("new.csv").with_columns(pl.col("age", "hours", "income") * 2).write_csv("doubled.csv")
    result = covafc("predict doubled.csv --model model.json")
    assert result.status == 0
    assert re.search(r"Training +This file.*cluster 3.*drifted.*A refit is due", result.stdout, re.DOTALL)


def test_format_1_model_keeps_its_labels_and_has_no_drift_statistics(covafc):
    directory = Path(__file__).parents[1] / "segmenter" / "format_1"
    arguments = [directory / "all_options.csv", "--model", directory / "all_options.json"]
    assert (
        "no training statistics" in covafc("predict --no-rebalance --label-column new --out out.csv", *arguments).stdout
    )
    output = pl.read_csv("out.csv", infer_schema=False)
    assert output["new"].to_list() == output["cluster"].to_list()


def test_init_model_keeps_cluster_numbers_and_counts_moved_rows(covafc):
    previous_labels = Segmenter.load("model.json").predict(pl.read_csv("people.csv"))
    options = "--init-model model.json --max-disparity 3% --out out.csv --save-model model.json"
    result = covafc(f"cluster people.csv {options}")
    n_moved = (pl.read_csv("out.csv")["cluster"].to_numpy() != previous_labels).sum()
    assert 0 < n_moved < 60
    assert f"{n_moved} rows ({n_moved / 600:.1%}) moved" in result.stdout
    assert Segmenter.load("model.json").max_disparity == 0.03


def test_saved_parse_options_persist_unless_overridden(covafc):
    def read_parse_options():
        model = Segmenter.load("model.json")
        return model.decimal, model.date_order

    covafc("cluster people.csv --sensitive sex --n-init 1 --decimal . --date-order dmy --save-model model.json")
    assert covafc("cluster new.csv --init-model model.json --save-model model.json").status == 0
    assert read_parse_options() == (".", "dmy")
    assert covafc("cluster new.csv --init-model model.json --date-order mdy --save-model model.json").status == 0
    assert read_parse_options() == (".", "mdy")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("predict new.csv --model people.csv", "not a covafc model"),
        ("predict new.csv --model model.json --out model.json", "never overwritten"),
        ("predict new.csv --model model.json --json model.json", "never overwritten"),
        ("predict first.csv --model model.json --out out.csv", "already has a column 'cluster'"),
        ("cluster new.csv --init-model model.json --clusters 5", "--clusters differs"),
        ("cluster new.csv --init-model model.json --sensitive sex", "Omit either --sensitive or --init-model"),
    ],
)
def test_invalid_input_prints_error(covafc, command_line, message):
    result = covafc(command_line)
    assert result.status == 1
    assert message in result.stderr


@pytest.mark.parametrize(
    "command_line",
    [
        "predict blank.csv --model model.json --out out.csv",
        "predict blank.csv --model model.json --rebalance",
        "cluster blank.csv --init-model model.json",
        "cluster blank.csv --sensitive race --bins race=1",
        "audit blank.csv --labels education --sensitive race",
        "audit blank.csv --labels education --sensitive race --bins race=1",
        "tradeoff blank.csv --sensitive race --bins race=1",
    ],
)
def test_empty_sensitive_column_is_an_error(covafc, command_line):
    pl.read_csv("new.csv").with_columns(race=None).write_csv("blank.csv")
    result = covafc(command_line)
    assert (result.status, result.stdout, Path("out.csv").exists()) == (1, "", False)
    assert "sensitive column 'race' is empty" in result.stderr


def test_init_model_of_format_1_keeps_its_targets(covafc):
    directory = Path(__file__).parents[1] / "report" / "format_1"
    arguments = [directory / "rows.csv", "--init-model", directory / "model.json"]
    assert ": disparity at most 5%.\n" in covafc("cluster", *arguments).stdout
    assert "balance at least 0.8" in covafc("cluster --min-balance auto", *arguments).stdout
