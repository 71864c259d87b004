"""Inspection of fitted models: the cost of each target, the groups that bear it, and cluster profiles."""
