"""The five methods that the COVA-FC paper compares with, implemented without covafc. See docs/baselines.md.

Each method is a module with `fit(X, sensitive, n_clusters, *, <fairness parameter>, seed=0, centres=None)`, where
`sensitive` is a DataFrame with one column per attribute. It returns one label per row. `centres` holds the initial
centers and defaults to `kmeans.initialize_centers(X, n_clusters, seed)`; pass it to reuse them in a parameter sweep.
"""
