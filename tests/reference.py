"""Slow, direct reference implementations. Nothing here imports covafc."""

import itertools

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def compute_memberships(sensitive_features, marginals):
    """Return a boolean matrix of groups by rows."""
    names = list(sensitive_features)
    subsets = [names] + [list(c) for order in range(1, marginals + 1) for c in itertools.combinations(names, order)]
    codes = [sensitive_features.groupby(subset, dropna=False).ngroup().to_numpy() for subset in subsets]
    return np.array([column == group for column in codes for group in range(column.max() + 1)])


def select_named_groups(sensitive_features, group_names):
    """Return a boolean matrix of groups by rows, for names such as "a0=1, a1=2"."""
    conditions = sensitive_features.apply(lambda column: f"{column.name}=" + column.astype(str))
    return np.array([conditions.isin(terms := name.split(", ")).sum(axis=1) == len(terms) for name in group_names])


def count_groups(labels, sensitive_features, marginals, weights=None):
    """Return each group's count in each cluster, its proportional count, and its maximum row weight."""
    weights = np.ones(len(labels)) if weights is None else weights
    members, labels = compute_memberships(sensitive_features, marginals) * weights, np.asarray(labels)
    counts = members @ np.eye(labels.max() + 1)[labels]
    return counts, np.outer(members.sum(axis=1), np.bincount(labels, weights) / weights.sum()), members.max(axis=1)


def compute_budget_use(
    labels, sensitive_features, n_clusters, max_disparity=None, max_gap=None, marginals=1, weights=None
):
    """Return the maximum over the groups of L1 imbalance over budget."""
    counts, proportional, max_weights = count_groups(labels, sensitive_features, marginals, weights)
    budgets = np.full(len(counts), np.inf)
    if max_disparity is not None:
        budgets = np.maximum(2 * max_disparity * counts.sum(axis=1), n_clusters * max_weights)
    if max_gap is not None:
        budgets = np.minimum(budgets, max_gap * (len(labels) if weights is None else weights.sum()))
    return (np.abs(counts - proportional).sum(axis=1) / np.maximum(budgets, 1e-300)).max()


def compute_balance_violation(labels, sensitive_features, balance, marginals=1):
    """Return the most rows by which a count lies outside its range, with the range rounded outward."""
    counts, proportional, _ = count_groups(labels, sensitive_features, marginals)
    lower, upper = np.floor(balance * proportional + 1e-9), np.ceil(proportional / balance - 1e-9)
    return np.maximum(np.maximum(lower - counts, counts - upper), 0).max()


def compute_default_balance_excess(labels, sensitive_features, max_disparity=0.05, marginals=1, weights=None):
    """Return the most rows by which a count lies outside the range of `min_balance="auto"`. The allowance is 5."""
    counts, proportional, max_weights = count_groups(labels, sensitive_features, marginals, weights)
    ratio = min(0.8, 1 / (1 + 5 * max_disparity))
    return (np.maximum(ratio * proportional - counts, counts - proportional / ratio) / max_weights[:, None]).max()


def compute_inertia_at_means(X, labels, weights=None):
    X, weights = np.asarray(X, float) - X[-1], np.ones(len(X)) if weights is None else weights
    means = np.array(
        [np.average(X[labels == k], axis=0, weights=weights[labels == k]) for k in range(labels.max() + 1)]
    )
    return ((X - means[labels]) ** 2).sum(axis=1) @ weights


def search_exhaustively(distances, is_feasible):
    """Return the minimum inertia over all labels for which `is_feasible` is true, or infinity."""
    all_labels = np.array(list(itertools.product(range(distances.shape[1]), repeat=len(distances))))
    inertias = distances[np.arange(len(distances)), all_labels].sum(axis=1)
    order = np.argsort(inertias)
    return next((inertias[index] for index in order if is_feasible(all_labels[index])), np.inf)


def compute_squared_distances(X, centers):
    return ((np.asarray(X, float)[:, None] - centers) ** 2).sum(axis=2)


def compute_cost(X, labels):
    """Return the mean squared distance from a row to the mean of its cluster."""
    return sum(X[labels == k].var(axis=0).sum() * np.sum(labels == k) for k in np.unique(labels)) / len(X)


def solve_assignment_lp(X, sensitive_features, centers, max_disparity=None, max_gap=None, marginals=1):
    """Return the minimum inertia of any feasible soft assignment to `centers`, computed by HiGHS."""
    n_rows, K = len(X), len(centers)
    cells = compute_memberships(sensitive_features, 0)
    groups = (compute_memberships(sensitive_features, marginals).astype(float) @ cells.T > 0).astype(float)
    sizes = groups @ cells.sum(axis=1)
    budgets = np.maximum(2 * max_disparity * sizes, K) if max_gap is None else np.full(len(sizes), max_gap * n_rows)
    clusters, counts, slacks = sparse.eye(K), sparse.eye(len(cells) * K), sparse.eye(len(groups) * K)
    imbalance = sparse.kron(groups - sizes[:, None] / n_rows, clusters)
    matrix = sparse.block_array(  # The variables are the assignments, the counts, and bounds on the absolute imbalance.
        [
            [sparse.kron(sparse.eye(n_rows), np.ones((1, K))), None, None],
            [sparse.kron(sparse.csr_array(cells.astype(float)), clusters), -counts, None],
            [None, imbalance, -slacks],
            [None, -imbalance, -slacks],
            [None, None, sparse.kron(sparse.eye(len(groups)), np.ones((1, K)))],
        ],
        format="csr",
    )
    n_equalities = n_rows + len(cells) * K
    result = linprog(
        np.r_[compute_squared_distances(X, centers).ravel(), np.zeros((len(cells) + len(groups)) * K)],
        A_eq=matrix[:n_equalities],
        b_eq=np.r_[np.ones(n_rows), np.zeros(len(cells) * K)],
        A_ub=matrix[n_equalities:],
        b_ub=np.r_[np.zeros(2 * len(groups) * K), budgets],
    )
    assert result.success
    return result.fun


def project_by_bisection(points):
    """Project onto the simplex by a method that neither backend uses."""
    lower, upper = points.max(axis=1) - 1, points.max(axis=1)
    for _ in range(50):
        threshold = (lower + upper) / 2
        over = np.maximum(points - threshold[:, None], 0).sum(axis=1) > 1
        lower, upper = np.where(over, threshold, lower), np.where(over, upper, threshold)
    return np.maximum(points - lower[:, None], 0)
