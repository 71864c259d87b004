import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from covafc import COVAFC, Segmenter, audit
from covafc._io import read_table

CLUSTER_COMMAND = "cluster people.csv --sensitive sex,race --clusters 4 --n-init 1"
ADULT_COLUMNS = "age,work,fnlwgt,education,years,marital,job,family,race,sex,gain,loss,hours,country,income"


def read_labels(path="out.csv"):
    return read_table(path).frame["cluster"].cast(int).to_list()


def test_output_is_input_with_labels_that_meet_target(covafc):
    result = covafc(f"{CLUSTER_COMMAND} --out out.csv")
    assert (result.status, result.stderr) == (0, "")
    output_lines = Path("out.csv").read_text().splitlines()
    assert [line.rpartition(",")[0] for line in output_lines] == Path("people.csv").read_text().splitlines()
    expected = audit(read_labels(), sensitive_features=pl.read_csv("people.csv")["sex", "race"])
    assert expected.meets_targets
    baseline_percent, model_percent = re.search(r"Its disparity +([\d.]+)% +([\d.]+)%", result.stdout).groups()
    assert float(baseline_percent) > 10
    assert float(model_percent) == round(100 * expected.disparity, 1)
    assert re.search(r"left out +id +an id", result.stdout)


def test_labels_match_segmenter(covafc):
    covafc(f"{CLUSTER_COMMAND} --out out.csv")
    model = Segmenter(4, sensitive=["sex", "race"], n_init=1)
    assert read_labels() == model.fit_predict(pl.read_csv("people.csv")).tolist()


@pytest.mark.parametrize("name", ["a.tsv", "a.csv.gz", "a.parquet", "a.xlsx"])
def test_file_formats_round_trip(covafc, name):
    covafc(f"{CLUSTER_COMMAND} --out {name} --label-column first")
    covafc(f"{CLUSTER_COMMAND.replace('people.csv', name)} --ignore first --out out.csv")
    output = pl.read_csv("out.csv", infer_schema=False)
    assert output["first"].to_list() == output["cluster"].to_list()
    assert output["id"][0] == "00001"


def test_localized_export_gives_same_labels_as_clean_file(covafc):
    covafc(f"{CLUSTER_COMMAND} --out clean.csv")
    localized = pl.read_csv("people.csv", try_parse_dates=True).with_columns(
        sex=pl.when(pl.col("id") % 3 == 0).then(pl.col("sex").str.to_lowercase() + " ").otherwise("sex"),
        income=pl.col("income").map_elements(lambda value: f"{value:,} €".replace(",", "."), pl.String),
        commute_km=pl.col("commute_km").cast(str).str.replace(r"\.", ",").fill_null("n/a"),
        joined=pl.col("joined").dt.to_string("%d.%m.%Y"),
    )
    text = localized[:, ::-1].rename(lambda name: name.upper() + " ").write_csv(separator=";", line_terminator=";\r\n")
    Path("people.csv").write_bytes(f"Staff export, März\r\n\r\n{text};;\r\n".encode("cp1252"))
    assert "line 3" in covafc(f"{CLUSTER_COMMAND} --out out.csv").stdout
    assert read_labels() == read_labels("clean.csv")


def test_size_bounds_require_no_sensitive_column(covafc):
    covafc("cluster people.csv --clusters 4 --min-cluster-size 145 --max-cluster-size 26% --out out.csv")
    sizes = np.bincount(read_labels())
    assert 145 <= sizes.min() <= sizes.max() <= 156


def test_labels_meet_gap_and_balance_with_bins_and_weights(covafc):
    options = "--sensitive sex,age --bins age=40 --weights hours --max-gap 1% --min-balance 0.8 --clusters 3"
    assert "gap at most 0.01, balance at least 0.8" in covafc(f"cluster people.csv {options} --out out.csv").stdout
    people = pl.read_csv("people.csv")
    attributes, weights = people.select("sex", pl.col("age") >= 40), people["hours"]
    result = audit(read_labels(), sensitive_features=attributes, sample_weight=weights, max_gap=0.01, min_balance=0.8)
    assert result.meets_targets


def test_budget_use_of_predict_is_stated_only_for_a_saved_model(covafc):
    # Nearly identical rows receive one prediction, although the fitted labels split them.
    pl.DataFrame({"x": [row // 50 + row * 1e-11 for row in range(100)], "sex": ["F"] * 50 + ["M"] * 50}).write_csv(
        "ties.csv"
    )
    command = "cluster ties.csv --sensitive sex --clusters 4 --n-init 1 --max-gap 0 --scale none"
    unsaved, saved = covafc(command), covafc(f"{command} --save-model model.json")
    assert unsaved.stderr == saved.stderr == ""
    assert [result.stdout.count("covafc predict --no-rebalance would use") for result in (unsaved, saved)] == [0, 1]


@pytest.mark.parametrize(
    ("command_line", "status", "message"),
    [
        ("cluster absent.csv --sensitive sex", 1, "absent.csv: No such file"),
        ("cluster people.csv", 1, "--sensitive is required"),
        ("cluster people.csv --sensitive sexx", 1, "Did you mean 'sex'"),
        ("cluster people.csv --sensitive age", 1, "--bins, such as age="),
        ("cluster people.csv --sensitive id", 1, "too many to be groups"),
        ("cluster people.csv --sensitive sex --clusters 601", 1, "--clusters=601"),
        (f"{CLUSTER_COMMAND} --numeric education", 1, "line 2, column 'education': 'College' is not a number"),
        (f"{CLUSTER_COMMAND} --max-gap 0", 1, "not reached"),
        (f"{CLUSTER_COMMAND} --min-cluster-size 200", 1, "--min-cluster-size=200 is infeasible: --clusters=4"),
        (f"{CLUSTER_COMMAND} --max-disparity 5", 2, "such as 0.05 or 5%"),
        (f"{CLUSTER_COMMAND} --seed 4294967296", 2, "--seed: expected an integer from 0 to 4294967295"),
        (f"{CLUSTER_COMMAND} --bins 25,40", 2, "such as age=25,40,65"),
        (f"{CLUSTER_COMMAND} --encoding klingon", 1, "klingon"),
        (f"{CLUSTER_COMMAND} --out ./people.csv", 1, "never overwritten"),
        (f"{CLUSTER_COMMAND} --save-model people.csv", 1, "never overwritten"),
        (f"{CLUSTER_COMMAND} --out a.csv --save-model a.csv", 1, "another output"),
        (f"{CLUSTER_COMMAND} --out a.csv --label-column AGE", 1, "--label-column"),
        (f"{CLUSTER_COMMAND} --out a.csv --save-model absent/model.json", 1, "Cannot write"),
        (f"{CLUSTER_COMMAND} --out a.csv --report absent/report.html", 1, "Cannot write"),
        (f"{CLUSTER_COMMAND} --out a.doc", 1, "Unsupported output format"),
    ],
)
def test_invalid_input_prints_error_and_changes_no_file(covafc, snapshot_files, command_line, status, message):
    files_before = snapshot_files()
    result = covafc(command_line)
    assert result.status == status
    assert message in result.stderr
    assert snapshot_files() == files_before


def test_hard_link_to_input_is_not_overwritten(covafc):
    Path("link.csv").hardlink_to("people.csv")
    assert "never overwritten" in covafc(f"{CLUSTER_COMMAND} --out link.csv").stderr


@pytest.mark.parametrize(
    ("name", "options", "n_rows"),
    [
        ("adult.data", f"--sensitive sex,race --names {ADULT_COLUMNS}", 1500),
        ("bank.csv", "--sensitive marital", 1800),
        ("student-mat.csv", "--sensitive sex,address", 395),
        ("Absenteeism_at_work.csv", "--sensitive age --bins age=35,45", 740),
        ("diabetic_data.csv", "--sensitive race,gender", 900),
    ],
)
def test_public_datasets_in_original_format(covafc, data_path, name, options, n_rows):
    assert covafc(f"cluster {options} --n-init 1 --out out.csv", data_path(f"as_published/{name}")).status == 0
    assert len(read_labels()) == n_rows


def test_unenforced_target_is_not_reported_as_checked(covafc):
    pl.read_csv("people.csv").head(120).write_csv("teams.csv")
    options = "--sensitive race --clusters 30 --max-cluster-size 4 --n-init 1 --json report.json"
    stdout = covafc(f"cluster teams.csv {options}").stdout
    for text in (stdout, Path("report.json").read_text()):
        assert "covers 0% of rows" in text
        assert "disparity at most" not in text
    assert "Checked on these labels: clusters of at most 4 rows." in stdout


def test_model_of_too_few_rows_is_refused_before_any_output(covafc, snapshot_files):
    pl.read_csv("people.csv").head(19).write_csv("people.csv")
    files_before = snapshot_files()
    command = f"{CLUSTER_COMMAND} --out out.csv --json report.json --save-model model.json"
    result = covafc(command)
    assert (result.status, snapshot_files()) == (1, files_before)
    assert "--min-cluster-size=1" in result.stderr
    assert covafc(f"{command} --min-cluster-size=1").status == 0


def test_alpha_fits_penalty_estimator_and_states_no_guarantee(covafc):
    result = covafc(f"{CLUSTER_COMMAND} --alpha 20 --weights hours --out out.csv --report page.html --json page.json")
    assert (result.status, result.stderr) == (0, "")
    people = pl.read_csv("people.csv")
    data = Segmenter(4, sensitive=["sex", "race"], weights="hours", n_init=1).fit(people).prepare(people)
    expected = COVAFC(4, alpha=20, n_init=1, random_state=0)
    expected.fit(data.features, sensitive_features=data.attributes, sample_weight=data.weights)
    assert read_labels() == expected.labels_.tolist()
    assert "Checked" not in result.stdout
    assert "carries no guarantee" in result.stdout
    assert "carries no guarantee" in Path("page.html").read_text()
    content = json.loads(Path("page.json").read_text())
    assert content["settings"]["alpha"] == 20
    assert content["result"]["gap"] == pytest.approx(expected.gap_, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--alpha 1", 1, "requires --sensitive"),
        ("--sensitive sex --alpha 1 --max-gap 0.01", 1, "combined with --max-gap"),
        ("--sensitive sex --alpha 1 --min-cluster-size 10", 1, "combined with --min-cluster-size"),
        ("--sensitive sex --alpha 1 --save-model model.json", 1, "combined with --save-model"),
        ("--sensitive sex --alpha 1 --init-model new.csv", 1, "combined with --init-model"),
        ("--sensitive sex --alpha 1 --stream", 1, "single file"),
        ("--sensitive sex --alpha -1", 2, "non-negative number"),
        ("--sensitive sex --alpha nan", 2, "non-negative number"),
    ],
)
def test_invalid_alpha_options_fail_before_any_output(covafc, snapshot_files, options, status, message):
    files_before = snapshot_files()
    result = covafc(f"cluster people.csv {options} --out out.csv")
    assert (result.status, result.stdout) == (status, "")
    assert message in result.stderr
    assert snapshot_files() == files_before
