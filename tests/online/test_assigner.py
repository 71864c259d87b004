"""Online assignment, with every prefix of the stream recounted."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from covafc import FairKMeans, OnlineAssigner, Segmenter, audit
from tests import reference
from tests.generators import make_dataset

TARGETS = {
    "default": {},
    "tight": {"max_disparity": 0.01},
    "gap": {"max_gap": 0.02},
    "balance": {"max_disparity": None, "min_balance": 0.9},
    "sizes": {"min_cluster_size": 0.15, "max_cluster_size": 0.25},
    "equal sizes": {"max_disparity": None, "min_cluster_size": 0.2},
}


def compute_prefix_violations(labels, attributes, weights, model):
    """Return the largest violation of any constraint after each row, in rows."""
    members = reference.compute_memberships(attributes, model.marginals).T * weights[:, None]
    assignments = np.eye(model.n_clusters)[labels]
    counts, sizes = (members[:, :, None] * assignments[:, None]).cumsum(0), members.cumsum(0)
    totals, max_weights = weights.cumsum()[:, None], np.maximum.accumulate(members)
    fractions = (assignments * weights[:, None]).cumsum(0) / totals
    expected, violations = sizes[:, :, None] * fractions[:, None], [np.zeros((len(labels), 1))]
    imbalances = np.abs(counts - expected).sum(axis=2)
    disparity = (0.05 if model.max_gap is None else None) if model.max_disparity == "auto" else model.max_disparity
    if disparity is not None:
        violations.append(imbalances - np.maximum(2 * disparity * sizes, model.n_clusters * max_weights))
    if model.max_gap is not None:
        violations.append(imbalances - model.max_gap * totals)
    if model.min_balance != "auto" or disparity is not None:
        ratio, allowance = (0.8, 5) if model.min_balance == "auto" else (model.min_balance, 2)
        distances = np.maximum(ratio * expected - counts, counts - expected / ratio)
        violations.append((distances - allowance * max_weights[:, :, None]).clip(min=0).sum(axis=2))
    violations.append(
        np.maximum((model.min_cluster_size or 0) - fractions, fractions - (model.max_cluster_size or 1)) * totals
    )
    return np.hstack(violations).max(axis=1) / np.maximum.accumulate(weights)


@pytest.fixture(scope="module")
def stream():
    """A fitted model, and held-out rows."""
    X, attributes = make_dataset(3000, shift=2)
    model = FairKMeans(5, n_init=1, random_state=0).fit(X[:1500], sensitive_features=attributes[:1500])
    return model, X[1500:], attributes[1500:].reset_index(drop=True)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("order", ["shuffled", "sorted", "drifting"])
@pytest.mark.parametrize("targets", TARGETS)
def test_targets_hold_after_every_row(targets, order, seed):
    X, attributes = make_dataset(3500, levels=[(2, 3), (4, 2), (2, 2, 3), (2, 5)][seed], seed=seed, shift=1 + seed % 3)
    model = FairKMeans(5, n_init=1, random_state=0, **TARGETS[targets]).fit(
        X[:1000], sensitive_features=attributes[:1000]
    )
    X, attributes = X[1000:], attributes[1000:].reset_index(drop=True)
    if order == "sorted":
        attributes = attributes.sort_values(list(attributes))
        X = X[attributes.index]
    elif order == "drifting":
        X = X + np.linspace(0, 8, len(X))[:, None] * (attributes[["a0"]].to_numpy() - 0.3)
    weights = np.random.default_rng(seed).uniform(50, 150, len(X)) if seed == 3 else np.ones(len(X))

    assigner = OnlineAssigner(model)
    labels = assigner.assign_labels(X, sensitive_features=attributes, sample_weight=weights)
    violations = compute_prefix_violations(labels, attributes, weights, model)
    assert violations.max() <= 2
    assert assigner.audit_.history == (0, pytest.approx(violations.max(), abs=1e-5))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_labels_do_not_depend_on_call_boundaries(stream, is_weighted):
    model, X, attributes = stream
    rng, attributes = (
        np.random.default_rng(0),
        attributes.assign(a1=attributes["a1"].mask(attributes.index % 97 == 50, 7)),
    )
    weights = rng.integers(0, 5, len(X)) / 3 if is_weighted else np.ones(len(X))
    expected = OnlineAssigner(model).assign_labels(X, sensitive_features=attributes, sample_weight=weights)
    assigner = OnlineAssigner(model)
    batches = np.split(np.arange(len(X)), np.unique(np.r_[1:30, rng.integers(1, len(X), 100)]))
    labels = [
        assigner.assign_labels(X[rows], sensitive_features=attributes.iloc[rows, ::-1], sample_weight=weights[rows])
        for rows in batches
    ]
    np.testing.assert_array_equal(np.concatenate(labels), expected)
    recount = audit(expected, sensitive_features=attributes, sample_weight=weights)
    np.testing.assert_allclose(assigner.audit_.table.group_counts, recount.table.group_counts, atol=1e-9)
    assert assigner.audit_.worst_group == recount.worst_group


@pytest.mark.parametrize("convert", [dict, list, lambda row: row], ids=["dict", "list", "series"])
def test_single_rows_match_batch(stream, convert):
    model, X, attributes = stream
    assigner, expected = (
        OnlineAssigner(model),
        OnlineAssigner(model).assign_labels(X[:50], sensitive_features=attributes[:50]),
    )
    assert [
        assigner.assign_labels(X[i], sensitive_features=convert(attributes.iloc[i])).item() for i in range(50)
    ] == expected.tolist()


def test_cost_is_close_to_offline_rebalance():
    X, attributes = make_dataset(30_000)
    model = FairKMeans(5, random_state=0).fit(X[:15_000], sensitive_features=attributes[:15_000])
    X, attributes = X[15_000:], attributes[15_000:]
    online, offline = (
        ((X - model.cluster_centers_[method(X, sensitive_features=attributes)]) ** 2).sum()
        for method in (OnlineAssigner(model).assign_labels, model.rebalance)
    )
    assert online <= 1.05 * offline


def test_miss_is_recorded_in_audit():
    X, attributes = make_dataset(800, levels=(3, 3, 3), shift=3)
    model = FairKMeans(12, n_init=1, random_state=0).fit(X, sensitive_features=attributes)
    model.set_params(max_gap=0.0, min_cluster_size=1 / 12, max_disparity=None)
    assigner = OnlineAssigner(model)
    labels = assigner.assign_labels(X, sensitive_features=attributes)
    n_misses = np.count_nonzero(compute_prefix_violations(labels, attributes, np.ones(800), model) > 2 + 1e-9)
    assert assigner.audit_.history.n_misses == pytest.approx(n_misses, abs=2) and n_misses > 0
    assert "Missed by more than 2 rows" in repr(assigner.audit_)


def test_failed_call_adds_no_row(stream):
    model, X, attributes = stream
    assigner, invalid = OnlineAssigner(model), X.copy()
    invalid[-1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        assigner.assign_labels(invalid, sensitive_features=attributes)
    with pytest.raises(ValueError, match="nothing to audit"):
        _ = assigner.audit_


def test_concurrent_calls_count_every_row(stream):
    model, X, attributes = stream
    assigner = OnlineAssigner(model)
    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(
            lambda i: assigner.assign_labels(X[i : i + 5], sensitive_features=attributes[i : i + 5]), range(0, 1500, 5)
        )
        labels = np.concatenate(list(batches))
    assert list(assigner.audit_.cluster_sizes.values()) == np.bincount(labels).tolist()
    assert reference.compute_budget_use(labels, attributes, 5, 0.05) <= 1.05


def test_size_fractions_need_no_attributes():
    X, _ = make_dataset()
    assigner = OnlineAssigner(FairKMeans(4, max_disparity=None, min_cluster_size=0.25, random_state=0).fit(X))
    assert np.bincount(assigner.assign_labels(X[:400] + 5)).min() >= 98
    assert sum(assigner.audit_.cluster_sizes.values()) == 400


def test_segmenter_accepts_dicts():
    table = pd.read_csv("examples/people.csv", nrows=900)
    model = Segmenter(4, sensitive=["sex", "race"], n_init=1).fit(table[:800])
    expected, assigner = OnlineAssigner(model).assign_labels(table[800:]), OnlineAssigner(model)
    records = table[800:].to_dict("records")
    labels = [assigner.assign_labels(record) for record in records[:40]] + [assigner.assign_labels(records[40:])]
    np.testing.assert_array_equal(np.concatenate(labels), expected)


def test_unfitted_model_raises():
    with pytest.raises(NotFittedError):
        OnlineAssigner(FairKMeans())


def test_outlier_does_not_raise_cost_of_later_rows(stream):
    model, X, attributes = stream
    with_outlier = X.copy()
    with_outlier[50, 0] = 1e4
    original, disturbed = (
        (
            (X - model.cluster_centers_[OnlineAssigner(model).assign_labels(rows, sensitive_features=attributes)])[51:]
            ** 2
        ).sum()
        for rows in (X, with_outlier)
    )
    assert disturbed <= 1.02 * original
