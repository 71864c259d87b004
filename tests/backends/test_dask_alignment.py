"""The rows of Dask inputs and labels are matched correctly, or the call raises."""

import itertools
import logging
import uuid
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from covafc import FairKMeans, audit, metrics
from covafc._backends.checksum import compute_checksum

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

FEATURES = ["x", "y"]
N_ROWS = 1200
SHUFFLE_ERROR = r"lazy result of a Dask shuffle.*persist\(\).*Parquet"
CHANGE_ERROR = r"does not have the same rows each time.*persist\(\).*Parquet"


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    is_male = rng.random(N_ROWS) < 0.5
    x = rng.normal(size=N_ROWS) + 3 * is_male
    columns = {"x": x, "y": rng.normal(size=N_ROWS), "sex": np.where(is_male, "M", "F"), "tier": (x > 1.5).astype(int)}
    return pd.DataFrame({"id": range(N_ROWS), **columns, "weight": rng.integers(1, 4, N_ROWS) + 2.0 * (x > 3)})


@pytest.fixture
def fitted(table):
    return make_model().fit(table[FEATURES], sensitive_features=table["sex"])


def make_model():
    return FairKMeans(3, n_init=1, random_state=0)


def merge_halves(table, method, **options):
    left = dd.from_pandas(table[["id", "x", "y", "tier"]], npartitions=4)
    right = dd.from_pandas(table[["id", "sex", "weight"]].iloc[::-1].reset_index(drop=True), npartitions=3)
    return left.merge(right, on="id", shuffle_method=method, **options)


def make_unstable_frame(table, n_partitions=3, *, is_permuted=lambda partition_index, call_index: True):
    """Return a frame that permutes its partitions anew in each computation, and resets their index as a merge does."""
    call_counters = defaultdict(itertools.count)

    def load_partition(partition_index):
        partition, call_index = table.iloc[partition_index::n_partitions], next(call_counters[partition_index])
        if is_permuted(partition_index, call_index):
            partition = partition.sample(frac=1, random_state=call_index)
        return partition.reset_index(drop=True)

    token = uuid.uuid4().hex  # Dask cannot hash the counters.
    load_partition.__dask_tokenize__ = lambda: token
    return dd.from_map(load_partition, range(n_partitions), meta=table.iloc[:0])


def assert_counts_match(result, rows, label_column, *, is_weighted=False):
    """Compare the counts of an audit with those of pandas. The order of the groups is that of first appearance."""
    weights = rows["weight"] if is_weighted else np.ones(len(rows))
    expected = pd.crosstab(rows["sex"], rows[label_column], weights, aggfunc="sum").fillna(0)
    levels = list(result.table.groups.cells.levels[0])
    np.testing.assert_allclose(result.table.counts, expected.loc[levels])


def assert_labels_match_rows(frame, *, is_assignable=True):
    """Fit `frame`, and use the labels beside it, in an audit and as a column of it."""
    model = make_model().fit(frame[FEATURES], sensitive_features=frame["sex"], sample_weight=frame["weight"])
    rows = frame.compute().assign(cluster=model.labels_.compute())
    assert_counts_match(model.audit_, rows, "cluster", is_weighted=True)
    distances = ((rows[FEATURES] - model.cluster_centers_[rows["cluster"]]) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(np.dot(distances, rows["weight"]))
    assert_counts_match(audit(model.labels_, sensitive_features=frame["sex"]), rows, "cluster")
    if is_assignable:
        labeled = frame.assign(cluster=model.labels_)
        pd.testing.assert_frame_equal(labeled.compute(), rows)
        assert_counts_match(audit(labeled["cluster"], sensitive_features=labeled["sex"]), rows, "cluster")


def assert_shuffle_is_handled(table, frame):
    """A lazy shuffle cannot be labeled, but can be audited. After `persist`, it can be labeled."""
    for X in frame[FEATURES], frame[FEATURES].to_dask_array():
        with pytest.raises(ValueError, match=f"X is the {SHUFFLE_ERROR}"):
            make_model().fit(X, sensitive_features=frame["sex"])
    result = audit(frame["tier"], sensitive_features={"sex": frame["sex"]}, sample_weight=frame["weight"])
    assert_counts_match(result, table, "tier", is_weighted=True)
    assert_labels_match_rows(frame.persist())


@pytest.mark.parametrize(
    "shuffle",
    [
        pytest.param(lambda table: merge_halves(table, "disk"), id="disk merge"),
        pytest.param(lambda table: merge_halves(table, "tasks"), id="tasks merge"),
        pytest.param(lambda table: merge_halves(table, "tasks", broadcast=True), id="broadcast merge"),
        pytest.param(lambda table: dd.from_pandas(table, 3).sort_values("tier"), id="sort_values"),
        pytest.param(lambda table: dd.from_pandas(table, 3).drop_duplicates("id"), id="drop_duplicates"),
        pytest.param(
            lambda table: dd.from_pandas(table, 5).shuffle("id", shuffle_method="tasks", max_branch=2), id="staged"
        ),
    ],
)
def test_shuffles_on_threads(table, shuffle):
    assert_shuffle_is_handled(table, shuffle(table))


def test_shuffles_on_a_cluster(table):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster),
    ):
        for method in "disk", "p2p":
            assert_shuffle_is_handled(table, merge_halves(table, method))
        assert_shuffle_is_handled(table, dd.from_pandas(table, 3).shuffle("id", shuffle_method="p2p"))


@pytest.mark.parametrize("method", ["predict", "rebalance", "score", "transform"])
def test_fitted_model_rejects_a_shuffle(table, fitted, method):
    frame = merge_halves(table, "disk")
    options = {} if method == "transform" else {"sensitive_features": frame["sex"]}
    with pytest.raises(ValueError, match=SHUFFLE_ERROR):
        getattr(fitted, method)(frame[FEATURES], **options)


def test_persisting_only_the_features_is_rejected(table):
    frame = merge_halves(table, "disk")
    X = frame[FEATURES].persist()
    for attributes in frame["sex"], frame[["sex"]], {"sex": frame["sex"]}, frame["tier"].values:
        with pytest.raises(ValueError, match=f"sensitive_features is the {SHUFFLE_ERROR}"):
            make_model().fit(X, sensitive_features=attributes)
    with pytest.raises(ValueError, match=f"sample_weight is the {SHUFFLE_ERROR}"):
        make_model().fit(X, sensitive_features=table["sex"], sample_weight=frame["weight"])


def test_audit_rejects_separate_computations_of_a_shuffle(table):
    frame = merge_halves(table, "disk")
    for labels in (
        frame["tier"].values,
        frame["tier"].persist(),
        frame["tier"].compute(),
        frame.sort_values("x")["tier"],
    ):
        with pytest.raises(ValueError, match=SHUFFLE_ERROR):
            audit(labels, sensitive_features=frame["sex"])
    with pytest.raises(ValueError, match=SHUFFLE_ERROR):
        audit(table["tier"], sensitive_features=table["sex"], sample_weight=frame["weight"])


def test_in_memory_calls_reject_dask_inputs(table):
    frame = merge_halves(table, "disk")
    with pytest.raises(ValueError, match=r"sample_weight is a Dask collection.*compute\(\)"):
        make_model().fit(table[FEATURES], sensitive_features=table["sex"], sample_weight=frame["weight"])
    with pytest.raises(ValueError, match=r"sensitive_features is a Dask collection.*compute\(\)"):
        metrics.soft_gap(np.eye(2)[table["tier"]], sensitive_features=frame["sex"])


def test_merge_that_follows_the_partitions_of_its_right_side_is_rejected(table):
    frame = dd.from_pandas(table[["id", "sex"]], 1).merge(dd.from_pandas(table[["id", *FEATURES]], 3), on="id")
    with pytest.raises(ValueError, match=SHUFFLE_ERROR):
        make_model().fit(frame[FEATURES], sensitive_features=frame["sex"])


@pytest.mark.parametrize("method", ["fit", "predict", "rebalance", "score"])
@pytest.mark.parametrize("lengths", [None, "unknown", "known"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_unstable_features_are_detected(table, fitted, method, lengths):
    X = make_unstable_frame(table)[FEATURES]
    if lengths is not None:
        X = X.to_dask_array(lengths=[N_ROWS // 3] * 3 if lengths == "known" else None)
    with pytest.raises(ValueError, match=f"X {CHANGE_ERROR}"):
        getattr(fitted, method)(X, sensitive_features=table["sex"].to_numpy())


@pytest.mark.parametrize("name", ["sensitive_features", "sample_weight"])
def test_unstable_attributes_and_weights_are_detected(table, name):
    frame = make_unstable_frame(table)
    persisted = frame.persist()
    inputs = {"sensitive_features": persisted["sex"], name: frame["weight" if name == "sample_weight" else "sex"]}
    with pytest.raises(ValueError, match=f"{name} {CHANGE_ERROR}"):
        make_model().fit(persisted[FEATURES], **inputs)


def test_fit_detects_a_change_in_any_single_pass(table):
    call_indices = []
    frame = make_unstable_frame(table, is_permuted=lambda _, call_index: call_indices.append(call_index))
    make_model().fit(frame[FEATURES], sensitive_features=frame["sex"])
    assert max(call_indices) >= 2
    for changed_call in range(max(call_indices) + 1):
        frame = make_unstable_frame(table, is_permuted=lambda *indices, changed=(1, changed_call): indices == changed)
        with pytest.raises(ValueError, match=CHANGE_ERROR):
            make_model().fit(frame[FEATURES], sensitive_features=frame["sex"])


def test_fit_detects_a_change_in_an_array_partition_that_is_not_probed(table, monkeypatch):
    monkeypatch.setattr("covafc._backends.dask_backend.MAX_PROBED_PARTITIONS", 1)
    frame = make_unstable_frame(table, is_permuted=lambda partition_index, _: partition_index == 2)
    with pytest.raises(ValueError, match=f"X {CHANGE_ERROR}"):
        make_model().fit(frame[FEATURES].to_dask_array([N_ROWS // 3] * 3), sensitive_features=table["sex"])


def test_audit_pairs_the_columns_of_an_unstable_frame(table):
    frame = make_unstable_frame(table)
    result = audit(frame["tier"], sensitive_features=frame[["sex"]], sample_weight=frame["weight"])
    assert_counts_match(result, table, "tier", is_weighted=True)
    expected = metrics.gap(table["tier"], sensitive_features=table["sex"])
    assert metrics.gap(frame["tier"], sensitive_features=frame["sex"]) == pytest.approx(expected)
    with pytest.raises(ValueError, match=f"labels {CHANGE_ERROR}"):
        audit(frame["tier"].values, sensitive_features=table["sex"].to_numpy())


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda frame: frame, id="unchanged"),
        pytest.param(lambda frame: frame[frame["y"] > -1].dropna(), id="filter"),
        pytest.param(lambda frame: frame.assign(x=(frame["x"] - frame["x"].mean()) / frame["x"].std()), id="scale"),
        pytest.param(
            lambda frame: frame.merge(pd.DataFrame({"tier": [1, 0], "price": [9, 5]}), on="tier"), id="lookup"
        ),
        pytest.param(lambda frame: frame.map_partitions(lambda rows: rows.sort_values("x")), id="map_partitions"),
    ],
)
def test_labels_match_the_rows_of_parquet_files(table, tmp_path, transform, request):
    dd.from_pandas(table, npartitions=6).to_parquet(tmp_path)
    # Dask raises "Missing dependency" when any array is assigned to a lazy frame that has a reduction or a merge.
    is_assignable = request.node.callspec.id not in ("scale", "lookup")
    assert_labels_match_rows(transform(dd.read_parquet(tmp_path)), is_assignable=is_assignable)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_checksum_depends_on_the_order_but_not_on_the_layout(dtype):
    matrix = np.array(list(itertools.product([0, 1], repeat=3)), dtype)[:6]
    layouts = [np.asfortranarray(matrix), np.repeat(matrix, 2, axis=1)[:, ::2], matrix[::-1].copy()[::-1]]
    assert {compute_checksum(layout) for layout in layouts} == {compute_checksum(matrix)}
    assert len({compute_checksum(matrix[list(order)]) for order in itertools.permutations(range(6))}) == 720
