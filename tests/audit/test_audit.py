import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from covafc import FairKMeans, audit
from tests import reference
from tests.generators import make_dataset


@pytest.mark.parametrize("marginals", [0, 1, 2])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_metrics_match_reference(marginals, is_weighted):
    rng = np.random.default_rng(0)
    _, attributes = make_dataset(900, levels=(2, 3, 2))
    labels, weights = rng.integers(0, 4, 900), rng.lognormal(size=900) if is_weighted else None
    result = audit(labels, sensitive_features=attributes, marginals=marginals, sample_weight=weights, min_balance=None)

    frame = result.to_frame()
    members = reference.select_named_groups(attributes, frame["group"]) * (weights if is_weighted else 1)
    counts = members @ np.eye(4)[labels]
    sizes, cluster_sizes = counts.sum(axis=1), np.bincount(labels, weights)
    imbalance = np.abs(counts - np.outer(sizes, cluster_sizes / cluster_sizes.sum())).sum(axis=1)
    assert frame["group"].nunique() == len(reference.compute_memberships(attributes, marginals))
    np.testing.assert_allclose(frame[["size", "disparity"]], np.column_stack([sizes, imbalance / (2 * sizes)]))
    assert result.gap == pytest.approx(imbalance.max() / cluster_sizes.sum())
    budget_use = reference.compute_budget_use(labels, attributes, 4, 0.05, None, marginals, weights)
    assert result.budget_use == pytest.approx(budget_use)
    assert result.meets_targets == (budget_use <= 1) == (not result.is_over_budget.any())


@pytest.fixture
def skewed_audit():
    """The clusters have 52 and 50 rows, so 40 of the 50 women in "a" is 14.5 above the proportional count."""
    sex = ["F"] * 50 + ["M"] * 50 + ["X"] * 2
    labels = ["a"] * 40 + ["b"] * 10 + ["a"] * 10 + ["b"] * 40 + ["a"] * 2
    return audit(labels, sensitive_features={"sex": sex})


def test_frame_matches_manual_calculation(skewed_audit):
    frame = skewed_audit.to_frame().set_index("group")
    expected_columns = "size gap disparity chance limit flagged imbalance budget status most_over most_under"
    assert list(frame) == [*expected_columns.split(), "balance", "outside_balance"]
    assert frame.loc["sex=F", "disparity"] == pytest.approx(0.8 - 52 / 102)
    assert frame.loc["sex=F", ["most_over", "most_under", "budget"]].tolist() == ["a", "b", 5]
    assert frame["status"].tolist() == ["held", "held", "on the floor"]
    assert skewed_audit.flagged == ["sex=M", "sex=F"]
    assert skewed_audit.cluster_sizes == {"a": 52, "b": 50}


def test_summary_matches_manual_calculation(skewed_audit):
    summary = skewed_audit.summary
    assert (summary.n_rows, summary.n_clusters, summary.n_groups, summary.n_over_budget) == (102, 2, 3, 2)
    assert (summary.worst_group, summary.meets_targets) == ("sex=M", False)
    assert summary.disparity == pytest.approx(0.8 - 50 / 102)
    assert summary.violation.startswith("the group sex=M has")
    assert summary.coverage == {"held": (2, 100 / 102), "on the floor": (1, 2 / 102), "too small": (0, 0)}
    assert (summary.most_skewed.cluster, summary.most_skewed.group) == ("b", "sex=M")
    assert summary.most_skewed.cluster_fraction == pytest.approx(0.8)


@pytest.mark.parametrize("bounds", [{"min_cluster_size": 60}, {"max_cluster_size": 40}])
def test_infeasible_size_bounds_are_reported_as_not_met(bounds):
    result = audit(["a", "b"] * 50, sensitive_features=["F"] * 50 + ["M"] * 50, **bounds)
    assert result.meets_targets is False
    assert " rows.\nLargest violation: cluster a holds 50.0000%" in repr(result)
    assert "Targets not met" in result._repr_html_()


def test_noise_and_missing_labels_are_sorted_clusters():
    result = audit([10, None, -1, 9, 10, np.nan], sensitive_features=list("abab") + [None] * 2)
    assert list(result.cluster_sizes.items()) == [(-1, 1), (9, 1), (10, 2), (None, 2)]
    assert "attribute 0=(missing)" in result.to_frame()["group"].tolist()


def test_result_is_independent_of_container():
    _, attributes = make_dataset(300)
    labels = np.random.default_rng(0).integers(0, 3, 300)
    expected = audit(labels, sensitive_features=attributes).to_frame()
    from_polars = audit(pl.Series(labels), sensitive_features=pl.from_pandas(attributes))
    from_lists = audit(labels.tolist(), sensitive_features=attributes.to_dict("list"))
    pd.testing.assert_frame_equal(from_polars.to_frame(), expected)
    pd.testing.assert_frame_equal(from_lists.to_frame(), expected)


@pytest.mark.parametrize(
    ("labels", "sensitive_features"),
    [
        pytest.param([0, 1, 2] * 4, ["F", "M"] * 6, id="few rows"),
        pytest.param([0, 1] * 100, ["F"] * 200, id="one level"),
        pytest.param([0, 1] * 100, ["F"] * 198 + ["M"] * 2, id="tiny minority"),
        pytest.param([0] * 200, ["F", "M"] * 100, id="one cluster"),
    ],
)
def test_can_judge_is_false_for_degenerate_input(labels, sensitive_features):
    result = audit(labels, sensitive_features=sensitive_features)
    assert result.meets_targets
    assert not result.can_judge


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sensitive_features": None}, "sensitive_features is required"),
        ({"sensitive_features": ["F", "M"]}, "has 2 rows, but the data has 3"),
        ({"labels": [], "sensitive_features": []}, "labels is empty"),
        ({"marginals": -1}, "marginals must be"),
        ({"max_disparity": 5}, "from 0 to 1"),
        ({"sample_weight": [1, -1, 1]}, "Negative"),
    ],
)
def test_invalid_input_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        audit(**{"labels": [0, 1, 0], "sensitive_features": ["F", "M", "F"]} | arguments)


def test_repr_makes_no_fairness_claim():
    result = audit([0, 1] * 50, sensitive_features=["F", "F", "M", "M"] * 25)
    assert result.summary.violation is None
    assert not {"fair", "compliant"} & set(repr(result).lower().split())


def test_html_escapes_levels():
    html = audit([0, 0, 1, 1] * 25, sensitive_features=["<b>", "<b>", "x", "x"] * 25)._repr_html_()
    assert "<b>" not in html
    assert "&lt;b&gt;" in html


def test_fit_and_summary_do_not_compute_null_distribution():
    X, attributes = make_dataset(300)
    result = FairKMeans(3, n_init=1, random_state=0).fit(X, sensitive_features=attributes).audit_
    assert result.summary.meets_targets
    assert "null_distribution" not in vars(result)


def test_matplotlib_is_not_imported_without_plotting():
    code = "import covafc, sys; repr(covafc.audit([0, 1], sensitive_features=[0, 1])); covafc.tradeoff; covafc.Report"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'matplotlib' not in sys.modules"], check=True)
