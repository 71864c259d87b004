"""The fairness model: cells and groups of sensitive attributes, targets, constraints and contingency tables."""
