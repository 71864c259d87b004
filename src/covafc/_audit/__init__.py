"""Fairness audits of labels from any method: counting, significance tests, formatting and plotting."""
