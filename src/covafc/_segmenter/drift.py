"""Comparison of new rows with the training rows."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from covafc._audit.null_distribution import compute_effective_sizes
from covafc._backends.base import RowChunk, get_chunk_weights
from covafc._estimators.fair_kmeans import FairKMeans
from covafc._estimators.problem import prepare_batch
from covafc._preprocessing.data import PreprocessedData
from covafc._solver.prediction import predict_chunk
from covafc._utils.formatting import format_percent
from covafc._utils.parallel import use_thread_pool
from covafc._utils.typing import BoolArray, FloatArray

FAMILYWISE_ERROR_RATE = 0.001  # Nominal. The G-test exceeds it at small counts.
MIN_TESTED_ROWS = 30  # The tests are asymptotic.
MIN_COST_INCREASE = 0.2
MIN_FRACTION_CHANGE = 0.05
MIN_DOUBLED_FRACTION_CHANGE = 0.01  # For a fraction that has doubled or halved.
MAX_DESCRIBED_CHANGES = 3

type DriftKind = Literal["cost", "cluster", "group"]


@dataclass(frozen=True, kw_only=True)
class SampleStatistics:
    """Weighted statistics of rows under the labels of `predict`, in which no enforced size bound can mask a shift."""

    effective_size: float
    cost: float
    cost_variance: float  # Of one row's squared distance to its center.
    cluster_fractions: list[float]
    group_fractions: dict[str, float]  # By the name of the group.

    @classmethod
    def from_rows(cls, estimator: FairKMeans, data: PreprocessedData) -> Self:
        """Compute the statistics in one pass."""

        def sum_chunk(chunk: RowChunk) -> FloatArray:
            (labels, scores), weights = predict_chunk(chunk, model), get_chunk_weights(chunk)
            costs = scores - model.prices[chunk.cells, labels]
            cluster_sizes = np.bincount(labels, weights, len(model.centers))
            return np.r_[(weights * costs).sum(), (weights * costs**2).sum(), cluster_sizes]

        with use_thread_pool():
            batch = prepare_batch(estimator, data.features, data.attributes, data.weights)
            model, cells = estimator._get_assignment_model(batch.dataset.cells), batch.dataset.cell_statistics
            sums = batch.dataset.backend.map_reduce(sum_chunk, _add_arrays)
        cost, mean_squared_cost, *cluster_fractions = (sums / cells.total_weight).tolist()
        groups, fractions = batch.groups, (batch.groups.membership @ cells.sizes / cells.total_weight).tolist()
        weight_sums = np.array([[cells.total_weight], [cells.squared_weight_sums.sum()]])
        return cls(
            effective_size=compute_effective_sizes(*weight_sums).item(),
            cost=max(cost, 0.0),
            cost_variance=max(mean_squared_cost - cost**2, 0.0),
            cluster_fractions=cluster_fractions,
            group_fractions=dict(sorted(zip(map(groups.get_name, range(len(groups))), fractions, strict=True)))
            if groups.cells.attributes
            else {},
        )


@dataclass(frozen=True)
class DriftMeasure:
    """The cost, or the fraction of the rows in one cluster or group, in the training rows and in the new rows."""

    kind: DriftKind
    name: str
    training: float
    new: float
    drifted: bool

    def format_values(self) -> tuple[str, str]:
        if self.kind == "cost":
            return f"{self.training:.4g}", f"{self.new:.4g}"
        return format_percent(self.training), format_percent(self.new)


@dataclass(frozen=True, repr=False)
class Drift:
    """The difference between new rows and the training rows. `Segmenter.measure_drift` returns it.

    A measure has drifted if its change is both significant, at a familywise error rate of 0.1%, and large: the cost
    has risen by 20%, or a fraction has changed by 5 percentage points, or by 1 point and a factor of 2.

    Attributes
    ----------
    measures : tuple
        The rows of `to_frame`.
    is_tested : bool
        Whether both samples have at least 30 rows. With weights, this is the effective sample size.
    needs_refit : bool
        Whether any measure has drifted.

    Examples
    --------
    >>> import polars as pl
    >>> from covafc import Segmenter
    >>> people = pl.read_csv("examples/people.csv")
    >>> model = Segmenter(4, sensitive="sex").fit(people.head(3000))
    >>> model.measure_drift(people.tail(1000)).needs_refit
    False
    >>> model.measure_drift(people.tail(1000).with_columns(pl.col("age") * 2)).needs_refit
    True
    """

    measures: tuple[DriftMeasure, ...]
    is_tested: bool
    needs_refit: bool

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the comparison.

        Returns
        -------
        frame : pandas.DataFrame
            One row for the cost, each cluster and each group that the model stores, with the columns `kind`, `name`,
            `training`, `new` and `drifted`. The clusters are those of `predict`.
        """
        return pd.DataFrame(map(asdict, self.measures))

    def __repr__(self) -> str:
        return describe_drift(self)


def compare_samples(training: SampleStatistics, new: SampleStatistics) -> Drift:
    """Test the cost, each cluster and each training group, with a Bonferroni correction."""
    names: list[tuple[DriftKind, str]] = [("cost", "cost")]
    names += [("cluster", f"cluster {index}") for index in range(len(training.cluster_fractions))]
    names += [("group", name) for name in training.group_fractions]
    before, after = (
        [
            sample.cost,
            *sample.cluster_fractions,
            *(sample.group_fractions.get(n, 0.0) for n in training.group_fractions),
        ]
        for sample in (training, new)
    )
    sizes = np.array([training.effective_size, new.effective_size])
    is_tested, critical_z = bool(sizes.min() >= MIN_TESTED_ROWS), stats.norm.isf(FAMILYWISE_ERROR_RATE / 2 / len(names))
    # The larger variance keeps a few outliers in a small sample from being significant.
    standard_error = np.sqrt(
        training.cost_variance / sizes[0] + max(training.cost_variance, new.cost_variance) / sizes[1]
    )
    has_cost_drifted = new.cost - training.cost > max(critical_z * standard_error, MIN_COST_INCREASE * training.cost)
    flags = np.r_[has_cost_drifted, _test_fractions(np.array([before[1:], after[1:]]), sizes, critical_z)] & is_tested
    rows = zip(names, before, after, flags.tolist(), strict=True)
    return Drift(
        tuple(DriftMeasure(*name, old, current, flag) for name, old, current, flag in rows),
        is_tested,
        bool(flags.any()),
    )


def describe_drift(drift: Drift | None) -> str:
    """State whether a refit is due, and the largest changes. None is the drift of a model without statistics."""
    if drift is None:
        return "Drift was not checked: this model has no training statistics, which format 1 lacks. A refit adds them."
    if not drift.is_tested:
        return f"Drift was not checked: the test needs at least {MIN_TESTED_ROWS} training rows and new rows."
    if not drift.needs_refit:
        return "No drift: no difference from the training rows is both large and beyond sampling noise."
    changes = [
        "{} went from {} to {}".format(measure.name, *measure.format_values())
        for measure in rank_changes(drift.measures)[:MAX_DESCRIBED_CHANGES]
        if measure.drifted
    ]
    details = f": {'; '.join(changes)}" if changes else ""
    return f"A refit is due. These rows differ from the training rows by more than sampling noise{details}."


def rank_changes(measures: Sequence[DriftMeasure]) -> list[DriftMeasure]:
    """Sort the drifted measures first, and then the cost before the fractions, by decreasing change."""
    return sorted(measures, key=lambda item: (not item.drifted, item.kind != "cost", -abs(item.new - item.training)))


def _test_fractions(fractions: FloatArray, sizes: FloatArray, critical_z: float) -> BoolArray:
    """Return which columns of `fractions`, with one row for each sample, differ both widely and by a G-test."""
    fractions = fractions.clip(0, 1)
    pooled = np.average(fractions, axis=0, weights=sizes).clip(1e-12, 1 - 1e-12)
    g_statistics = 2 * sizes @ (special.rel_entr(fractions, pooled) + special.rel_entr(1 - fractions, 1 - pooled))
    smaller, larger = np.sort(fractions, axis=0)
    min_changes = np.where(larger >= 2 * smaller, MIN_DOUBLED_FRACTION_CHANGE, MIN_FRACTION_CHANGE)
    return (g_statistics > critical_z**2) & (larger - smaller >= min_changes)


def _add_arrays(arrays: Iterable[FloatArray]) -> FloatArray:
    return np.sum(list(arrays), axis=0)
