"""The coverage of the targets, and the headline that states it in the repr and in the report."""

import numpy as np
import pytest

from covafc import Report, audit


def format_headlines(result):
    return repr(result), repr(Report.from_audit(result))


def test_groups_that_are_all_small_get_no_target_in_the_headline():
    race = ["B"] * 8 + ["A", "A", "A", "B"] * 12 + ["A"] * 64
    result = audit(np.arange(120) // 4, sensitive_features={"race": race})
    assert result.meets_targets
    assert not result.can_judge
    assert result.scope.covered_fraction == 0
    assert result.scope.small_group_disparity == pytest.approx(16 / 30)  # 16 of the 30 clusters have no row of B.
    for headline in format_headlines(result):
        assert "at most 5%" not in headline
        assert "balance at least" not in headline
        assert "covers 0% of rows" in headline
        assert "reaches 53%" in headline


def test_small_group_and_missing_rows_are_not_covered():
    sex = ["F"] * 80 + ["M"] * 60 + ["X"] * 10 + [None] * 50
    result = audit([0, 1] * 100, sensitive_features={"sex": sex})
    scope = result.scope
    assert (scope.n_groups, scope.n_enforced_groups) == (3, 2)
    assert (scope.covered_fraction, scope.small_group_fraction, scope.missing_fraction) == (0.7, 0.05, 0.25)
    for headline in format_headlines(result):
        assert "for 2 of 3 groups and 70.0% of rows" in headline
        assert "25.0% of rows have a missing attribute" in headline
        assert "give or take 5 rows" in headline


def test_coverage_is_weighted():
    result = audit(
        [0, 1] * 150, sensitive_features=["F"] * 100 + ["M"] * 100 + [None] * 100, sample_weight=[1] * 200 + [2] * 100
    )
    assert result.scope.covered_fraction == 0.5


def test_cluster_that_cannot_violate_the_balance_is_not_covered():
    result = audit([0] * 8 + [1] * 192, sensitive_features=["F", "M"] * 100)
    assert (result.scope.covered_fraction, result.scope.small_cluster_fraction) == (0.96, 0.04)


@pytest.mark.parametrize("sex", [["F"] * 200, ["F"] * 100 + [None] * 100])
def test_attribute_without_two_levels_covers_nothing(sex):
    result = audit([0, 1] * 100, sensitive_features={"sex": sex})
    assert not result.can_judge
    for headline in format_headlines(result):
        assert "at most 5%" not in headline
        assert "Nothing was checked for 'sex'" in headline


def test_constant_attribute_does_not_reduce_coverage_of_another():
    result = audit([0, 1] * 100, sensitive_features={"sex": ["F"] * 200, "race": ["A"] * 100 + ["B"] * 100})
    assert (result.scope.covered_fraction, result.scope.constant_attributes) == (1, ("sex",))
    assert result.can_judge


def test_coverage_is_not_rounded_up_to_all_rows():
    result = audit([0, 1] * 15_000, sensitive_features=["F"] * 15_000 + ["M"] * 14_999 + [None])
    for headline in format_headlines(result):
        assert "for >99.9% of rows" in headline
