import numpy as np
import pytest

from covafc._inspection.cluster_profile import find_distinguishing_features
from covafc._inspection.features import FeatureColumn

LABELS = np.array([0, 0, 0, 1, 1, 1])
AGE = FeatureColumn("age", "number", np.array([20, 20, np.nan, 40, 40, 40]))
CITY = FeatureColumn("city", "category", np.array([0, 0, 1, 1, 1, 1]), ["Oslo", "Lima"])
CONSTANT = FeatureColumn("constant", "number", np.full(6, 0.1))


def test_z_scores_match_manual_calculation():
    (age, city), second_cluster = find_distinguishing_features([CONSTANT, CITY, AGE], LABELS, None, 2, min_rows=1)
    assert (age.name, age.level, age.cluster_mean, age.population_mean) == ("age", None, 20, 32)
    assert age.z_score == pytest.approx(-12 / np.nanstd(AGE.values))
    assert (city.level, city.z_score) == ("Oslo", pytest.approx((2 / 3 - 1 / 3) / np.sqrt(2 / 9)))
    assert [feature.level for feature in second_cluster] == [None, "Lima"]


def test_means_of_too_few_observed_rows_are_omitted():
    profiles = find_distinguishing_features([AGE], LABELS, None, 2, min_rows=3)
    assert [len(features) for features in profiles] == [0, 1]
