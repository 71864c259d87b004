"""Load the public tables from a local directory of Parquet files, or download them from their sources.

docs/benchmarks.md credits the authors of each table, and lists how a download differs from the measured table.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit
from zipfile import ZipFile

import pandas as pd
from sklearn.datasets import fetch_file, fetch_openml

DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
CACHE_DIRECTORY = Path(__file__).resolve().parent / ".cache"

UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases"
DUTCH_URL = (
    "https://raw.githubusercontent.com/tailequy/fairness_dataset/"
    "abb5a18b822ba56a221c5311082e192e85000b95/experiments/data/dutch.csv"
)
ACS_INCOME_OPENML_ID = 43141

ADULT_COLUMNS = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education-num",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital-gain",
    "capital-loss",
    "hours-per-week",
    "native-country",
    "income",
]
# The files have 42 columns and no header. These are the columns that the task uses, by index.
CENSUS_KDD_COLUMNS = {
    0: "age",
    5: "wage per hour",
    10: "race",
    12: "sex",
    16: "capital gains",
    17: "capital losses",
    18: "dividends from stocks",
    30: "num persons worked for employer",
    35: "citizenship",
    39: "weeks worked in year",
}
COMMUNITIES_EXCLUDED_COLUMNS = ["state", "county", "community", "communityname", "fold", "ViolentCrimesPerPop"]
# Each source column is replaced by a binary attribute: whether the value exceeds the column's median.
COMMUNITIES_ATTRIBUTES = {
    column: f"high_{column}"
    for column in (
        "racePctWhite",
        "racepctblack",
        "racePctAsian",
        "racePctHisp",
        "whitePerCap",
        "blackPerCap",
        "indianPerCap",
        "AsianPerCap",
        "OtherPerCap",
        "HispPerCap",
        "PctNotSpeakEnglWell",
        "PctForeignBorn",
        "PctImmigRecent",
        "PctImmigRec5",
        "PctImmigRec8",
        "PctImmigRec10",
        "PctRecentImmig",
        "PctRecImmig5",
    )
}


def get_data_directory() -> Path | None:
    """Return the local directory of Parquet tables, or None if the tables are to be downloaded.

    The environment variable COVAFC_DATA names the directory; an empty value selects the downloads. If it is not set,
    DEFAULT_DATA_DIRECTORY is used when it exists.
    """
    if "COVAFC_DATA" in os.environ:
        return Path(os.environ["COVAFC_DATA"]) if os.environ["COVAFC_DATA"] else None
    return DEFAULT_DATA_DIRECTORY if DEFAULT_DATA_DIRECTORY.is_dir() else None


def load_table(name: str) -> pd.DataFrame:
    """Read `<name>.parquet` from the local directory if there is such a directory, and otherwise download the table."""
    data_directory = get_data_directory()
    if data_directory is None:
        return FETCHERS[name]()
    path = data_directory / f"{name}.parquet"
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist. Set COVAFC_DATA to a directory that contains {path.name}, "
            "or to an empty string to download the table."
        )
    return pd.read_parquet(path)


def fetch_adult() -> pd.DataFrame:
    """Download the training file of Adult."""
    return _read_uci_csv("adult/adult.data", names=ADULT_COLUMNS)


def fetch_bank() -> pd.DataFrame:
    """Download the table `bank-full` of Bank Marketing."""
    with ZipFile(_download_file(f"{UCI_URL}/00222/bank.zip")) as archive, archive.open("bank-full.csv") as file:
        return pd.read_csv(file, sep=";")


def fetch_dutch() -> pd.DataFrame:
    """Download the Dutch census of 2001, as prepared by Le Quy et al."""
    return pd.read_csv(_download_file(DUTCH_URL))


def fetch_communities() -> pd.DataFrame:
    """Download Communities and Crime, keep its complete predictors, and append the binary sensitive attributes."""
    description = _download_file(f"{UCI_URL}/communities/communities.names").read_text(encoding="latin-1")
    columns = re.findall(r"^@attribute (\S+)", description, re.MULTILINE)
    table = _read_uci_csv("communities/communities.data", names=columns)
    demographics = table[list(COMMUNITIES_ATTRIBUTES)]
    features = table.drop(columns=[*COMMUNITIES_EXCLUDED_COLUMNS, *COMMUNITIES_ATTRIBUTES]).dropna(axis="columns")
    return features.join((demographics > demographics.median()).rename(columns=COMMUNITIES_ATTRIBUTES))


def fetch_census_kdd() -> pd.DataFrame:
    """Download Census-Income (KDD): the training rows, followed by the test rows."""
    splits = [
        _read_uci_csv(f"census-income-mld/census-income.{split}.gz", usecols=list(CENSUS_KDD_COLUMNS))
        for split in ("data", "test")
    ]
    return pd.concat(splits, ignore_index=True).rename(columns=CENSUS_KDD_COLUMNS)


def fetch_acs_income() -> pd.DataFrame:
    """Download ACSIncome (2018) from OpenML."""
    return fetch_openml(data_id=ACS_INCOME_OPENML_ID, data_home=CACHE_DIRECTORY / "downloads", as_frame=True).frame


def _read_uci_csv(relative_url: str, **options: object) -> pd.DataFrame:
    """Parse a UCI data file: no header, an optional space after each comma, and "?" for a missing value."""
    path = _download_file(f"{UCI_URL}/{relative_url}")
    return pd.read_csv(path, header=None, skipinitialspace=True, na_values="?", keep_default_na=False, **options)


def _download_file(url: str) -> Path:
    """Return the cached copy of `url`, downloading it on first use."""
    download_directory = CACHE_DIRECTORY / "downloads"
    download_directory.mkdir(parents=True, exist_ok=True)
    return fetch_file(url, download_directory, Path(urlsplit(url).path).name)


FETCHERS: dict[str, Callable[[], pd.DataFrame]] = {
    "adult": fetch_adult,
    "bank": fetch_bank,
    "dutch": fetch_dutch,
    "communities": fetch_communities,
    "census_kdd": fetch_census_kdd,
    "acs_income": fetch_acs_income,
}
