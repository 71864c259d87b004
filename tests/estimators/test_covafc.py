import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from benchmarks.evaluation import compute_cost, evaluate_labels
from covafc import COVAFC, SoftGapWarning, metrics
from tests.reference import project_by_bisection

pytestmark = pytest.mark.filterwarnings("ignore::covafc.SoftGapWarning")
PUBLISHED = {"averaging": False, "signs": "shared"}
parametrize_averaging = pytest.mark.parametrize("averaging", [False, True])


def make_shifted_dataset(n_rows=1200, seed=0):
    """Return rows that their attributes shift, so that unconstrained K-means is unfair."""
    rng = np.random.default_rng(seed)
    sensitive_features = pd.DataFrame(
        {"sex": rng.choice(["F", "M"], n_rows), "race": rng.choice(3, n_rows, p=[0.6, 0.3, 0.1])}
    )
    X = rng.normal(size=(n_rows, 3))
    X[:, 0] += 1.5 * (sensitive_features["sex"] == "F")
    X[:, 1] += 0.5 * sensitive_features["race"]
    return X, sensitive_features


def fit_model(X, sensitive_features, weights=None, **options):
    model = COVAFC(**{"n_clusters": 4, "random_state": 0} | options)
    return model.fit(X, sensitive_features=sensitive_features, sample_weight=weights)


def get_expected_failures(_):
    reason = "K-means is seeded at random, as in scikit-learn's KMeans"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [COVAFC(3, alpha=0, n_init=2), COVAFC(3, alpha=0, averaging=False, inner_steps=5, max_iter=5, n_init=2)],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_published_schedule_updates_signs_and_weights_before_each_inner_step():
    X, sensitive_features = make_shifted_dataset(60)
    alpha, n_steps, weight_step = 2.0, 20, 3.0
    member = pd.get_dummies(sensitive_features["race"]).to_numpy(float)
    centered, distances = member - member.mean(axis=0), cdist(X, X[:2], "sqeuclidean")
    step_size = 0.7 / n_steps / distances.min(axis=1).mean()
    A, v = np.eye(2)[distances.argmin(axis=1)], np.full(3, 1 / 3)
    for _ in range(2):
        distances = cdist(X, A.T @ X / A.sum(axis=0)[:, None], "sqeuclidean")
        for _ in range(n_steps):
            covariances = centered.T @ A / len(X)
            signs = np.sign(covariances)
            v = project_by_bisection((v + weight_step * np.abs(covariances).sum(axis=1))[None])[0]
            A = project_by_bisection(A - step_size * (distances + alpha * centered @ (v[:, None] * signs)))

    options = {"alpha": alpha, "inner_steps": n_steps, "weight_step": weight_step, "averaging": False}
    model = fit_model(X, sensitive_features["race"], n_clusters=2, init=X[:2], max_iter=2, **options)
    np.testing.assert_allclose(model.assignments_, A, atol=1e-4)


@pytest.mark.parametrize("alpha", [0.3, 2, 100])
def test_default_loss_is_near_linear_program_optimum(alpha):
    X, sensitive_features = make_shifted_dataset(2000)
    race, n_clusters = sensitive_features["race"], 3
    model = fit_model(X, race, n_clusters=n_clusters, alpha=alpha)
    distances, member = cdist(X, model.cluster_centers_, "sqeuclidean"), pd.get_dummies(race).to_numpy(float)
    # The variables are the assignments, a bound on each absolute covariance, and the gap.
    covariances = sparse.kron((member - member.mean(axis=0)).T / len(X), sparse.eye(n_clusters))
    bounds, group_sums = -sparse.eye(3 * n_clusters), sparse.kron(sparse.eye(3), np.ones((1, n_clusters)))
    inequalities = sparse.bmat(
        [[covariances, bounds, None], [-covariances, bounds, None], [None, group_sums, -np.ones((3, 1))]]
    )
    row_sums = sparse.hstack([sparse.kron(sparse.eye(len(X)), np.ones((1, n_clusters))), np.zeros((len(X), 10))])
    costs = np.concatenate([distances.ravel() / len(X), np.zeros(9), [alpha]])
    optimum = linprog(costs, inequalities, np.zeros(inequalities.shape[0]), row_sums, np.ones(len(X))).x
    assert model.gap_ == pytest.approx(optimum[-1], abs=0.004)
    assert model.inertia_ / len(X) == pytest.approx(costs[:-1] @ optimum[:-1], rel=0.005)


@pytest.mark.parametrize("decimals", [0, 9])
def test_gap_decreases_with_alpha_and_predict_agrees_on_distinct_rows(decimals):
    X, sensitive_features = make_shifted_dataset(10_000)
    X = np.vstack([X[:9000].round(decimals), X[9000:]])
    models = [fit_model(X, sensitive_features, alpha=alpha, n_init=2) for alpha in np.logspace(-1, 6, 8)]
    gaps = np.array([metrics.gap(model.labels_, sensitive_features=sensitive_features) for model in models])
    assert (gaps - np.minimum.accumulate(gaps)).max() <= 0.003
    assert gaps[0] > 0.1 and gaps[-1] < 0.005
    for model in models:
        assert (model.predict(X, sensitive_features=sensitive_features) == model.labels_)[9000:].mean() >= 0.99


@pytest.mark.parametrize(("n_rows", "n_features", "n_clusters"), [(12, 2, 3), (100, 2, 25), (300, 5, 8), (2000, 64, 8)])
@pytest.mark.parametrize("alpha", [1, 1e4])
def test_centers_are_label_means_and_predict_reproduces_labels(n_rows, n_features, n_clusters, alpha):
    sex = np.arange(n_rows) % 2
    X = np.random.default_rng(0).normal(size=(n_rows, n_features)) + sex[:, None]
    X[0] = 10
    model = fit_model(X, sex, n_clusters=n_clusters, alpha=alpha, n_init=2)
    assert model.inertia_ / n_rows == pytest.approx(compute_cost(X, model.labels_), rel=1e-3)
    if n_rows >= 1000:
        assert (model.predict(X, sensitive_features=sex) == model.labels_).mean() >= 0.99


def test_identical_rows_are_split_among_clusters():
    X, sex = np.repeat([0.0, 0, 1, 1], [800, 200, 200, 800])[:, None], np.repeat([0, 1, 0, 1], [800, 200, 200, 800])
    model = fit_model(X, sex, n_clusters=2, alpha=100)
    assert model.gap_ < 0.005  # K-means has 0.3.
    assert metrics.gap(model.predict(X, sensitive_features=sex), sensitive_features=sex) < 0.05


@pytest.mark.parametrize("options", [{}, {"averaging": False}, PUBLISHED])
def test_fitted_attributes_match_metrics(options):
    X, sensitive_features = make_shifted_dataset()
    weights = np.random.default_rng(0).lognormal(3, 0.5, len(X))
    model, groups = fit_model(X, sensitive_features, weights, **options), {"sensitive_features": sensitive_features}
    distances = cdist(X, model.cluster_centers_, "sqeuclidean")
    predicted, groups["sample_weight"] = model.predict(X, **groups), weights
    means = [np.average(X[model.labels_ == k], axis=0, weights=weights[model.labels_ == k]) for k in range(4)]

    np.testing.assert_array_equal(model.labels_, model.assignments_.argmax(axis=1))
    inertia_at_means = np.square(X - np.array(means)[model.labels_]).sum(axis=1) @ weights
    assert model.inertia_ == pytest.approx(inertia_at_means, rel=1e-9 if options else 1e-3)
    assert model.gap_ == pytest.approx(metrics.gap(model.labels_, **groups))
    assert model.soft_gap_ == pytest.approx(metrics.soft_gap(model.assignments_, **groups), abs=1e-6)
    assert model.predict_audit_.gap == pytest.approx(metrics.gap(predicted, **groups))
    assert model.inertia_ == pytest.approx(distances[np.arange(len(X)), model.labels_] @ weights)
    loss = np.average((model.assignments_ * distances).sum(axis=1), weights=weights) + 10 * model.soft_gap_
    assert loss == pytest.approx(model.loss_curve_[-1], rel=0.005)
    assert max(model.gap_, model.predict_audit_.gap) < metrics.gap(distances.argmin(axis=1), **groups) / 3
    assert (predicted == model.labels_).mean() > (0.9 if options else 0.99)


def test_canceling_covariances_do_not_stall_shared_signs():
    sex = np.arange(64) % 2
    X = sex[:, None] + np.random.default_rng(0).normal(scale=0.1, size=(64, 1))
    assert fit_model(X, sex, n_clusters=2, alpha=1.2, **PUBLISHED).soft_gap_ < 0.05  # K-means has 0.5.


def test_zero_alpha_matches_kmeans():
    X, _ = make_shifted_dataset()
    baseline = KMeans(4, random_state=0, n_init=10).fit(X)
    assert fit_model(X, None, alpha=0).inertia_ == pytest.approx(baseline.inertia_, rel=0.01)


@pytest.mark.parametrize("alpha", [100, 1e6])
def test_published_schedule_limits_alpha_and_warns(alpha):
    X, sensitive_features = make_shifted_dataset()
    with pytest.warns(ConvergenceWarning, match="exceeds the stable range"):
        model = fit_model(X, sensitive_features, alpha=alpha, **PUBLISHED)
    assert 5 < model.alpha_ < 25
    assert model.gap_ < fit_model(X, sensitive_features, alpha=0).gap_ / 5


@pytest.mark.parametrize("alpha", [1, 3])
def test_published_schedule_ends_nearly_one_hot(alpha):
    X, sensitive_features = make_shifted_dataset(4000)
    model = fit_model(X, sensitive_features, alpha=alpha, **PUBLISHED)
    assert model.alpha_ == alpha
    assert (model.assignments_.max(axis=1) > 0.9).mean() > 0.9
    assert model.gap_ == pytest.approx(model.soft_gap_, abs=0.005)


def test_variant_of_published_schedule_warns_with_averaging():
    with pytest.warns(UserWarning, match="assignments='hard' has no effect unless averaging=False"):
        fit_model(*make_shifted_dataset(50), assignments="hard")


@pytest.mark.parametrize("group_weights", ["simplex", "worst"])
def test_hard_variants_return_one_hot_rows_no_worse_than_their_start(group_weights):
    X, sensitive_features = make_shifted_dataset()
    baseline, model = (
        fit_model(X, sensitive_features, alpha=0),
        fit_model(X, sensitive_features, alpha=0.5, averaging=False, assignments="hard", group_weights=group_weights),
    )
    np.testing.assert_array_equal(model.assignments_, np.eye(4)[model.labels_])
    assert model.inertia_ / len(X) + 0.5 * model.gap_ <= 1.001 * (baseline.inertia_ / len(X) + 0.5 * baseline.gap_)


@pytest.mark.filterwarnings("error::covafc.SoftGapWarning")
def test_label_gap_above_soft_gap_warns():
    X, sensitive_features = make_shifted_dataset()
    with pytest.warns(SoftGapWarning, match="FairKMeans"):
        fit_model(X, sensitive_features, alpha=1000, averaging=False, step_size=0.005)
    assert fit_model(X, sensitive_features, alpha=1000).gap_ < 0.01


@parametrize_averaging
def test_labels_are_invariant_to_feature_offset_and_scale(averaging):
    X, sensitive_features = make_shifted_dataset()
    model, moved = (
        fit_model(X, sensitive_features, averaging=averaging),
        fit_model(X * 1000 + 1e9, sensitive_features, alpha=10 * 1000**2, averaging=averaging),
    )
    assert (model.labels_ == moved.labels_).mean() > 0.97
    assert moved.inertia_ / 1000**2 == pytest.approx(model.inertia_, rel=0.01)


def test_sparse_rows_and_weights_agree_with_dense_repeated_rows():
    X, sensitive_features = make_shifted_dataset(600)
    repeats, options = np.arange(600) % 3, {"init": X[:4], "alpha": 3}
    weighted = fit_model(sparse.csr_array(X), sensitive_features, repeats, **options)
    repeated = fit_model(X.repeat(repeats, axis=0), sensitive_features.to_numpy().repeat(repeats, axis=0), **options)
    assert (weighted.labels_.repeat(repeats) == repeated.labels_).mean() > 0.95
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=0.01)


@parametrize_averaging
def test_empty_cluster_is_relocated(averaging):
    X, sensitive_features = make_shifted_dataset()
    model = fit_model(X, sensitive_features, alpha=3, averaging=averaging, init=np.vstack([X[:3], [50, 50, 50]]))
    assert np.bincount(model.labels_).min() > 100


@parametrize_averaging
def test_no_cluster_is_empty_with_identical_rows(averaging):
    assert set(fit_model(np.ones((12, 2)), np.arange(12) % 2, alpha=1, averaging=averaging).labels_) == {0, 1, 2, 3}


def test_outlier_does_not_increase_inlier_inertia():
    X, sensitive_features = make_shifted_dataset()
    X[0, 0] = 1e7
    model = fit_model(X, sensitive_features, n_clusters=5)
    assert model.inertia_ == pytest.approx(fit_model(X[1:], sensitive_features[1:]).inertia_, rel=0.05)


def test_averaging_transfers_from_coreset_to_all_rows():
    X, sensitive_features = make_shifted_dataset(250_000)
    model = fit_model(X, sensitive_features, n_init=1)
    assert (model.predict(X, sensitive_features=sensitive_features) == model.labels_).mean() > 0.99
    assert model.soft_gap_ == pytest.approx(
        metrics.soft_gap(model.assignments_, sensitive_features=sensitive_features), abs=1e-6
    )
    assert metrics.gap(model.labels_, sensitive_features=sensitive_features) < 0.01


@parametrize_averaging
def test_threads_do_not_change_the_result(averaging):
    X, sensitive_features = make_shifted_dataset(100_000)
    fits = []
    for n_threads in (1, 3):
        with pytest.MonkeyPatch.context() as patch, threadpool_limits(n_threads):
            patch.setenv("OMP_NUM_THREADS", str(n_threads))  # Otherwise the number of cores is the limit.
            fits.append(
                fit_model(
                    X, sensitive_features, averaging=averaging, max_iter=3, inner_steps=10, step_size=0.07, n_init=1
                )
            )
    np.testing.assert_array_equal(fits[0].assignments_, fits[1].assignments_)


@parametrize_averaging
def test_tensor_input_matches_array_input(averaging):
    torch = pytest.importorskip("torch")
    X, sensitive_features = make_shifted_dataset()
    options = {"averaging": averaging, "init": X[:4]}
    host, tensor = (
        fit_model(X, sensitive_features, **options),
        fit_model(torch.tensor(X), sensitive_features, **options),
    )
    assert (host.labels_ == tensor.labels_).mean() > 0.97
    assert tensor.inertia_ == pytest.approx(host.inertia_, rel=0.01)
    np.testing.assert_array_equal(fit_model(X, sensitive_features, device="cpu", **options).labels_, tensor.labels_)


def test_numpy_fit_does_not_import_torch():
    code = "import sys, covafc; covafc.COVAFC(1, alpha=0, max_iter=1).fit([[0.0]]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_dask_input_raises():
    da = pytest.importorskip("dask.array")
    X, sensitive_features = make_shifted_dataset(50)
    with pytest.raises(ValueError, match="does not accept Dask"):
        fit_model(da.from_array(X), sensitive_features)


def test_invalid_input_raises_value_error():
    X, sensitive_features = make_shifted_dataset(50)
    with pytest.raises(ValueError, match="sensitive_features is missing"):
        fit_model(X, None)
    with pytest.raises(ValueError, match="'alpha' parameter"):
        fit_model(X, sensitive_features, alpha=-1)
    with pytest.raises(ValueError, match="Only 2 rows have a weight"):
        fit_model(X, sensitive_features, np.arange(50) < 2, max_iter=5)
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*row 7"):
        fit_model(X, sensitive_features)


def test_adult_reaches_published_gap(load_task):
    task = load_task("adult")
    model = COVAFC(10, alpha=10, random_state=0).fit(task.X, sensitive_features=task.sensitive)
    evaluation = evaluate_labels(task, model.labels_)
    assert evaluation.gap <= 0.01
    assert evaluation.cost <= 1.75
