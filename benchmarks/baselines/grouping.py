"""Encode sensitive attributes as cells (combinations of levels) and groups (sets of cells)."""

from itertools import combinations

import numpy as np
import pandas as pd


def encode_cells(sensitive):
    """Return the cell index of each row. A missing value is a level."""
    return sensitive.groupby(list(sensitive), dropna=False, observed=True).ngroup().to_numpy()


def build_membership_matrices(sensitive, cells, marginals):
    """Return a binary (n_groups, n_cells) matrix for the cells, and for each subset of up to `marginals` attributes."""
    cell_levels = sensitive.iloc[np.unique(cells, return_index=True)[1]]
    orders = range(1, min(marginals + 1, sensitive.shape[1]))  # The subset of all attributes would repeat the cells.
    subsets = [list(sensitive), *(list(subset) for order in orders for subset in combinations(sensitive, order))]
    group_indices = [encode_cells(cell_levels[subset]) for subset in subsets]
    return [np.eye(indices.max() + 1)[:, indices] for indices in group_indices]


def build_contingency_table(cells, labels, n_clusters, weights=None):
    """Return the weighted row counts, of shape (n_cells, n_clusters)."""
    counts = np.bincount(cells * n_clusters + labels, weights, minlength=(cells.max() + 1) * n_clusters)
    return counts.reshape(-1, n_clusters)


def deduplicate_rows(X, cells):
    """Find the distinct rows of each cell, sorted by cell.

    Returns the index of each distinct row's first occurrence, its multiplicity, and the inverse mapping from the rows
    of `X` to the distinct rows.
    """
    frame = pd.DataFrame(X).assign(cell=cells)
    inverse = frame.groupby(list(frame), sort=False).ngroup().to_numpy()
    _, first_indices, multiplicities = np.unique(inverse, return_index=True, return_counts=True)
    order = np.argsort(cells[first_indices], kind="stable")
    return first_indices[order], multiplicities[order], np.argsort(order)[inverse]
