import numpy as np
import pytest

from covafc import Report, audit
from tests import reference
from tests.generators import make_dataset

TIERS = ["VIP"] * 80 + ["standard"] * 1920
SEX = ["M"] * 1000 + ["F"] * 1000
VIOLATION = "cluster VIP holds 0 times its proportional count of the group sex=F"


def test_single_sex_cluster_violates_only_the_default_balance():
    result = audit(TIERS, sensitive_features={"sex": SEX})
    violation = result.summary.balance_violation
    assert (result.disparity, result.meets_targets) == (0.04, False)
    assert (violation.group, violation.cluster, violation.ratio) == ("sex=F", "VIP", 0)
    assert result.to_frame()["outside_balance"].tolist() == [True, True]
    assert result.total_violation == pytest.approx((0.8 * 40 - 5 + 80 - 40 / 0.8 - 5) / 2000)
    assert VIOLATION in repr(result)
    assert audit(TIERS, sensitive_features={"sex": SEX}, min_balance=None).meets_targets


@pytest.mark.parametrize("is_weighted", [False, True])
def test_groups_outside_balance_match_reference(is_weighted):
    X, attributes = make_dataset(900)
    attributes["copy"] = attributes["a0"]  # Groups with identical rows share one constraint.
    labels = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.3, 0.6]))
    weights = np.random.default_rng(0).uniform(1, 1.2, 900) if is_weighted else np.ones(900)
    frame = audit(labels, sensitive_features=attributes, sample_weight=weights if is_weighted else None).to_frame()

    members = reference.select_named_groups(attributes, frame["group"]) * weights
    counts = members @ np.eye(3)[labels]
    proportional = np.outer(counts.sum(axis=1), np.bincount(labels, weights) / weights.sum())
    allowance = 5 * members.max(axis=1, keepdims=True)
    expected = ((counts < 0.8 * proportional - allowance) | (counts > proportional / 0.8 + allowance)).any(axis=1)
    assert 0 < expected.sum() < len(expected)
    assert frame["outside_balance"].tolist() == expected.tolist()


def test_balance_violation_is_named_beside_a_larger_disparity_violation():
    labels = ["VIP"] * 80 + ["a"] * 520 + ["b"] * 400 + ["a"] * 400 + ["b"] * 600
    result = audit(labels, sensitive_features={"sex": SEX}, max_disparity=0.01)
    assert "Largest violation: the group" in repr(result)
    assert f"Largest balance violation: {VIOLATION}" in repr(result)


def test_report_names_violation():
    report = Report.from_audit(audit(TIERS, sensitive_features={"sex": SEX}))
    result = report.to_dict()["result"]
    assert (result["over_target"], result["outside_balance"], result["balance_violation"]["ratio"]) == (0, 2, 0)
    assert VIOLATION in report.to_html()
    assert "outside balance" in report.to_html()


def test_report_withholds_violation_in_pooled_cluster():
    report = Report.from_audit(audit(["solo", *TIERS], sensitive_features={"sex": ["F", *SEX]}))
    assert report.to_dict()["result"]["balance_violation"] is None
    assert "outside the target: the balance is violated for 2 groups" in repr(report)
    assert "VIP" not in repr(report)


def test_report_withholds_violation_of_small_group():
    result = audit(["VIP"] * 20 + ["standard"] * 980, sensitive_features={"sex": ["X"] * 12 + ["F", "M"] * 494})
    assert result.summary.balance_violation.group == "sex=X"
    assert "sex=X" not in Report.from_audit(result, hide_below=15).to_json()
