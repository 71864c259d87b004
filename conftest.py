"""Doctests import every module, so modules whose optional dependency is missing are not collected."""

from importlib.util import find_spec

EXTRAS = {
    "dask": ["src/covafc/_backends/dask_*.py", "src/covafc/_out_of_core/*.py"],
    "torch": ["src/covafc/_backends/torch_backend.py", "src/covafc/_penalty_solver/torch_*.py"],
}
collect_ignore_glob = [path for extra, paths in EXTRAS.items() if not find_spec(extra) for path in paths]
