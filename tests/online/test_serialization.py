"""State files. Until format 1 is released, `python -m tests.online.test_serialization` regenerates its fixture."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from covafc import FairKMeans, OnlineAssigner, Segmenter
from tests.generators import make_dataset

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
MODEL_DIRECTORY = Path(__file__).parents[1] / "segmenter" / "format_1"


def load_fixture_inputs():
    rows = pl.read_csv(MODEL_DIRECTORY / "all_options.csv", infer_schema=False)
    return Segmenter.load(MODEL_DIRECTORY / "all_options.json"), rows[:40], rows[40:]


def write_fixture():
    model, first_rows, later_rows = load_fixture_inputs()
    assigner = OnlineAssigner(model)
    assigner.assign_labels(first_rows)
    assigner.save(FIXTURE_DIRECTORY / "state.json")
    (FIXTURE_DIRECTORY / "labels.json").write_text(f"{assigner.assign_labels(later_rows).tolist()}\n")


def test_fixture_continues_with_recorded_labels_and_round_trips(tmp_path):
    model, _, later_rows = load_fixture_inputs()
    assigner = OnlineAssigner.load(FIXTURE_DIRECTORY / "state.json", model)
    assigner.save(tmp_path / "state.json")
    actual, expected = (json.loads((path / "state.json").read_bytes()) for path in (tmp_path, FIXTURE_DIRECTORY))
    for content in (actual, expected):
        del content["written_by"], content["sha256"]
    assert actual == expected
    assert assigner.assign_labels(later_rows).tolist() == json.loads((FIXTURE_DIRECTORY / "labels.json").read_text())


@pytest.mark.parametrize("method", ["file", "pickle"])
@pytest.mark.parametrize("targets", [{}, {"max_gap": 0.02, "min_cluster_size": 0.15}])
def test_restoring_at_any_point_changes_no_label_and_no_bit(tmp_path, method, targets):
    X, attributes = make_dataset(2000, shift=2)
    model = FairKMeans(5, n_init=1, random_state=0, **targets).fit(X[:800], sensitive_features=attributes[:800])
    attributes.loc[900::97, "a1"] = 7
    weights = np.random.default_rng(0).integers(0, 5, len(X)) / 3
    uninterrupted, assigner, path = OnlineAssigner(model), OnlineAssigner(model), tmp_path / "state.json"
    expected = uninterrupted.assign_labels(X[800:], sensitive_features=attributes[800:], sample_weight=weights[800:])
    labels = []
    for rows in np.split(np.arange(800, 2000), [*range(1, 10), *range(10, 1200, 53)]):
        assigner.save(path)
        assigner = OnlineAssigner.load(path, model) if method == "file" else pickle.loads(pickle.dumps(assigner))
        labels += [
            assigner.assign_labels(X[rows], sensitive_features=attributes.iloc[rows], sample_weight=weights[rows])
        ]
    np.testing.assert_array_equal(np.concatenate(labels), expected)
    assigner.save(path)
    uninterrupted.save(tmp_path / "expected.json")
    assert path.read_text() == (tmp_path / "expected.json").read_text()


@pytest.mark.parametrize(
    "levels",
    [
        [1, "1", None],
        [True, False, 0.5],
        [np.inf, b"a", (1, 2)],
        pd.interval_range(0, 3),
        pd.date_range("2020-01-01", periods=3),
    ],
)
def test_training_levels_of_any_type_round_trip(tmp_path, levels):
    X, attributes = make_dataset(600, levels=(3,), shift=2)
    column = pd.Series([levels[code] for code in attributes["a0"]], dtype=object)
    model = FairKMeans(3, n_init=1, random_state=0).fit(X, sensitive_features=column)
    assigner = OnlineAssigner(model)
    assigner.assign_labels(X[:300], sensitive_features=column[:300])
    assigner.save(tmp_path / "state.json")
    restored = OnlineAssigner.load(tmp_path / "state.json", pickle.loads(pickle.dumps(model)))
    for copy in (assigner, restored):
        copy.assign_labels(X[300:], sensitive_features=column[300:])
    pd.testing.assert_frame_equal(restored.audit_.to_frame(), assigner.audit_.to_frame())


def test_new_level_that_json_cannot_store_raises(tmp_path):
    X, attributes = make_dataset(300, levels=(2,))
    assigner = OnlineAssigner(FairKMeans(3, n_init=1, random_state=0).fit(X, sensitive_features=attributes))
    assigner.assign_labels(X[0], sensitive_features={"a0": pd.Interval(0, 1)})
    with pytest.raises(ValueError, match=r"'a0' has the new level Interval.*use pickle"):
        assigner.save(tmp_path / "state.json")
    assert list(tmp_path.iterdir()) == []


def test_state_is_accepted_only_for_its_model_and_targets(tmp_path):
    people, path = pl.read_csv("examples/people.csv", n_rows=700), tmp_path / "state.json"
    model = Segmenter(3, sensitive=["sex", "race"], n_init=1).fit(people[:500])
    assigner = OnlineAssigner(model)
    assigner.assign_labels(people[500:600])
    assigner.save(path)
    model.save(tmp_path / "model.json")
    loaded = Segmenter.load(tmp_path / "model.json")
    actual = OnlineAssigner.load(path, loaded).assign_labels(people[600:])
    np.testing.assert_array_equal(actual, assigner.assign_labels(people[600:]))
    with pytest.raises(ValueError, match=r"other targets: its max_disparity is 0.05, but the model's is 0.03"):
        OnlineAssigner.load(path, loaded.set_params(max_disparity=0.03))
    with pytest.raises(ValueError, match="another model"):
        OnlineAssigner.load(path, model.refit(people))
    with pytest.raises(ValueError, match="not a covafc stream state"):
        OnlineAssigner.load(tmp_path / "model.json", model)
    path.write_text(path.read_text().replace('"n_misses": 0', '"n_misses": 1'))
    with pytest.raises(ValueError, match="checksum"):
        OnlineAssigner.load(path, model)


if __name__ == "__main__":
    write_fixture()
