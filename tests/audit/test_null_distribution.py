import numpy as np
import pandas as pd
import pytest

from covafc import audit
from tests import reference
from tests.generators import make_dataset

WEIGHT_SAMPLERS = {
    "unweighted": lambda rng, n_rows: None,
    "lognormal": lambda rng, n_rows: rng.lognormal(size=n_rows),
    "outliers": lambda rng, n_rows: np.where(rng.random(n_rows) < 0.03, 15.0, 1.0),
}


@pytest.mark.parametrize(("weighting", "rtol"), [("unweighted", 0.05), ("lognormal", 0.15)])
def test_null_mean_matches_mean_over_permutations(weighting, rtol):
    rng = np.random.default_rng(0)
    attributes = pd.DataFrame({"a": np.repeat([0, 1, 2, 3], [20, 60, 120, 400])})
    labels, weights = rng.choice(4, 600, p=[0.5, 0.3, 0.15, 0.05]), WEIGHT_SAMPLERS[weighting](rng, 600)
    members = reference.compute_memberships(attributes, 0) * (1 if weights is None else weights)
    counts = np.array([members @ np.eye(4)[rng.permutation(labels)] for _ in range(1500)])
    population = counts.sum(axis=1, keepdims=True) / members.sum()
    disparities = np.abs(counts / members.sum(axis=1)[:, None] - population).sum(axis=2) / 2

    null_means = audit(labels, sensitive_features=attributes, sample_weight=weights).to_frame()["chance"]
    np.testing.assert_allclose(null_means, disparities.mean(axis=0), rtol=rtol)


@pytest.mark.parametrize("weighting", WEIGHT_SAMPLERS)
def test_familywise_error_rate_is_at_most_five_percent(weighting):
    rng, n_audits = np.random.default_rng(0), 300
    attributes = np.column_stack([rng.choice(2, 600), rng.choice(4, 600, p=[0.6, 0.3, 0.07, 0.03])])
    labels, weights = rng.choice(3, 600, p=[0.6, 0.3, 0.1]), WEIGHT_SAMPLERS[weighting](rng, 600)
    results = (
        audit(rng.permutation(labels), sensitive_features=attributes, sample_weight=weights) for _ in range(n_audits)
    )
    assert sum(result.is_flagged.any() for result in results) <= 0.05 * n_audits


@pytest.mark.parametrize("weighting", ["unweighted", "lognormal"])
def test_skewed_cells_are_flagged_when_marginals_are_balanced(weighting):
    rng = np.random.default_rng(0)
    sex, race = rng.choice(["F", "M"], 40_000), rng.choice(["A", "B", "C"], 40_000, p=[0.6, 0.39, 0.01])
    labels, weights = rng.integers(0, 4, 40_000), WEIGHT_SAMPLERS[weighting](rng, 40_000)
    # The two cells of race C have opposite imbalances, which cancel in the marginals.
    for level, probabilities in (("F", [0.5, 0.0, 0.25, 0.25]), ("M", [0.0, 0.5, 0.25, 0.25])):
        is_in_cell = (race == "C") & (sex == level)
        labels[is_in_cell] = rng.choice(4, is_in_cell.sum(), p=probabilities)

    for attribute in (sex, race):
        assert not audit(labels, sensitive_features=attribute, sample_weight=weights).flagged
    result = audit(labels, sensitive_features={"sex": sex, "race": race}, sample_weight=weights)
    assert sorted(result.flagged) == ["sex=F, race=C", "sex=M, race=C"]


def test_critical_value_increases_with_number_of_groups():
    labels, levels = np.arange(6000) % 4, np.arange(6000) // 100
    two_groups = audit(labels, sensitive_features=np.minimum(levels, 1)).null_distribution
    sixty_groups = audit(labels, sensitive_features=levels).null_distribution
    assert two_groups.critical_values[0] < sixty_groups.critical_values[0]


def test_null_distribution_is_invariant_to_row_order_and_weight_scale():
    rng = np.random.default_rng(0)
    _, attributes = make_dataset(500)
    labels, weights = rng.integers(0, 3, 500), rng.integers(1, 9, 500)
    original = audit(labels, sensitive_features=attributes, sample_weight=weights)
    transformed = audit(labels[::-1], sensitive_features=attributes[::-1], sample_weight=1024 * weights[::-1])
    expected, actual = (result.to_frame().set_index("group").sort_index() for result in (original, transformed))
    pd.testing.assert_frame_equal(actual[["chance", "limit"]], expected[["chance", "limit"]])


def test_group_with_one_dominant_weight_is_not_tested():
    weights = np.r_[1000, np.ones(199)]
    result = audit(np.arange(200) % 2, sensitive_features=np.arange(200) // 100, sample_weight=weights)
    assert not result.null_distribution.is_tested.any()
