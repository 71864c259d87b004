"""The experiments of the COVA-FC paper. `python -m benchmarks.paper` runs them and regenerates docs/paper.md.

Each experiment is a module with a list `RUNS`, and a function `build_section(results)` that returns its `Section`.
"""
