"""Parse generated files in each source's format. `fetch_file` and `fetch_openml` are mocked: nothing is downloaded."""

import gzip
from zipfile import ZipFile

import pandas as pd
import pytest
from sklearn.utils import Bunch

from benchmarks import datasets
from benchmarks.tasks import TASK_DEFINITIONS, load_task


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Select the downloads, and return the directory in which the test writes the files to be served."""
    monkeypatch.setenv("COVAFC_DATA", "")
    monkeypatch.setattr(datasets, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(datasets, "fetch_file", lambda url, directory, filename: directory / filename)
    monkeypatch.delattr(datasets, "fetch_openml")
    (tmp_path / "downloads").mkdir()
    return tmp_path / "downloads"


def test_adult_strips_spaces_and_parses_missing_values(downloads):
    (downloads / "adult.data").write_text(
        "20, Private, 100, HS-grad, 9, Divorced, Sales, Unmarried, White, Male, 0, 0, 30, Peru, <=50K\n"
        "40, ?, 300, Masters, 14, Widowed, ?, Unmarried, Black, Female, 50, 0, 45, ?, >50K\n\n"
    )
    task = load_task("adult_sparse")
    assert task.X.tolist() == [[-1] * 5, [1] * 5]
    assert task.sensitive.fillna("missing").to_numpy().tolist() == [
        ["Male", "White", "Divorced", "Peru"],
        ["Female", "Black", "Widowed", "missing"],
    ]


def test_bank_reads_full_table_from_archive(downloads):
    with ZipFile(downloads / "bank.zip", "w") as archive:
        archive.writestr("bank.csv", '"age";"marital"\n1;"single"\n')
        archive.writestr("bank-full.csv", '"age";"marital"\n31;"married"\n')
    assert datasets.load_table("bank").to_dict("list") == {"age": [31], "marital": ["married"]}


def test_dutch_reads_header(downloads):
    (downloads / "dutch.csv").write_text("sex,age\nfemale,7\n")
    assert datasets.load_table("dutch").to_dict("list") == {"sex": ["female"], "age": [7]}


def test_communities_splits_attributes_at_median_and_drops_incomplete_features(downloads):
    columns = {name: ["1", "?", "3"] for name in datasets.COMMUNITIES_EXCLUDED_COLUMNS}
    columns |= {"fold": ["1", "1", "2"], "population": ["0.1", "0.2", "0.3"], "PolicCars": ["?", "0.5", "?"]}
    columns |= {name: ["0.9", "0.5", "0.1"] for name in datasets.COMMUNITIES_ATTRIBUTES}
    columns["OtherPerCap"] = ["?", "0.2", "0.4"]
    attribute_lines = "".join(f"@attribute {name} numeric\n" for name in columns)
    (downloads / "communities.names").write_text(f"Title\n\n@relation crime\n{attribute_lines}\n@data\n")
    pd.DataFrame(columns).to_csv(downloads / "communities.data", header=False, index=False)

    task = load_task("communities")

    assert task.X.shape == (3, 1)
    assert task.sensitive.shape == (3, 18)
    assert task.sensitive["high_racePctHisp"].tolist() == [True, False, False]
    assert task.sensitive["high_OtherPerCap"].tolist() == [False, False, True]


def test_census_kdd_appends_test_rows_to_training_rows(downloads):
    for split, offset in (("data", 0), ("test", 100)):
        line = ", ".join(str(offset + index) for index in range(42))
        (downloads / f"census-income.{split}.gz").write_bytes(gzip.compress(f"{line}\n".encode()))
    task = load_task("census_kdd")
    assert task.X.tolist() == [[-1] * 7, [1] * 7]
    assert task.sensitive.to_dict("list") == {"sex": [12, 112], "race": [10, 110], "citizenship": [35, 135]}


def test_acs_uses_openml_frame(downloads, monkeypatch):
    definition = TASK_DEFINITIONS["acs"]
    frame = pd.DataFrame({name: [1.0, 2.0] for name in [*definition.features, *definition.sensitive, "ST", "PINCP"]})
    responses = {43141: Bunch(frame=frame)}
    monkeypatch.setattr(datasets, "fetch_openml", lambda data_id, **options: responses[data_id], raising=False)
    task = load_task("acs")
    assert task.X.shape == (2, 7)
    assert list(task.sensitive) == ["SEX", "RAC1P", "MAR"]


def test_local_directory_is_read_without_download(downloads, tmp_path, monkeypatch):
    monkeypatch.setenv("COVAFC_DATA", str(tmp_path))
    pd.DataFrame({"age": [3]}).to_parquet(tmp_path / "bank.parquet")
    assert datasets.load_table("bank")["age"].tolist() == [3]
    with pytest.raises(FileNotFoundError, match=r"dutch\.parquet does not exist\. Set COVAFC_DATA"):
        datasets.load_table("dutch")


def test_default_directory_is_used_only_if_it_exists(tmp_path, monkeypatch):
    monkeypatch.delenv("COVAFC_DATA", raising=False)
    monkeypatch.setattr(datasets, "DEFAULT_DATA_DIRECTORY", tmp_path / "data")
    assert datasets.get_data_directory() is None
    (tmp_path / "data").mkdir()
    assert datasets.get_data_directory() == tmp_path / "data"
