import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covafc import audit, metrics
from tests import reference


def compute_brute_force_surrogate(assignments, attributes, marginals):
    """Evaluate the paper's CR at every vertex of the box of signs and of the simplex of groups."""
    group_signs = 2.0 * reference.compute_memberships(attributes, marginals).T - 1
    cluster_signs = np.array(list(itertools.product([-1, 1], repeat=assignments.shape[1])))
    covariances = cluster_signs @ assignments.T @ (group_signs - group_signs.mean(axis=0)) / len(assignments)
    return covariances.max() / 2


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 5), st.integers(1, 3), st.integers(0, 2))
def test_covariance_surrogate_equals_gap_and_soft_gap(seed, n_rows, n_clusters, n_attributes, marginals):
    rng = np.random.default_rng(seed)
    attributes = pd.DataFrame(rng.integers(0, 3, (n_rows, n_attributes))).add_prefix("s")
    labels, probabilities = rng.integers(0, n_clusters, n_rows), rng.dirichlet(np.ones(n_clusters), n_rows)
    arguments = {"sensitive_features": attributes, "marginals": marginals}
    for metric, metric_input, assignments in (
        (metrics.gap, labels, np.eye(n_clusters)[labels]),
        (metrics.soft_gap, probabilities, probabilities),
    ):
        expected = pytest.approx(compute_brute_force_surrogate(assignments, attributes, marginals), abs=1e-12)
        assert metric(metric_input, **arguments) == expected
        assert metrics.covariance_surrogate(metric_input, **arguments) == expected


def test_cell_gap_does_not_bound_marginal_gap():
    attributes = np.array(list(itertools.product([0, 1], repeat=8)))
    labels = attributes[:, 0]
    assert metrics.gap(labels, sensitive_features=attributes, over="cells") == 1 / 256
    assert metrics.gap(labels, sensitive_features=attributes, over="marginals") == 1 / 2
    assert metrics.gap(labels, sensitive_features=attributes, over="marginals", marginals=2) == 1 / 4
    assert metrics.gap(labels, sensitive_features=attributes, marginals=2) == 1 / 2
    assert metrics.gap(labels, sensitive_features=attributes, over="cells", summed=True) == 1


def test_soft_gap_does_not_bound_gap_of_argmax():
    sex = np.arange(100) % 2
    probabilities = 0.5 + 1e-6 * (2 * np.eye(2)[sex] - 1)
    assert metrics.covariance_surrogate(probabilities, sensitive_features=sex) == pytest.approx(1e-6)
    assert metrics.gap(probabilities.argmax(axis=1), sensitive_features=sex) == 0.5


def test_disparity_and_balance_match_crosstab():
    rng = np.random.default_rng(0)
    labels, race = rng.choice(list("abc"), 500), rng.choice(list("xyz"), 500, p=[0.6, 0.3, 0.1])
    by_group, population = pd.crosstab(race, labels, normalize="index"), pd.Series(labels).value_counts(normalize=True)
    disparity = metrics.disparity(labels, sensitive_features=race)
    assert disparity == pytest.approx((by_group - population).abs().sum(axis=1).max() / 2)
    assert disparity == audit(labels, sensitive_features=race, max_disparity=None).disparity
    ratios = (by_group / population).to_numpy()
    assert metrics.balance(labels, sensitive_features=race) == pytest.approx(min(ratios.min(), 1 / ratios.max()))


@pytest.mark.parametrize("name", metrics.__all__)
def test_integer_weights_equal_repeated_rows(name):
    rng, metric = np.random.default_rng(1), getattr(metrics, name)
    attributes, weights = rng.integers(0, 2, (200, 2)), rng.integers(0, 4, 200)
    metric_input = rng.dirichlet(np.ones(3), 200) if name == "soft_gap" else rng.integers(0, 3, 200)
    expected = metric(metric_input.repeat(weights, axis=0), sensitive_features=attributes.repeat(weights, axis=0))
    assert metric(metric_input, sensitive_features=attributes, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "metric_input", "options", "message"),
    [
        (metrics.gap, [0, 1], {"over": "pairs"}, "over must be"),
        (metrics.gap, [0, 1], {"over": "marginals", "marginals": 2}, "number of attributes, 1; got 2"),
        (metrics.gap, [0, 1, 1], {}, "has 2 rows, but the data has 3"),
        (metrics.soft_gap, [0, 1], {}, "For labels, use gap"),
        (metrics.soft_gap, [[1, 0], [0.7, 0.7]], {}, "sum to 1, but row 1"),
        (metrics.soft_gap, [[2, -1], [0, 1]], {}, "sum to 1, but row 0"),
        (metrics.soft_gap, [[np.nan, 1], [0, 1]], {}, "NaN"),
    ],
)
def test_invalid_input_raises_value_error(metric, metric_input, options, message):
    with pytest.raises(ValueError, match=message):
        metric(metric_input, sensitive_features=["F", "M"], **options)
