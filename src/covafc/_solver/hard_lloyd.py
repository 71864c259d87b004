"""Constrained Lloyd iterations on hard labels, which make the centers the means of their clusters.

The earlier stages return the centers of soft assignments. Those differ from the means of the labels wherever single
rows matter: in small clusters, and near outliers.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covafc._solver.labeling import Labeling
from covafc._solver.state import SolverState
from covafc._utils.typing import FloatArray

MEAN_INERTIA_RTOL = 9e-4  # The largest fraction of the inertia that moving the centers to their means may save.
MAX_HARD_ITERATIONS = 10
MIN_ACCURATE_INERTIA_RATIO = 1e-4  # A smaller difference of two inertias has lost too many digits to be reported.


def move_centers_to_means(
    state: SolverState, labeling: Labeling, relabel: Callable[[SolverState, FloatArray], tuple[SolverState, Labeling]]
) -> Labeling:
    """Return feasible labels with at most the inertia of `labeling`, and centers within a tolerance of their means."""
    for iteration in range(MAX_HARD_ITERATIONS):
        offsets, means = labeling.mean_offsets, labeling.centers + labeling.mean_offsets
        decrease = float(np.einsum("k,kf,kf->", labeling.counts.sum(axis=0), offsets, offsets))
        # The center of a filled cluster may be a single row, however little it adds to the inertia.
        is_converged = decrease <= MEAN_INERTIA_RTOL * labeling.inertia and not labeling.has_filled_cluster
        if is_converged or np.allclose(means, labeling.centers, rtol=1e-15, atol=0):
            break
        state, candidate = relabel(state, means)
        inertia_at_means = max(labeling.inertia - decrease, 0.0)
        is_better = (
            candidate.inertia < inertia_at_means or inertia_at_means < MIN_ACCURATE_INERTIA_RATIO * labeling.inertia
        )
        if candidate.error or not is_better or iteration == MAX_HARD_ITERATIONS - 1:
            return replace(  # The previous labels, with the duals and predictions of the new centers.
                candidate,
                labels=labeling.labels,
                counts=labeling.counts,
                inertia=inertia_at_means,
                lower_bound=min(candidate.lower_bound, inertia_at_means),
                mean_offsets=np.zeros_like(offsets),
                error=None,
            )
        labeling = candidate
    return labeling
