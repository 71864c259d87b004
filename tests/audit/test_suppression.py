import itertools

import numpy as np
import pytest

from covafc import audit
from covafc._audit.suppression import partition_clusters, select_visible_groups
from tests import reference
from tests.generators import make_dataset

MIN_COUNT = 5


def find_visible_names(cell_sizes):
    """Return the visible groups. The name of a cell or a group has one character for each attribute's level."""
    attributes = np.array([list(cell) for cell, size in cell_sizes.items() for _ in range(size)])
    table = audit(np.arange(len(attributes)) % 2, sensitive_features=attributes).table
    names = (table.groups.get_name(group) for group in np.flatnonzero(select_visible_groups(table, MIN_COUNT)))
    return {"".join(condition[-1] for condition in name.split(", ")) for name in names}


def select_group_rows(attributes, group_name):
    conditions = (condition.split("=") for condition in group_name.split(", "))
    return np.logical_and.reduce([attributes[column].astype(str) == level for column, level in conditions])


def test_secondary_suppression_hides_smallest_other_level():
    assert find_visible_names({"a": 50, "b": 9, "c": 30, "d": 3}) == {"a", "c"}


def test_small_levels_protect_each_other_only_if_their_sum_reaches_threshold():
    assert find_visible_names({"a": 50, "b": 9, "c": 3, "d": 3}) == {"a", "b"}
    assert find_visible_names({"a": 50, "b": 9, "c": 2, "d": 2}) == {"a"}


def test_secondary_suppression_preserves_marginals():
    cell_sizes = {"Fa": 90, "Ma": 80, "Fb": 20, "Mb": 25, "Fc": 2, "Mc": 9}
    assert find_visible_names(cell_sizes) == {"F", "M", "a", "b", "c", "Fa", "Ma"}


@pytest.mark.parametrize("seed", range(25))
def test_no_small_group_is_in_span_of_visible_groups(seed):
    rng, marginals = np.random.default_rng(seed), seed % 3
    n_rows = int(rng.choice([40, 150, 400]))
    _, attributes = make_dataset(n_rows, levels=rng.integers(2, 6, rng.integers(1, 4)), seed=seed)
    table = audit(np.arange(n_rows) % 3, sensitive_features=attributes, marginals=marginals).table
    is_visible = select_visible_groups(table, MIN_COUNT)

    visible_names = map(table.groups.get_name, np.flatnonzero(is_visible))
    visible_masks = np.array([np.ones(n_rows), *(select_group_rows(attributes, name) for name in visible_names)])
    assert visible_masks.sum(axis=1).min() >= MIN_COUNT
    small_masks = [mask for mask in reference.compute_memberships(attributes, marginals) if mask.sum() < MIN_COUNT]
    rank = np.linalg.matrix_rank(visible_masks)
    assert all(np.linalg.matrix_rank(np.vstack([visible_masks, mask])) > rank for mask in small_masks)
    assert small_masks or is_visible.all()
    for superset, subset in itertools.permutations(visible_masks, 2):
        assert not ((superset >= subset).all() and 0 < (superset - subset).sum() < MIN_COUNT)


@pytest.mark.parametrize(
    ("sizes", "expected_pool"),
    [([9, 5, 20], []), ([9, 2, 20], [0, 1]), ([9, 2, 3], [1, 2]), ([2, 1, 30, 8], [0, 1, 3]), ([1, 1], [0, 1])],
)
def test_small_clusters_are_pooled_up_to_threshold(sizes, expected_pool):
    labels = np.repeat(range(len(sizes)), sizes)
    table = audit(labels, sensitive_features=np.arange(len(labels)) % 2).table
    assert partition_clusters(table, MIN_COUNT).pooled == expected_pool


def test_large_weights_do_not_prevent_suppression():
    labels, levels = np.repeat([0, 1, 2], [2, 20, 40]), np.repeat(["few", "some", "many"], [2, 20, 40])
    table = audit(labels, sensitive_features=levels, sample_weight=np.r_[500, 500, np.ones(60)]).table
    assert select_visible_groups(table, MIN_COUNT).tolist() == [False, False, True]
    assert partition_clusters(table, MIN_COUNT) == ([2], [0, 1])
