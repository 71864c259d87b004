"""Conversion of table columns to features, sensitive attributes and sample weights."""
