"""End-to-end tests of the guarantee, recounted from the labels."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from benchmarks.evaluation import evaluate_labels
from covafc import FairKMeans, TargetNotReached
from tests import reference
from tests.generators import make_dataset, make_hard_problem

TASKS = [
    "adult_sex",
    "adult",
    "adult_sparse",
    "bank",
    "dutch",
    "communities",
    "census_kdd",
    "acs",
    "blobs",
    "embeddings",
]
TARGETS = [{"max_disparity": 0.05}, {"max_gap": 0.01}]


@pytest.mark.parametrize("name", TASKS)
def test_every_task_meets_both_targets(load_task, name):
    task = load_task(name)
    for target in TARGETS:
        model = FairKMeans(task.n_clusters, marginals=task.marginals, n_init=1, random_state=0, **target)
        evaluation = evaluate_labels(task, model.fit_predict(task.X, sensitive_features=task.sensitive))
        assert evaluation.gap <= 0.01 if "max_gap" in target else evaluation.budget_use <= 1
        assert evaluation.n_clusters == task.n_clusters
        assert model.gap_ == pytest.approx(evaluation.gap)
        assert model.certificate_ <= model.inertia_ <= 1.001 * evaluation.cost * len(task.X)


@pytest.mark.parametrize("seed", [*range(20, 140), 360, 369, 494])
def test_hard_problems_satisfy_disparity(seed):
    X, sensitive_features, weights, options = make_hard_problem(seed)
    model = FairKMeans(**options, n_init=1, random_state=seed).fit(
        X, sensitive_features=sensitive_features, sample_weight=weights
    )
    assert reference.compute_budget_use(model.labels_, sensitive_features, **options, weights=weights) <= 1 + 1e-12
    assert len(set(model.labels_)) == options["n_clusters"]
    targets = options["max_disparity"], options["marginals"]
    assert reference.compute_default_balance_excess(model.labels_, sensitive_features, *targets, weights) <= 5 + 1e-9
    squared_distances = ((X - model.cluster_centers_[model.labels_]) ** 2).sum(axis=1) * (
        1 if weights is None else weights
    )
    atol = 1e-12 * X.astype(float).var() * (1 if weights is None else weights.max())
    assert model.inertia_ == pytest.approx(squared_distances.sum(), rel=1e-6, abs=atol)
    assert model.certificate_ <= model.inertia_ * (1 + 1e-7) + atol
    assert model.inertia_ <= 1.001 * reference.compute_inertia_at_means(X, model.labels_, weights) + atol


def check_against_lp(X, sensitive_features, target, rtol):
    model = FairKMeans(10, min_balance=None, n_init=1, random_state=0, **target).fit(
        X, sensitive_features=sensitive_features
    )
    optimum = reference.solve_assignment_lp(X, sensitive_features, model.cluster_centers_, **target)
    assert model.certificate_ <= optimum * (1 + 1e-9)
    assert optimum <= model.inertia_ * (1 + 1e-9)
    assert model.inertia_ <= (1 + rtol) * model.certificate_


@pytest.mark.parametrize("target", TARGETS)
def test_inertia_matches_lp_on_generated_data(target):
    check_against_lp(*make_dataset(3000, 4), target, rtol=0.005)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "rtol"), [("adult", 0.005), ("bank", 0.005), ("dutch", 0.02), ("census_kdd", 0.02)])
def test_inertia_matches_lp_on_public_data(load_task, name, rtol, target):
    task = load_task(name)
    rows = np.random.default_rng(0).choice(len(task.X), 4000, replace=False)
    check_against_lp(task.X[rows], task.sensitive.iloc[rows], target, rtol)


def test_smaller_of_disparity_and_gap_budgets_is_enforced():
    X, sensitive_features = make_dataset()
    model = FairKMeans(5, max_disparity=0.1, max_gap=0.02, random_state=0).fit(X, sensitive_features=sensitive_features)
    assert (
        0.9 < reference.compute_budget_use(model.labels_, sensitive_features, 5, max_disparity=0.1, max_gap=0.02) <= 1
    )


def test_hand_computed_solution():
    """The cheapest split, by x, separates the sexes, so the fair split is by y."""
    X = np.array([[0, 0], [0, 1], [0, 9], [0, 10], [10, 0], [10, 1], [10, 9], [10, 10]], float)
    model = FairKMeans(2, max_gap=0, random_state=0).fit(X, sensitive_features=list("FFFFMMMM"))
    assert sorted(model.cluster_centers_.round(1).tolist()) == [[5, 0.5], [5, 9.5]]
    assert model.inertia_ == pytest.approx(8 * 25.25, rel=1e-3)


def test_infeasible_target_error_names_group_and_value():
    X, sensitive_features = make_dataset(101, levels=(2,))
    with pytest.raises(TargetNotReached, match=r"not reached: .* the group a0=\d has a gap of 0\.0"):
        FairKMeans(3, max_gap=0, random_state=0).fit(X, sensitive_features=sensitive_features)


@pytest.mark.parametrize(
    "change", [lambda X: X + 1e9, lambda X: X * 1e-20, lambda X: X * 1e20], ids=["offset", "tiny", "huge"]
)
def test_cost_is_invariant_to_feature_offset_and_scale(change):
    X, sensitive_features = make_dataset()
    original, changed = (
        FairKMeans(5, random_state=0).fit_predict(rows, sensitive_features=sensitive_features)
        for rows in (X, change(X))
    )
    assert reference.compute_cost(X, changed) == pytest.approx(reference.compute_cost(X, original), rel=0.005)


@pytest.mark.parametrize("n_outliers", [1, 500])
def test_distant_rows_do_not_degrade_precision(n_outliers):
    X, sensitive_features = make_dataset()
    X[:n_outliers, 0] += 1e7 if n_outliers == 1 else 1e9
    labels = FairKMeans(8, random_state=0).fit_predict(X, sensitive_features=sensitive_features)
    assert not set(labels[:n_outliers]) & set(labels[n_outliers:])
    assert reference.compute_cost(X, labels) < 0.6 * X[n_outliers:].var(axis=0).sum()


def test_labels_are_invariant_to_weight_scale():
    X, sensitive_features = make_dataset()
    weights = np.random.default_rng(0).lognormal(size=len(X))
    one, other = (
        FairKMeans(5, random_state=0).fit(X, sensitive_features=sensitive_features, sample_weight=weights * f)
        for f in (1, 1234.5)
    )
    np.testing.assert_array_equal(one.labels_, other.labels_)
    assert other.inertia_ == pytest.approx(1234.5 * one.inertia_)


def test_weights_match_repeated_rows():
    X, sensitive_features = make_dataset(3000)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = FairKMeans(4, random_state=0).fit(X, sensitive_features=sensitive_features, sample_weight=weights)
    repeated = FairKMeans(4, random_state=0).fit(
        X.repeat(weights, axis=0), sensitive_features=sensitive_features.loc[sensitive_features.index.repeat(weights)]
    )
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=0.005)


def test_inactive_target_matches_kmeans_inertia():
    X, sensitive_features = make_dataset(20_000, 4)
    fair = FairKMeans(10, max_disparity=1, min_balance=None, random_state=0).fit(
        X, sensitive_features=sensitive_features
    )
    assert fair.inertia_ <= KMeans(10, n_init=10, random_state=0).fit(X).inertia_ * 1.0001


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("balance", [None, 0.8])
def test_outliers_do_not_increase_inlier_inertia(seed, balance):
    X, sensitive_features = make_dataset(2000, 2, seed=seed)
    inlier_model = FairKMeans(4, min_balance=balance, random_state=0).fit(
        X[3:], sensitive_features=sensitive_features[3:]
    )
    X[:3, 0] = 99_999
    assert (
        FairKMeans(5, min_balance=balance, random_state=0).fit(X, sensitive_features=sensitive_features).inertia_
        < 1.2 * inlier_model.inertia_
    )


@pytest.mark.parametrize("shift", [0, 100])
def test_poor_init_recovers(shift):
    X, sensitive_features = make_dataset(600)
    best = FairKMeans(4, random_state=0).fit(X, sensitive_features=sensitive_features).inertia_
    model = FairKMeans(4, init=shift * (1 + X[:4] / 100), random_state=0).fit(X, sensitive_features=sensitive_features)
    assert model.inertia_ < 1.3 * best


def test_zero_weight_group_is_unconstrained():
    X, sensitive_features = make_dataset(600)
    model = FairKMeans(4, min_balance=0.8, random_state=0).fit(
        X, sensitive_features=sensitive_features, sample_weight=1.0 * (sensitive_features.a1 != 0)
    )
    assert (
        reference.compute_balance_violation(
            model.labels_[sensitive_features.a1 != 0], sensitive_features[sensitive_features.a1 != 0], 0.8
        )
        <= 1
    )
