"""Attribution of the cost of fairness to the groups whose rows are not assigned to their nearest center."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from covafc._audit.formatting import MAX_PLOTTED_GROUPS, MAX_PRINTED_GROUPS
from covafc._backends.base import RowChunk, get_chunk_weights
from covafc._estimators.base import BaseFairClusterer
from covafc._estimators.problem import prepare_batch
from covafc._fairness.groups import Groups
from covafc._utils.arrays import select_per_row
from covafc._utils.parallel import use_thread_pool
from covafc._utils.typing import FeatureMatrix, FloatArray, IntArray, Labels, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_finite, check_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TIE_RTOL = 1e-9  # A row whose squared distance exceeds the minimum by less than this is not counted as moved.
INERTIA_RTOL = 1e-4  # For recognizing the training data by its inertia.
INERTIA_ATOL = 1e-9


class CostSums(NamedTuple):
    """Weighted sums over sets of rows. Each array has one entry for each set."""

    sizes: FloatArray
    moved_sizes: FloatArray  # Of the rows that are not assigned to their nearest center.
    nearest_costs: FloatArray  # Squared distances to the nearest center.
    assigned_costs: FloatArray  # Squared distances to the assigned center.

    def map_fields(self, function: Callable[[FloatArray], FloatArray]) -> CostSums:
        return CostSums(*map(function, self))

    def compute_metrics(self) -> dict[str, FloatArray]:
        """Return the numeric columns of `Burden.to_frame`."""
        sizes, nearest_costs = self.sizes, self.nearest_costs
        undefined_rises = np.where(self.moved_sizes > 0, np.nan, 0)
        extra_costs = self.assigned_costs - nearest_costs
        return {
            "size": sizes,
            "moved": np.divide(self.moved_sizes, sizes, out=np.zeros(len(sizes)), where=sizes > 0),
            "rise": np.divide(extra_costs, nearest_costs, out=undefined_rises, where=nearest_costs > 0),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Burden:
    """The cost of a model's labels to each group, relative to assigning every row to its nearest center.

    `covafc.who_pays` returns it. It prints as a summary of the groups with the largest cost increase.

    Attributes
    ----------
    groups : Groups
        The groups, in the row order of `to_frame`.
    cell_sums : CostSums
        The weights and squared distances, summed over each cell.
    """

    groups: Groups
    cell_sums: CostSums

    @property
    def cost(self) -> float:
        """The weighted mean squared distance from a row to its assigned center."""
        return float(self.cell_sums.assigned_costs.sum() / self.cell_sums.sizes.sum())

    @property
    def overall(self) -> dict[str, float]:
        """The metrics "size", "moved" and "rise" of all rows, as defined in `to_frame`."""
        totals = self.cell_sums.map_fields(lambda sums: sums.sum(keepdims=True))
        return {name: values.item() for name, values in totals.compute_metrics().items()}

    @property
    def by_group(self) -> dict[str, FloatArray]:
        """The metrics "size", "moved" and "rise", each as an array of shape (n_groups,)."""
        return self.cell_sums.map_fields(lambda sums: self.groups.membership @ sums).compute_metrics()

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the results by group.

        Returns
        -------
        frame : pandas.DataFrame
            One row for each group, in the order of `Audit.to_frame`, with these columns:

            - `group`, `size`: the name and the total weight.
            - `moved`: the fraction of the group that is not assigned to its nearest center.
            - `rise`: the resulting relative increase in the group's mean squared distance. It is NaN if rows are
              moved and every row of the group coincides with a center.
        """
        group_names = [self.groups.get_name(group) for group in range(len(self.groups))]
        return pd.DataFrame({"group": group_names, **self.by_group})

    def plot(self, ax: Axes | None = None, *, max_groups: int = MAX_PLOTTED_GROUPS) -> Axes:
        """Plot `rise` and `moved` of the groups with the largest `rise`.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, a new figure is created.
        max_groups : int, default=16
            The maximum number of groups to plot.

        Returns
        -------
        ax : matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from covafc._audit.plotting import plot_burdens  # Defers the import of Matplotlib.

        frame = self.to_frame().nlargest(max_groups, "rise")
        return plot_burdens(ax, frame["group"].tolist(), moved_fractions=frame["moved"], cost_increases=frame["rise"])

    def __repr__(self) -> str:
        frame = self.to_frame().nlargest(MAX_PRINTED_GROUPS, "rise").round({"size": 1, "moved": 4, "rise": 4})
        moved, rise = self.overall["moved"], self.overall["rise"]
        header = f"{moved:.1%} of rows are not assigned to their nearest center, which adds {rise:.1%} to the cost"
        return f"{header}\n{frame.to_string(index=False)}"


def who_pays(
    model: BaseFairClusterer,
    X: FeatureMatrix,
    *,
    sensitive_features: SensitiveFeatures | None,
    sample_weight: SampleWeight | None = None,
    labels: Labels | None = None,
) -> Burden:
    """Measure, for each group, how many rows are not assigned to their nearest center, and what that costs.

    Parameters
    ----------
    model : FairKMeans or COVAFC
        A fitted model.
    X : {array-like, sparse matrix, tensor, Dask collection} of shape (n_samples, n_features)
        The training rows in their original order, or any rows if `labels` is given.
    sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows
        The attributes, such as sex and race.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row. Without `labels`, it must be the same as in `fit`.
    labels : array-like of shape (n_samples,), default=None
        The result of `predict` or `rebalance` for `X`. By default, `model.labels_`.

    Returns
    -------
    burden : Burden
        The fraction of moved rows and the cost increase, overall and by group.

    Raises
    ------
    ValueError
        If `labels` is omitted, and `X` and `sample_weight` are not the training data or the model has no `labels_`.

    Examples
    --------
    >>> import numpy as np
    >>> from covafc import FairKMeans
    >>> rng = np.random.default_rng(0)
    >>> sex = np.repeat(["F", "M"], [200, 800])
    >>> X = rng.normal(size=(1000, 2)) + 2 * (sex == "F")[:, None]
    >>> model = FairKMeans(3, random_state=0).fit(X, sensitive_features=sex)
    >>> who_pays(model, X, sensitive_features={"sex": sex}).to_frame().set_index("group")["moved"].idxmax()
    'sex=F'
    """
    with use_thread_pool():
        batch = prepare_batch(model, X, sensitive_features, sample_weight)
        if labels is None and not hasattr(model, "labels_"):
            raise ValueError("labels is required, because a loaded model has no labels_. Use predict or rebalance.")
        dataset, centers = batch.dataset, model.cluster_centers_
        row_labels = check_labels(model.labels_ if labels is None else labels, dataset.backend.shape[0], len(centers))
        sum_chunk = partial(_sum_chunk_costs, centers=centers, labels=row_labels, n_cells=len(dataset.cells))
        normalized_sums = dataset.backend.map_reduce(sum_chunk, _add_cost_sums)
    cell_sums = normalized_sums.map_fields(lambda sums: sums * dataset.mean_weight)
    inertia = cell_sums.assigned_costs.sum()
    if labels is None and not np.isclose(inertia, model.inertia_, rtol=INERTIA_RTOL, atol=INERTIA_ATOL):
        raise ValueError(
            f"X and sample_weight do not match the training data: their inertia is {inertia:.6g}, expected "
            f"model.inertia_={model.inertia_:.6g}. For other rows or another order, pass labels from predict or "
            "rebalance."
        )
    return Burden(batch.groups, cell_sums)


def _sum_chunk_costs(chunk: RowChunk, *, centers: FloatArray, labels: IntArray, n_cells: int) -> CostSums:
    """Return the sums of one chunk by cell. `labels` covers all rows."""
    local_indices, weights = np.arange(len(chunk.cells)), get_chunk_weights(chunk)
    distances = chunk.compute_distances(local_indices, centers)
    nearest, assigned = distances.min(axis=1), select_per_row(distances, labels[chunk.start + local_indices])
    check_finite(nearest, chunk.start)
    row_values = CostSums(
        sizes=weights,
        moved_sizes=weights * (assigned > nearest * (1 + TIE_RTOL)),
        nearest_costs=weights * nearest,
        assigned_costs=weights * assigned,
    )
    return row_values.map_fields(lambda values: np.bincount(chunk.cells, values, n_cells).astype(float))


def _add_cost_sums(batches: Iterable[CostSums]) -> CostSums:
    return reduce(lambda total, batch: CostSums(*map(np.add, total, batch)), batches)
