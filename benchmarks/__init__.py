"""Benchmarks and the methods that covafc is compared with. Not part of the installed package."""
