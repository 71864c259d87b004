"""The distribution of each group's disparity under a random permutation of the labels, from the counts alone.

Under permutation, a group's counts are multivariate hypergeometric, and their mean L1 imbalance has a closed form. A
weighted group is approximated by a multinomial sample of its effective size, scaled to the variance of its weights.
The critical values come from a Monte Carlo max-statistic test, which controls the familywise error rate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats
from sklearn.utils import gen_batches

from covafc._fairness.contingency import ContingencyTable
from covafc._utils.typing import BoolArray, FloatArray, IntArray

FAMILYWISE_ERROR_RATE = 0.05  # The maximum probability that an audit of random labels flags any group.
QUANTILE_ERROR_RATE = 0.01  # The maximum probability that the simulation underestimates the critical value.
MIN_TESTED_EFFECTIVE_ROWS = 5  # Of a group and of its complement.
SIMULATION_BUDGET_DRAWS = 400_000  # Large tables get fewer simulations, which makes the test more conservative.
MIN_SIMULATIONS = 100
MAX_SIMULATIONS = 2000
MAX_HYPERGEOMETRIC_ROWS = 10**9  # The population limit of `numpy.random.Generator.hypergeometric`.


@dataclass(frozen=True, eq=False)
class NullDistribution:
    """The disparity of each group under random labels with the same cluster sizes.

    Attributes
    ----------
    means : ndarray of shape (n_groups,)
        The expected disparity.
    critical_values : ndarray of shape (n_groups,)
        The disparity above which a group is flagged. It is infinite for a group that is too small to test.
    """

    means: FloatArray
    critical_values: FloatArray

    @property
    def is_tested(self) -> BoolArray:
        """Whether each group is large enough to test."""
        return np.isfinite(self.critical_values)

    @classmethod
    def from_table(cls, table: ContingencyTable) -> Self:
        """Compute the distribution. The result does not depend on the order of the groups or clusters."""
        statistics, sizes, total_weight = table.cell_statistics, table.group_sizes, table.total_weight
        fractions = sizes / total_weight
        squared_sums = table.groups.membership @ statistics.squared_weight_sums
        complement_squared_sums = np.maximum(statistics.squared_weight_sums.sum() - squared_sums, 0)
        # A group and its complement have opposite imbalances, so the smaller of the two determines the distribution.
        effective_sizes = np.minimum(
            compute_effective_sizes(sizes, squared_sums),
            compute_effective_sizes(total_weight - sizes, complement_squared_sums),
        )
        sample_sizes = np.where(fractions < 1 - 1e-12, effective_sizes + 1e-6, 0).astype(np.int64)
        weighted_scales = np.sqrt((1 - fractions) ** 2 * squared_sums + fractions**2 * complement_squared_sums)
        disparity_scales = np.divide(weighted_scales, 2 * sizes, out=np.zeros(len(sizes)), where=sizes > 0)

        with_replacement = statistics.is_weighted or total_weight >= MAX_HYPERGEOMETRIC_ROWS
        model = _SamplingModel(np.sort(table.cluster_sizes), with_replacement)
        distinct_sizes, inverse = np.unique(sample_sizes, return_inverse=True)
        scaled_means = (model.compute_mean_imbalance(distinct_sizes) / model.compute_scales(distinct_sizes))[inverse]

        tested = np.flatnonzero(sample_sizes >= MIN_TESTED_EFFECTIVE_ROWS)
        tested = tested[np.argsort(sample_sizes[tested], kind="stable")]
        critical_values = np.full(len(sizes), np.inf)
        if len(tested):
            quantile = _simulate_max_statistic_quantile(model, sample_sizes[tested], scaled_means[tested])
            critical_values[tested] = (scaled_means[tested] + quantile) * disparity_scales[tested]
        return cls(scaled_means * disparity_scales, critical_values)


def compute_effective_sizes(weight_sums: FloatArray, squared_weight_sums: FloatArray) -> FloatArray:
    """Return Kish's effective sample sizes: the numbers of equally weighted rows that give the same variance."""
    return np.divide(weight_sums**2, squared_weight_sums, out=np.zeros(len(weight_sums)), where=squared_weight_sums > 0)


@dataclass(frozen=True, eq=False)
class _SamplingModel:
    """Random samples of rows from the clusters: multinomial with replacement, and otherwise hypergeometric."""

    cluster_sizes: FloatArray  # In ascending order.
    with_replacement: bool

    def compute_scales(self, sample_sizes: IntArray) -> FloatArray:
        """Return the factor by which the standard deviation of a count depends on the sample size."""
        finite_population_correction = 1 if self.with_replacement else 1 - sample_sizes / self.cluster_sizes.sum()
        return np.sqrt(np.maximum(sample_sizes * finite_population_correction, 1e-12))

    def compute_mean_imbalance(self, sample_sizes: IntArray) -> FloatArray:
        """Return the expected L1 imbalance, by de Moivre's formula for the mean absolute deviation of a count."""
        cluster_sizes, population, n_draws = self.cluster_sizes, self.cluster_sizes.sum(), sample_sizes[:, None]
        fractions = cluster_sizes / population
        counts = np.floor(n_draws * fractions) + 1  # The smallest count above the mean.
        if self.with_replacement:
            return (2 * counts * (1 - fractions) * stats.binom.pmf(counts, n_draws, fractions)).sum(axis=1)
        probabilities = np.exp(stats.hypergeom.logpmf(counts, population, cluster_sizes, n_draws))
        return (2 * counts * (population - cluster_sizes - n_draws + counts) / population * probabilities).sum(axis=1)

    def sample_imbalance(self, sample_sizes: IntArray, rng: np.random.Generator) -> FloatArray:
        """Return the L1 imbalance of one sample of each size, drawing each count conditionally on the previous ones."""
        suffix_sums = np.cumsum(self.cluster_sizes[::-1])[::-1]
        n_remaining, imbalance = sample_sizes.copy(), np.zeros(sample_sizes.shape)
        for cluster_size, suffix_sum in zip(self.cluster_sizes, suffix_sums, strict=True):
            if self.with_replacement:
                counts = rng.binomial(n_remaining, cluster_size / suffix_sum)
            else:
                counts = rng.hypergeometric(int(cluster_size), int(suffix_sum - cluster_size), n_remaining)
            imbalance += np.abs(counts - sample_sizes * (cluster_size / suffix_sums[0]))
            n_remaining -= counts
        return imbalance


def _simulate_max_statistic_quantile(model: _SamplingModel, sample_sizes: IntArray, scaled_means: FloatArray) -> float:
    """Return an upper quantile of the maximum over the groups of the scaled imbalance minus its mean.

    The groups are simulated independently. This is conservative, because overlapping groups are positively correlated.
    """
    draws_per_simulation = len(sample_sizes) * len(model.cluster_sizes)
    n_simulations = int(np.clip(SIMULATION_BUDGET_DRAWS // draws_per_simulation, MIN_SIMULATIONS, MAX_SIMULATIONS))
    rng, maxima = np.random.default_rng(0), []
    for batch in gen_batches(n_simulations, max(SIMULATION_BUDGET_DRAWS // len(sample_sizes), 1)):
        imbalance = model.sample_imbalance(np.tile(sample_sizes, (batch.stop - batch.start, 1)), rng)
        maxima.append((imbalance / model.compute_scales(sample_sizes) - scaled_means).max(axis=1))
    # This order statistic is an upper confidence bound on the quantile, which accounts for the Monte Carlo error.
    rank = int(stats.binom.ppf(QUANTILE_ERROR_RATE, n_simulations, FAMILYWISE_ERROR_RATE))
    return float(np.sort(np.concatenate(maxima))[-rank])
