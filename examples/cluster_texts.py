"""Cluster sentence embeddings so that each group of authors is distributed over the clusters like the population.

pip install sentence-transformers
python examples/cluster_texts.py comments.csv --text comment --sensitive sex age_band --clusters 8
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
lazy from sentence_transformers import SentenceTransformer

from covafc import FairKMeans, audit

N_EXAMPLES_PER_CLUSTER = 3
MAX_EXAMPLE_CHARACTERS = 100


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path, help="CSV file with a header")
    parser.add_argument("--text", required=True, help="column that contains the texts")
    parser.add_argument("--sensitive", required=True, nargs="+", help="columns that define the groups")
    parser.add_argument("--clusters", type=int, default=8, help="number of clusters (default: %(default)s)")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="embedding model")
    parser.add_argument("--out", type=Path, help="new CSV file for the table with an added cluster column")
    return parser


def print_examples(texts: pd.Series, labels: np.ndarray, center_distances: np.ndarray) -> None:
    """Print the size of each cluster, and the distinct texts nearest to its center."""
    for cluster, distances in enumerate(center_distances.T):
        member_indices = np.flatnonzero(labels == cluster)
        nearest_texts = texts.iloc[member_indices[distances[member_indices].argsort()]].drop_duplicates()
        print(f"\nCluster {cluster}, {len(member_indices):,} texts, such as:")
        for text in nearest_texts.head(N_EXAMPLES_PER_CLUSTER):
            print(f"  {text[:MAX_EXAMPLE_CHARACTERS]}")


def main() -> None:
    parser = create_parser()
    args = parser.parse_args()
    if args.out and args.out.exists():
        parser.error(f"--out {args.out} already exists. Choose another path.")
    try:
        table = pd.read_csv(args.table, dtype=str, keep_default_na=False)
    except (OSError, ValueError) as error:
        parser.error(f"Cannot read {args.table}: {error}")
    if missing_columns := [name for name in (args.text, *args.sensitive) if name not in table]:
        parser.error(f"{args.table} has no column {missing_columns[0]!r}. Its columns are {', '.join(table)}.")
    texts, sensitive_features = table[args.text], table[args.sensitive]

    # For unit vectors, the squared Euclidean distance is 2 - 2 * cosine similarity.
    X = SentenceTransformer(args.model).encode(texts.tolist(), normalize_embeddings=True)
    kmeans = KMeans(args.clusters, n_init=10, random_state=0).fit(X)
    fair_kmeans = FairKMeans(args.clusters, random_state=0).fit(X, sensitive_features=sensitive_features)

    for name, model in (("K-means", kmeans), ("FairKMeans", fair_kmeans)):
        result = audit(model.labels_, sensitive_features=sensitive_features)
        print(f"{name}: cost {model.inertia_ / len(X):.3f}, disparity {result.disparity:.1%} ({result.worst_group})")
    print_examples(texts, fair_kmeans.labels_, fair_kmeans.transform(X))
    if args.out:
        table.insert(len(table.columns), "cluster", fair_kmeans.labels_, allow_duplicates=True)
        table.to_csv(args.out, index=False)


if __name__ == "__main__":
    main()
