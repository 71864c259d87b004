"""Model files of each format.

The files in `format_1` were written by covafc 0.1.0 and must never be regenerated. Until format 2 is released, run
`python -m tests.segmenter.test_serialization` after a change to it, which regenerates the files in `format_2`.
"""

import json
from pathlib import Path

import polars as pl
import pytest

from covafc import Segmenter
from covafc._fairness.targets import Targets

FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY = (Path(__file__).parent / f"format_{version}" for version in (1, 2))
FIXTURES = [
    (FORMAT_1_DIRECTORY / "model.json", FORMAT_1_DIRECTORY / "rows.csv"),
    (FORMAT_1_DIRECTORY / "all_options.json", FORMAT_1_DIRECTORY / "all_options.csv"),
    (FORMAT_2_DIRECTORY / "all_options.json", FORMAT_2_DIRECTORY / "all_options.csv"),
]


def read_model_content(path, **json_options):
    """Return the JSON content without the two keys that depend on the release."""
    content = json.loads(path.read_bytes(), **json_options)
    del content["written_by"], content["sha256"]
    return content


def read_rows(path):
    return pl.read_csv(path, infer_schema=False)


def write_format_2_fixture(directory):
    """Fit the rows and settings of the format 1 fixture with the default balance, and save the model and its labels."""
    settings = read_model_content(FORMAT_1_DIRECTORY / "all_options.json")["settings"] | {"min_balance": "auto"}
    rows = read_rows(FORMAT_1_DIRECTORY / "all_options.csv").drop("cluster")
    model = Segmenter(**settings).fit(rows)
    model.save(directory / "all_options.json")
    rows.with_columns(cluster=model.predict(rows)).write_csv(directory / "all_options.csv")


@pytest.mark.parametrize(("model_path", "rows_path"), FIXTURES)
def test_fixture_predicts_recorded_labels_before_and_after_saving(tmp_path, model_path, rows_path):
    rows, model = read_rows(rows_path), Segmenter.load(model_path)
    model.save(tmp_path / "model.json")
    for copy in (model, Segmenter.load(tmp_path / "model.json")):
        assert copy.predict(rows).tolist() == rows["cluster"].cast(int).to_list()


@pytest.mark.parametrize("model_path", [model_path for model_path, _ in FIXTURES])
def test_load_then_save_preserves_values_and_writes_format_2(tmp_path, model_path):
    Segmenter.load(model_path).save(tmp_path / "model.json")
    actual, expected = read_model_content(tmp_path / "model.json"), read_model_content(model_path)
    if expected["version"] == 1:
        del actual["rule"]["levels"]
        assert actual["rule"].pop("temperature") == 0
        assert actual.pop("training") is None
    assert json.dumps(actual, indent=1) == json.dumps(expected | {"version": 2}, indent=1)


@pytest.mark.parametrize("directory", [FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY])
def test_load_restores_parameters_and_treatments(directory):
    content = read_model_content(directory / "all_options.json")
    model = Segmenter.load(directory / "all_options.json")
    assert model.get_params() == content["settings"]
    assert model.treatments_.rows() == [(name, *pair) for name, pair in content["preparation"]["treatments"].items()]


@pytest.mark.filterwarnings("ignore::covafc.PredictWarning")
def test_format_1_model_gains_no_default_balance(tmp_path):
    model, rows = Segmenter.load(FORMAT_1_DIRECTORY / "model.json"), read_rows(FORMAT_1_DIRECTORY / "rows.csv")
    assert model.audit(rows, model.rebalance(rows)).targets == Targets(max_disparity=0.05)
    assert model.refit(rows).audit_.targets == Targets(max_disparity=0.05)
    model.save(tmp_path / "model.json")
    assert Segmenter.load(tmp_path / "model.json").min_balance is None


def test_fit_then_save_matches_format_2_fixture(tmp_path):
    write_format_2_fixture(tmp_path)
    actual, expected = (
        read_model_content(directory / "all_options.json", parse_float=lambda text: f"{float(text):.10g}")
        for directory in (tmp_path, FORMAT_2_DIRECTORY)
    )
    for content in (actual, expected):  # These values depend on the solver, not on the format.
        content["centers"]["values"] = content["rule"]["base_prices"] = content["rule"]["groups"] = None
        content["training"] |= dict.fromkeys(["cost", "cost_variance", "cluster_fractions"])
    assert actual == expected


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:-200], "not valid JSON"),
        (lambda text: "[1]", "not a covafc model"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "format 3.*Upgrade"),
        (lambda text: text.replace("0.", "1.", 1), "checksum"),
        (lambda text: text.replace('"centers"', '"c"'), "checksum"),
    ],
)
def test_corrupt_file_raises_value_error(tmp_path, corrupt, message):
    (tmp_path / "corrupt.json").write_text(corrupt((FORMAT_1_DIRECTORY / "model.json").read_text()))
    with pytest.raises(ValueError, match=rf"corrupt\.json.*{message}"):
        Segmenter.load(tmp_path / "corrupt.json")


def test_checksum_ignores_json_formatting(tmp_path):
    content = json.loads((FORMAT_1_DIRECTORY / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(content, sort_keys=True), "utf-8-sig")
    assert Segmenter.load(tmp_path / "model.json").n_clusters == content["settings"]["n_clusters"]


if __name__ == "__main__":
    write_format_2_fixture(FORMAT_2_DIRECTORY)
