"""Compare one start of FairKMeans and of KMeans on generated inputs that were not used to tune the solver."""

import tracemalloc
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from benchmarks.timing import add_rows_option, create_parser, describe_machine, print_table, time_call
from covafc import FairKMeans, PredictWarning

N_BLOBS = 30
N_WORDS_PER_ROW = 40
QUANTIZATION_STEP = 2.5
HEADER = ["input", "seconds", "times `KMeans`", "cost above certificate", "extra MB", "1.5 X + 24 B per row, MB"]


@dataclass(frozen=True)
class Case:
    """Overlapping blobs of unequal size and variance, with categorical attributes that shift the rows."""

    n_rows: int = 200_000
    n_features: int = 10
    n_clusters: int = 10
    level_counts: tuple[int, ...] = (2, 4)  # Number of levels of each sensitive attribute.
    shift: float = 0.6  # Standard deviation of the offset that each level adds to each feature.
    dtype: type = np.float64
    is_sparse: bool = False
    is_quantized: bool = False  # Round the features to a coarse grid, so that most rows are duplicates.
    targets: dict[str, float] = field(default_factory=dict)

    def generate_inputs(self) -> tuple[np.ndarray | sparse.csr_array, dict[str, np.ndarray]]:
        """Return the features and the sensitive attributes."""
        rng = np.random.default_rng(1)
        blobs = rng.choice(N_BLOBS, self.n_rows, p=rng.dirichlet(np.ones(N_BLOBS)))
        codes = [rng.choice(count, self.n_rows, p=rng.dirichlet(np.full(count, 2.0))) for count in self.level_counts]
        generate_features = self._generate_word_counts if self.is_sparse else self._generate_dense_features
        return generate_features(blobs, codes, rng), {f"a{index}": column for index, column in enumerate(codes)}

    def _generate_dense_features(self, blobs, codes, rng) -> np.ndarray:
        X = rng.standard_normal((self.n_rows, self.n_features), np.float32)
        X *= rng.uniform(0.6, 1.4, N_BLOBS)[blobs, None]
        X += rng.standard_normal((N_BLOBS, self.n_features), np.float32)[blobs]
        for count, column in zip(self.level_counts, codes, strict=True):
            X += self.shift * rng.standard_normal((count, self.n_features), np.float32)[column]
        if self.is_quantized:
            X = np.round(X / QUANTIZATION_STEP)
        return X.astype(self.dtype)

    def _generate_word_counts(self, blobs, codes, rng) -> sparse.csr_array:
        """Sample a bag of Zipf-distributed words: 70% from the topic of the blob, 30% from that of the first level."""
        is_blob_topic = rng.random((self.n_rows, N_WORDS_PER_ROW)) < 0.7
        topics = np.where(is_blob_topic, blobs[:, None], N_BLOBS + codes[0][:, None])
        words = (topics * 499 + rng.zipf(1.3, topics.shape)) % self.n_features
        indices = np.arange(self.n_rows, dtype=np.int32).repeat(N_WORDS_PER_ROW), words.ravel().astype(np.int32)
        return sparse.csr_array((np.full(words.size, 0.1), indices), (self.n_rows, self.n_features))


CASES = {
    "200 rows": Case(n_rows=200, n_clusters=4),
    "2,000 rows": Case(n_rows=2000),
    "20,000 rows": Case(n_rows=20_000),
    "200,000 rows": Case(),
    "1 million rows": Case(n_rows=1_000_000),
    "10 million rows": Case(n_rows=10_000_000),
    "float32": Case(n_rows=1_000_000, dtype=np.float32),
    "2 columns": Case(n_features=2),
    "100 columns": Case(n_features=100),
    "1,536 columns, float32": Case(n_rows=50_000, n_features=1536, dtype=np.float32),
    "sparse, 20,000 columns": Case(n_rows=100_000, n_features=20_000, is_sparse=True),
    "K = 2": Case(n_clusters=2),
    "K = 64": Case(n_rows=1_000_000, n_clusters=64),
    "K = 256": Case(n_clusters=256),
    "2 cells": Case(level_counts=(2,)),
    "500 cells": Case(level_counts=(2, 5, 5, 10)),
    "10,000 cells": Case(n_rows=1_000_000, level_counts=(10, 10, 10, 10), shift=0.3),
    "10,000 cells, K = 100": Case(n_clusters=100, level_counts=(10, 10, 10, 10), shift=0.3),
    "mostly duplicate rows": Case(n_rows=1_000_000, n_features=4, is_quantized=True),
    "attributes separate the rows": Case(shift=4),
    "slack target": Case(targets={"max_disparity": 1}),
    "disparity 0.005": Case(targets={"max_disparity": 0.005}),
    "disparity 0": Case(targets={"max_disparity": 0}),
    "equal sizes and balance 1": Case(targets={"min_balance": 1, "min_cluster_size": 0.1}),
}


def measure_case(name: str, max_rows: int | None = None) -> list[str]:
    """Return the table row of a case. Memory is measured in a second fit, because tracing slows down allocation."""
    case = CASES[name]
    case = replace(case, n_rows=min(case.n_rows, max_rows or case.n_rows))
    X, sensitive = case.generate_inputs()
    model = FairKMeans(case.n_clusters, n_init=1, random_state=0, **case.targets)
    fair_seconds = time_call(model.fit, X, sensitive_features=sensitive).seconds
    kmeans_seconds = time_call(KMeans(case.n_clusters, n_init=1, random_state=0).fit, X).seconds
    tracemalloc.start()
    model.fit(X, sensitive_features=sensitive)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert model.audit_.meets_targets
    input_bytes = X.data.nbytes + X.indices.nbytes if case.is_sparse else X.nbytes
    return [
        name,
        f"{fair_seconds:.3f}",
        f"{fair_seconds / kmeans_seconds:.2f}",
        f"{model.inertia_ / model.certificate_ - 1:.2%}",
        f"{peak_bytes / 1e6:,.0f}",
        f"{(1.5 * input_bytes + 24 * case.n_rows) / 1e6:,.0f}",
    ]


def main() -> None:
    parser = create_parser("grid", __doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="NAME", help="inputs to run (default: all)")
    add_rows_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", PredictWarning)
    measure_case("2,000 rows")  # The warm-up loads the compiled kernels.
    print(describe_machine())
    print_table(HEADER, (measure_case(name, args.rows) for name in args.cases or CASES))


if __name__ == "__main__":
    main()
