"""The tables as the paper's authors preprocess them in their earlier project DRSFC (MIT license)."""

from urllib.parse import quote

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_file

from benchmarks import datasets
from benchmarks.tasks import Task

REPOSITORY_URL = (
    "https://raw.githubusercontent.com/subgroup-clustering/main/f6dda74934a5430e5fad2c2a33a02bc9cde2817d/DRSFC/data"
)
REPOSITORY_DIRECTORIES = {
    "adult": "adult(4)",
    "dutch": "dutch(2)",
    "bank": "bank(2)",
    "communities": "communities(18)",
    "civil_comments": "civil_comments(3)",
}
CIVIL_COMMENTS_LEVEL_COUNTS = (3, 2, 4)  # Gender, religion and race, which the repository stores one-hot.
ATTRIBUTE_PREFIX = "sensitive_"


def load_authors_task(name: str, n_attributes: int | None = None, marginals: int = 1) -> Task:
    """Read `paper/<name>.parquet` from the local directory, or download the table, and keep its first attributes."""
    table = fetch_authors_table(name) if datasets.get_data_directory() is None else datasets.load_table(f"paper/{name}")
    attributes = [column for column in table if column.startswith(ATTRIBUTE_PREFIX)]
    X = np.ascontiguousarray(table.drop(columns=attributes), dtype=float)
    return Task(X, table[attributes[:n_attributes]], marginals=marginals)


def fetch_authors_table(name: str) -> pd.DataFrame:
    """Download the standardized features and the attributes, whose column names start with ATTRIBUTE_PREFIX."""
    download_directory = datasets.CACHE_DIRECTORY / "downloads" / name
    download_directory.mkdir(parents=True, exist_ok=True)
    directory_url = f"{REPOSITORY_URL}/{quote(REPOSITORY_DIRECTORIES[name])}"
    X, attributes = (np.load(fetch_file(f"{directory_url}/{file}", download_directory)) for file in ("X.npy", "S.npy"))
    if name == "civil_comments":
        blocks = np.hsplit(attributes, np.cumsum(CIVIL_COMMENTS_LEVEL_COUNTS)[:-1])
        attributes = np.column_stack([block.argmax(axis=1) for block in blocks])
    return pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(attributes).add_prefix(ATTRIBUTE_PREFIX))
