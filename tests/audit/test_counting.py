import numpy as np
import pytest

from covafc._audit.counting import build_contingency_table, build_soft_contingency_table
from tests.generators import make_dataset


def test_n_clusters_includes_empty_clusters():
    table, clusters = build_contingency_table([3, 0, 3], ["F", "M", "M"], sample_weight=[1, 2, 4], n_clusters=4)
    assert clusters == (0, 1, 2, 3)
    assert table.counts.tolist() == [[0, 0, 0, 1], [2, 0, 0, 4]]


@pytest.mark.parametrize("label", [-1, 2, 0.5, None, "0"])
def test_n_clusters_rejects_other_labels(label):
    with pytest.raises(ValueError, match=f"Expected labels from 0 to 1; got {label!r}"):
        build_contingency_table([0, label], ["F", "M"], n_clusters=2)


def test_n_clusters_accepts_missing_attributes_and_one_row_per_level():
    labels, regions = np.arange(40) % 2, [f"region {index}" for index in range(40)]
    assert build_contingency_table(labels, None, n_clusters=2)[0].counts.tolist() == [[20, 20]]
    assert build_contingency_table(labels, regions, n_clusters=2)[0].counts.shape == (40, 2)
    with pytest.raises(ValueError, match="identifier"):
        build_contingency_table(labels, regions)


def test_one_hot_assignments_give_the_table_of_their_labels():
    rng = np.random.default_rng(0)
    _, attributes = make_dataset(200)
    labels, weights = rng.integers(0, 3, 200), rng.lognormal(size=200)
    expected, _ = build_contingency_table(labels, attributes, sample_weight=weights)
    actual = build_soft_contingency_table(np.eye(3)[labels], attributes, sample_weight=weights)
    np.testing.assert_allclose(actual.imbalance, expected.imbalance)
