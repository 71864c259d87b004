import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests import reference

AUDIT_COMMAND = "audit labeled.csv --labels team --sensitive sex,race"
BALANCED_LABELS = pl.int_range(pl.len()).over("sex", "race") % 3


def write_labeled_table(labels, n_rows=600, **other_columns):
    table = pl.read_csv("people.csv").with_columns(team=labels, **other_columns).head(n_rows)
    table.write_csv("labeled.csv")
    return table


def read_report():
    return json.loads(Path("audit.json").read_text())


def test_metrics_match_reference_counts(covafc):
    table = write_labeled_table((pl.col("income").rank("ordinal") - 1) // 200 + 9)
    result = covafc(f"{AUDIT_COMMAND} --weights hours --features income --json audit.json --report audit.html")
    assert (result.status, result.stderr) == (0, "")
    report = read_report()
    labels, weights = table["team"].cast(int).to_numpy(), table["hours"].to_numpy()
    counts, expected_counts, _ = reference.count_groups(labels, table["sex", "race"].to_pandas(), 1, weights)
    expected_gap = np.abs(counts - expected_counts).sum(axis=1).max() / weights.sum()
    assert report["result"]["gap"] == pytest.approx(expected_gap, rel=1e-3)
    assert report["result"]["clusters"] == [["9"], ["10"], ["11"]]
    expected_mean = np.average(table["income"].filter(labels == 11), weights=weights[labels == 11])
    assert report["segments"][2]["traits"][0]["value"] == pytest.approx(expected_mean, rel=1e-4)
    assert report["command"].startswith(f"covafc {AUDIT_COMMAND}")
    assert "flagged" in result.stdout


@pytest.mark.parametrize("target", ["--max-disparity 5%", "--max-gap 0.02", "--min-balance 0.8"])
def test_explicit_target_determines_exit_status(covafc, target):
    write_labeled_table(BALANCED_LABELS)
    assert covafc(f"{AUDIT_COMMAND} {target}").status == 0
    write_labeled_table(pl.col("sex") == "Male")
    result = covafc(f"{AUDIT_COMMAND} {target} --json audit.json")
    assert result.status == 3
    assert "Over the target" in result.stdout
    assert read_report()["result"]["meets_targets"] is False
    assert covafc(AUDIT_COMMAND).status == 0


@pytest.mark.parametrize("bound", ["--min-cluster-size 300", "--max-cluster-size 100"])
def test_infeasible_size_bound_exits_with_3(covafc, bound):
    write_labeled_table(BALANCED_LABELS)
    result = covafc(f"{AUDIT_COMMAND} {bound} --json audit.json")
    assert (result.status, result.stderr) == (3, "")
    assert "Over the target" in result.stdout
    assert read_report()["result"]["meets_targets"] is False


@pytest.mark.parametrize(
    ("labels", "n_rows", "cause"), [(BALANCED_LABELS, 12, "no group"), (pl.lit("a"), 600, "only one cluster")]
)
def test_inconclusive_audit_exits_with_3(covafc, labels, n_rows, cause):
    write_labeled_table(labels, n_rows)
    result = covafc(f"{AUDIT_COMMAND} --max-disparity 5%")
    assert result.status == 3
    assert cause in result.stdout


def test_unselected_columns_are_not_parsed(covafc):
    invalid_ages = pl.when(pl.col("id") == 3).then(pl.lit("invalid")).otherwise(pl.col("age").cast(pl.String))
    write_labeled_table(BALANCED_LABELS, age=invalid_ages)
    assert covafc(f"{AUDIT_COMMAND} --features hours --json audit.json").status == 0


def test_missing_labels_form_a_cluster(covafc):
    write_labeled_table(BALANCED_LABELS.replace_strict({1: "red", 2: "blue"}, default=None))
    assert covafc(f"{AUDIT_COMMAND} --features hours --json audit.json").status == 0
    assert read_report()["result"]["clusters"] == [["blue"], ["red"], ["(missing)"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--labels teem", "Did you mean 'team'"),
        ("--labels id", "too many to be clusters. Set --labels"),
        ("--labels sex", "no other role"),
        ("--weights hours --min-cluster-size 10", "--min-cluster-size=10 is a row count"),
        ("--report labeled.csv", "never overwritten"),
        ("--report same --json same", "another output"),
        ("--json absent/audit.json", "Cannot write"),
    ],
)
def test_invalid_input_prints_error_and_changes_no_file(covafc, snapshot_files, options, message):
    write_labeled_table(BALANCED_LABELS)
    files_before = snapshot_files()
    result = covafc(f"{AUDIT_COMMAND} {options}")
    assert result.status == 1
    assert message in result.stderr
    assert snapshot_files() == files_before


def test_single_sex_cluster_exits_with_3_unless_balance_is_disabled(covafc):
    pl.DataFrame({"tier": ["VIP"] * 80 + ["other"] * 1920, "sex": ["M"] * 1000 + ["F"] * 1000}).write_csv("tiers.csv")
    command = "audit tiers.csv --labels tier --sensitive sex --max-disparity 5%"
    result = covafc(command)
    assert result.status == 3
    assert "cluster VIP holds 0 times its proportional count of the group sex=F" in result.stdout
    assert result.stdout.count("flagged, outside balance") == 2
    assert covafc(f"{command} --min-balance auto").status == 3
    assert covafc(f"{command} --min-balance none").status == 0
