"""The parameters of a solve, and what either optimizer returns."""

from __future__ import annotations

from dataclasses import dataclass

from covafc._utils.progress import ProgressCallback
from covafc._utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False, kw_only=True)
class PublishedSchedule:
    """The parameters of `COVAFC` that apply with `averaging=False`."""

    has_group_signs: bool  # One `beta` for each group, as opposed to one for all.
    weight_step_size: float  # Of the ascent on `v`. Infinity puts all weight on the worst group.
    is_hard: bool
    step_size: float
    n_inner_steps: int


@dataclass(frozen=True, eq=False, kw_only=True)
class PenaltyOptions:
    """The parameters of `COVAFC`."""

    n_clusters: int
    alpha: float
    schedule: PublishedSchedule | None  # None selects dual averaging.
    init: str | FloatArray
    n_init: int
    max_iter: int
    seed: int
    report_progress: ProgressCallback


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """The result of an optimizer. `alpha`, `duals` and `losses` are in the coreset's units."""

    alpha: float  # The penalty weight that was applied.
    centers: FloatArray  # The means of the labels, in the original coordinates.
    duals: FloatArray | None  # (n_groups, n_clusters): `lambda * v * beta`, if they determine the assignments.
    temperature: float  # Of the softmax that gives the assignments, in the original units, or zero.
    assignments: FloatArray  # (n_rows, n_clusters)
    labels: IntArray
    losses: list[float]
