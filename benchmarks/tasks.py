"""The benchmark tasks: standardized features, sensitive attributes and clustering parameters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from benchmarks.datasets import COMMUNITIES_ATTRIBUTES, load_table

N_BLOBS = 10
ATTRIBUTE_SHIFT = 0.6  # Standard deviation of the offset that a sensitive attribute adds to each generated feature.


@dataclass(frozen=True)
class Task:
    """A clustering problem. The groups are the cells and the marginals of up to `marginals` attributes."""

    X: np.ndarray
    sensitive: pd.DataFrame | None
    n_clusters: int = 10
    marginals: int = 1

    def sample_rows(self, n_rows: int | None) -> Self:
        """Return the task with at most `n_rows` rows, sampled with a fixed seed and kept in order. None keeps all."""
        if n_rows is None or n_rows >= len(self.X):
            return self
        indices = np.sort(np.random.default_rng(0).choice(len(self.X), n_rows, replace=False))
        return replace(self, X=self.X[indices], sensitive=self.sensitive.iloc[indices])


@dataclass(frozen=True)
class PublicTaskDefinition:
    """Columns of a public table. With `features=None`, every column that is not sensitive is a feature."""

    table: str
    features: list[str] | None
    sensitive: list[str]
    marginals: int = 1

    def build_task(self) -> Task:
        table = load_table(self.table)
        features = table.drop(columns=self.sensitive) if self.features is None else table[self.features]
        return Task(standardize_features(features.to_numpy(float)), table[self.sensitive], marginals=self.marginals)


@dataclass(frozen=True)
class GeneratedTaskDefinition:
    """Gaussian blobs shifted by binary attributes. Attribute i is 1 with probability `prevalences[i]`."""

    n_rows: int
    n_features: int
    prevalences: tuple[float, ...]
    n_clusters: int = 10

    def build_task(self) -> Task:
        rng = np.random.default_rng(0)
        n_attributes = len(self.prevalences)
        indicators = (rng.random((self.n_rows, n_attributes)) < self.prevalences).astype(int)
        blob_centers = rng.standard_normal((N_BLOBS, self.n_features))
        X = blob_centers[rng.integers(N_BLOBS, size=self.n_rows)]
        X += ATTRIBUTE_SHIFT * (indicators @ rng.standard_normal((n_attributes, self.n_features)))
        X += rng.standard_normal(X.shape)
        sensitive = pd.DataFrame(indicators, columns=[f"s{index}" for index in range(n_attributes)])
        return Task(standardize_features(X), sensitive, self.n_clusters)


ADULT_FEATURES = ["age", "fnlwgt", "education-num", "capital-gain", "hours-per-week"]
TASK_DEFINITIONS = {
    "adult_sex": PublicTaskDefinition("adult", ADULT_FEATURES, ["sex"]),
    "adult": PublicTaskDefinition("adult", ADULT_FEATURES, ["sex", "race"]),
    "adult_sparse": PublicTaskDefinition(
        "adult", ADULT_FEATURES, ["sex", "race", "marital-status", "native-country"], marginals=2
    ),
    "bank": PublicTaskDefinition(
        "bank", ["age", "balance", "day", "duration", "campaign", "pdays", "previous"], ["marital", "education"]
    ),
    "dutch": PublicTaskDefinition(
        "dutch",
        [
            "age",
            "household_position",
            "household_size",
            "prev_residence_place",
            "citizenship",
            "country_birth",
            "edu_level",
            "economic_status",
            "cur_eco_activity",
        ],
        ["sex", "marital_status"],
    ),
    "communities": PublicTaskDefinition("communities", None, list(COMMUNITIES_ATTRIBUTES.values()), marginals=2),
    "census_kdd": PublicTaskDefinition(
        "census_kdd",
        [
            "age",
            "wage per hour",
            "capital gains",
            "capital losses",
            "dividends from stocks",
            "num persons worked for employer",
            "weeks worked in year",
        ],
        ["sex", "race", "citizenship"],
    ),
    "acs": PublicTaskDefinition(
        "acs_income", ["AGEP", "SCHL", "WKHP", "COW", "OCCP", "POBP", "RELP"], ["SEX", "RAC1P", "MAR"]
    ),
    "blobs": GeneratedTaskDefinition(1_000_000, 10, (0.5, 0.3, 0.15)),
    "embeddings": GeneratedTaskDefinition(100_000, 384, (0.5, 0.3, 0.15, 0.05), n_clusters=20),
}


def load_task(name: str, n_rows: int | None = None) -> Task:
    """Build the task `name` of TASK_DEFINITIONS, or a sample of at most `n_rows` of its rows."""
    return TASK_DEFINITIONS[name].build_task().sample_rows(n_rows)


def standardize_features(X: np.ndarray) -> np.ndarray:
    """Return the z-scores of each column, using the population standard deviation, in C order."""
    return np.divide(X - X.mean(axis=0), X.std(axis=0), order="C")
