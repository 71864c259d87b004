"""Seeded test problems."""

import numpy as np
import pandas as pd


def make_dataset(n_rows=1500, n_features=3, levels=(2, 3), seed=0, shift=1.0):
    """Return Gaussian blobs that the attributes shift, so that unconstrained K-means is unfair, and the attributes."""
    rng = np.random.default_rng(seed)
    X = 2 * rng.normal(size=(5, n_features))[rng.integers(0, 5, n_rows)] + rng.normal(size=(n_rows, n_features))
    attributes = {}
    for index, n_levels in enumerate(levels):
        codes = rng.choice(n_levels, n_rows, p=rng.dirichlet(np.full(n_levels, 3.0)))
        X += shift * rng.normal(size=(n_levels, n_features))[codes]
        attributes[f"a{index}"] = codes
    return X, pd.DataFrame(attributes)


def make_hard_problem(seed):
    """Return a random mix of few rows, duplicates, singleton cells, many clusters, outliers and skewed weights."""
    rng = np.random.default_rng(seed)
    n_rows = int(rng.choice([5, 12, 40, 150, 600, 2500]))
    levels = rng.choice([2, 2, 3, 5], rng.choice([1, 2, 3, 6]))
    X, attributes = make_dataset(n_rows, int(rng.choice([1, 2, 5, 30])), levels, seed, shift=rng.choice([0, 1, 3, 30]))
    match rng.integers(8):
        case 0:
            X = np.round(X / X.std())
        case 1:
            X += 1e9
        case 2:
            X[0, 0] = 1e7
        case 3:
            X = (X * 10.0 ** rng.integers(-15, 15)).astype(np.float32)
        case 4:
            X = (X > 0).astype(float)[:, :2]
    weights = rng.lognormal(size=n_rows) * 10.0 ** rng.integers(-6, 6) if rng.random() < 0.25 else None
    options = {
        "n_clusters": min(int(rng.choice([1, 2, 2, 3, 3, 5, 10, 30, 100])), n_rows),
        "max_disparity": float(rng.choice([0, 0.01, 0.05, 0.2])),
        "marginals": int(rng.integers(3)),
    }
    return X, attributes, weights, options
