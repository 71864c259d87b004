"""A uniform interface to the estimators and baselines, each with a single fairness parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
import pandas as pd

from benchmarks.baselines import fairkm, fca, fcbc, fra, vfc
from benchmarks.baselines.kmeans import compute_squared_distances
from benchmarks.tasks import Task
from covafc import COVAFC, FairKMeans

PUBLISHED = {"averaging": False, "signs": "shared"}
ONE_HOT_THRESHOLD = 0.9  # A soft assignment counts as one-hot if its largest entry is at least this value.


@dataclass(frozen=True)
class Method:
    """A clustering method.

    `fit(task, value, seed, get_initial_centers)` returns the labels, and a function that computes method-specific
    metrics outside the timed call. `value` is the value of `parameter`. Only the baselines call `get_initial_centers`.
    """

    title: str
    cache_group: str  # The name that `--drop` takes.
    parameter: str
    fit: Callable[[Task, float, int, Callable[[], np.ndarray]], tuple[np.ndarray, Callable[[], dict[str, object]]]]


def fit_fair_kmeans(task, value, seed, get_initial_centers):
    model = FairKMeans(task.n_clusters, max_gap=value, marginals=task.marginals, random_state=seed)
    return model.fit_predict(task.X, sensitive_features=task.sensitive), dict


def fit_covafc(task, value, seed, get_initial_centers, **options):
    model = COVAFC(task.n_clusters, alpha=value, marginals=task.marginals, random_state=seed, **options)
    model.fit(task.X, sensitive_features=task.sensitive)
    return model.labels_, partial(compute_covafc_metrics, model, task)


def compute_covafc_metrics(model: COVAFC, task: Task) -> dict[str, object]:
    fingerprints = np.einsum("if,f->i", task.X, np.random.default_rng(0).random(task.X.shape[1]))
    is_distinct = ~pd.Series(fingerprints).duplicated(keep=False).to_numpy()
    is_reproduced = model.predict(task.X, sensitive_features=task.sensitive) == model.labels_
    return {
        "applied_alpha": model.alpha_,
        "soft_gap": model.soft_gap_,
        "one_hot_fraction": float((model.assignments_.max(axis=1) >= ONE_HOT_THRESHOLD).mean()),
        "losses": model.loss_curve_.tolist(),
        "predict_agreement": float(is_reproduced[is_distinct].mean()),
        "reported_cost": model.inertia_ / len(task.X),
    }


def fit_kmeans(task, value, seed, get_initial_centers):
    return compute_squared_distances(task.X, get_initial_centers()).argmin(axis=1), dict


def define_baseline(title: str, module: ModuleType, parameter: str, **options: object) -> Method:
    def fit(task, value, seed, get_initial_centers):
        arguments = {parameter: value, "seed": seed, "centres": get_initial_centers(), **options}
        return module.fit(task.X, task.sensitive, task.n_clusters, **arguments), dict

    return Method(title, module.__name__.rpartition(".")[2], parameter, fit)


def define_covafc_variant(title: str, **options: object) -> Method:
    return Method(title, "covafc", "alpha", partial(fit_covafc, **options))


OPTIMIZERS = ("published", "default")  # The variants of COVAFC for which each claim is rated.
METHODS = {
    "fairkmeans": Method("FairKMeans", "fairkmeans", "max_gap", fit_fair_kmeans),
    "default": define_covafc_variant("COVAFC, default"),
    "published": define_covafc_variant("COVAFC, published", **PUBLISHED),
    "per_group": define_covafc_variant("COVAFC, per-group signs", averaging=False),
    "worst_soft": define_covafc_variant("COVAFC, worst group", **PUBLISHED, group_weights="worst"),
    "simplex_hard": define_covafc_variant("COVAFC, hard", **PUBLISHED, assignments="hard"),
    "worst_hard": define_covafc_variant(
        "COVAFC, worst group, hard", **PUBLISHED, group_weights="worst", assignments="hard"
    ),
    "kmeans": Method("K-means", "kmeans", "", fit_kmeans),
    "vfc": define_baseline("VFC", vfc, "penalty"),
    "vfc_capped": define_baseline("VFC, capped", vfc, "penalty", capped=True),
    "fra": define_baseline("FRA", fra, "delta"),
    "fcbc": define_baseline("FCBC", fcbc, "price_of_fairness"),
    "fca": define_baseline("FCA", fca, "epsilon"),
    "fairkm": define_baseline("FairKM", fairkm, "penalty"),
}
