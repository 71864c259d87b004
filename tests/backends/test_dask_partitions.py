"""The guarantee holds for the whole data under any partitioning."""

import numpy as np
import pandas as pd
import pytest

from covafc import FairKMeans, audit
from tests import reference
from tests.generators import make_dataset

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

pytestmark = pytest.mark.filterwarnings("ignore::covafc.PredictWarning")


def make_model(**parameters):
    return FairKMeans(4, n_init=1, random_state=0, **parameters)


def partition_array(values, lengths):
    values = np.asarray(values)
    return da.from_array(values, (lengths, *values.shape[1:]))


def partition_frame(frame, lengths):
    partitions = [frame.iloc[stop - length : stop] for stop, length in zip(np.cumsum(lengths), lengths, strict=True)]
    return dd.from_map(lambda partition: partition, partitions, meta=frame.iloc[:0])


def assert_valid_fit(model, X, attributes, weights=None):
    """Check the target and the inertia against the reference implementation."""
    assert isinstance(model.labels_, da.Array)
    labels = model.labels_.compute()
    assert reference.compute_budget_use(labels, attributes, 4, max_disparity=0.05, weights=weights) <= 1 + 1e-9
    costs = reference.compute_squared_distances(X, model.cluster_centers_)[np.arange(len(X)), labels]
    assert model.inertia_ == pytest.approx(costs.sum() if weights is None else costs @ weights)


def test_fit_with_one_cell_per_partition():
    X, attributes = make_dataset(6000)
    attributes = attributes.sort_values(["a0", "a1"])
    X, lengths = X[attributes.index], tuple(attributes.groupby(["a0", "a1"]).size())
    dask_attributes = partition_frame("level " + attributes.astype(str), lengths)
    model = make_model().fit(partition_array(X, lengths), sensitive_features=dask_attributes)
    assert_valid_fit(model, X, attributes)
    assert model.inertia_ <= 1.01 * make_model().fit(X, sensitive_features=attributes).inertia_


@pytest.mark.parametrize("partition", [partition_array, partition_frame])
def test_fit_and_transform_with_empty_partitions(partition):
    X, attributes = make_dataset(2000)
    lengths = (0, 700, 0, 0, 1, 1299, 0)
    dask_X = partition(pd.DataFrame(X), lengths)
    model = make_model().fit(dask_X, sensitive_features=partition(attributes, lengths))
    assert_valid_fit(model, X, attributes)
    assert model.labels_.chunks == (lengths,)
    expected = reference.compute_squared_distances(X, model.cluster_centers_)
    assert np.allclose(model.transform(dask_X).compute() ** 2, expected)


def test_fit_with_mostly_duplicate_rows():
    X, attributes = make_dataset(150_000, 2, shift=2)
    X = (X - X.mean(axis=0) > 0).astype(float)
    X[::50] += np.random.default_rng(0).normal(size=(3000, 2))
    model = make_model().fit(partition_array(X, 11_000), sensitive_features=partition_array(attributes, 11_000))
    assert_valid_fit(model, X, attributes)


def test_fit_with_unknown_chunk_sizes():
    X, attributes = make_dataset(3000)
    mask = X[:, 0] > -1
    dask_X, dask_attributes = (partition_array(values, 400)[partition_array(mask, 400)] for values in (X, attributes))
    assert np.isnan(dask_X.shape[0])
    assert_valid_fit(make_model().fit(dask_X, sensitive_features=dask_attributes), X[mask], attributes[mask])


def test_labels_are_independent_of_attribute_and_weight_partitioning():
    X, attributes = make_dataset(3000)
    weights, dask_X = np.random.default_rng(0).lognormal(size=3000), da.from_array(X, (700, 2))
    aligned_model = make_model().fit(
        dask_X, sensitive_features=partition_array(attributes, 700), sample_weight=partition_array(weights, 700)
    )
    assert_valid_fit(aligned_model, X, attributes, weights)
    dask_columns = {name: partition_array(column, 1000) for name, column in attributes.items()}
    for sensitive_features, sample_weight in [
        (partition_frame(attributes, (0, 1, 2500, 0, 499)), partition_array(weights, 90)),
        (attributes, weights),
        (dask_columns, partition_frame(pd.Series(weights), (1500, 1500))),
    ]:
        model = make_model().fit(dask_X, sensitive_features=sensitive_features, sample_weight=sample_weight)
        np.testing.assert_array_equal(model.labels_.compute(), aligned_model.labels_.compute())


def test_fit_with_scalar_sample_weight():
    X, attributes = make_dataset()
    model = make_model().fit(partition_array(X, 400), sensitive_features=attributes, sample_weight=2.5)
    assert_valid_fit(model, X, attributes, np.full(len(X), 2.5))


def test_fit_meets_size_and_balance_targets():
    X, attributes = make_dataset(5000, levels=(3,))
    model = make_model(max_disparity=None, min_balance=0.9, min_cluster_size=1200, max_cluster_size=0.26)
    labels = model.fit(partition_array(X, 600), sensitive_features=partition_array(attributes, 600)).labels_.compute()
    assert reference.compute_balance_violation(labels, attributes, 0.9) == 0
    assert 1200 <= np.bincount(labels).min() <= np.bincount(labels).max() <= 1300


def test_fit_with_column_projections_of_parquet_files(tmp_path):
    """Dask fuses small files into partitions, differently for each column projection."""
    X, attributes = make_dataset(2400, 6)
    dd.from_pandas(pd.DataFrame(X).add_prefix("x").join(attributes), npartitions=12).to_parquet(tmp_path)
    frame, feature_names = dd.read_parquet(tmp_path), ["x0", "x1", "x2"]
    model = make_model().fit(frame[feature_names], sensitive_features=frame[list(attributes)])
    assert_valid_fit(model, X[:, :3], attributes)
    assert model.transform(frame[feature_names]).compute().shape == (2400, 4)


def test_predict_rebalance_and_audit_accept_dask_collections():
    X, attributes = make_dataset(4000)
    weights = np.random.default_rng(0).integers(0, 4, 4000)
    model = make_model().fit(X[:1000], sensitive_features=attributes[:1000])
    dask_X, dask_weights = partition_array(X, 900), partition_array(weights, 333)
    dask_attributes = partition_frame(attributes, (100, 0, 3900))
    predicted = model.predict(dask_X, sensitive_features=dask_attributes)
    np.testing.assert_array_equal(predicted.compute(), model.predict(X, sensitive_features=attributes))

    dask_labels = model.rebalance(dask_X, sensitive_features=dask_attributes, sample_weight=dask_weights)
    labels = dask_labels.compute()
    assert reference.compute_budget_use(labels, attributes, 4, max_disparity=0.05, weights=weights) <= 1 + 1e-9
    expected = audit(labels, sensitive_features=attributes, sample_weight=weights).table.counts
    for label_input, attribute_input in [(dask_labels, dask_attributes), (labels, attributes)]:
        result = audit(label_input, sensitive_features=attribute_input, sample_weight=dask_weights)
        np.testing.assert_array_equal(result.table.counts, expected)


def test_fit_makes_at_most_eight_passes():
    X, attributes = make_dataset(400_000)
    read_lengths = []

    def record_read(block):
        read_lengths.append(len(block))
        return block

    dask_X = partition_array(X, 10_000).map_blocks(record_read, meta=X[:0])
    model = make_model().fit(dask_X, sensitive_features=attributes)
    assert_valid_fit(model, X, attributes)  # Computing `labels_` counts toward the limit.
    assert len(X) < sum(read_lengths) <= 8 * len(X)


def test_invalid_input_raises_value_error():
    X, attributes = make_dataset()
    lengths = (500, 1000)
    dask_X, reversed_attributes = partition_frame(pd.DataFrame(X), lengths), partition_frame(attributes[::-1], lengths)
    with pytest.raises(ValueError, match="sensitive_features has 1,499 rows, but the data has 1,500"):
        make_model().fit(dask_X, sensitive_features=partition_array(attributes[1:], 400))
    with pytest.raises(ValueError, match="indexes of the data and sensitive_features differ"):
        make_model().fit(dask_X, sensitive_features=reversed_attributes)
    with pytest.raises(ValueError, match="indexes of the data and sample_weight differ"):
        make_model().fit(dask_X, sensitive_features=attributes, sample_weight=reversed_attributes["a0"])
    with pytest.raises(ValueError, match="X has no rows"):
        make_model().fit(partition_array(X[:0], (0, 0)), sensitive_features=attributes[:0])
    X[1234, 1] = np.nan
    with pytest.raises(ValueError, match="first in row 1,234"):
        make_model().fit(partition_array(X, 400), sensitive_features=attributes)


def test_nondeterministic_partitions_raise_value_error():
    X, attributes = make_dataset()
    rng = np.random.default_rng(0)
    shuffled = dd.from_map(lambda _: pd.DataFrame(X).iloc[rng.permutation(len(X))], [0], meta=pd.DataFrame(X[:0]))
    with pytest.raises(ValueError, match="same rows each time"):
        make_model().fit(shuffled, sensitive_features=attributes.to_numpy())
