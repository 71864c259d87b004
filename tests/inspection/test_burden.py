import numpy as np
import pandas as pd
import pytest

from covafc import FairKMeans, who_pays
from tests import reference
from tests.generators import make_dataset

pytestmark = pytest.mark.filterwarnings("ignore::covafc.PredictWarning")


@pytest.mark.parametrize("is_weighted", [False, True])
def test_metrics_of_each_named_group_match_reference(is_weighted):
    X, attributes = make_dataset(800)
    weights = np.random.default_rng(0).uniform(1, 5, 800) if is_weighted else None
    arguments = {"sensitive_features": attributes, "sample_weight": weights}
    model = FairKMeans(4, n_init=1, random_state=0).fit(X, **arguments)
    burden = who_pays(model, X, **arguments)

    frame = burden.to_frame()
    distances = reference.compute_squared_distances(X, model.cluster_centers_)
    assigned, nearest = distances[np.arange(800), model.labels_], distances.min(axis=1)
    members = reference.select_named_groups(attributes, frame["group"]) * (weights if is_weighted else 1)
    np.testing.assert_allclose(frame["size"], members.sum(axis=1))
    np.testing.assert_allclose(frame["moved"], members @ (assigned > nearest) / members.sum(axis=1))
    np.testing.assert_allclose(frame["rise"], members @ assigned / (members @ nearest) - 1)
    assert burden.cost == pytest.approx(np.average(assigned, weights=weights))
    assert burden.overall["moved"] == pytest.approx(np.average(assigned > nearest, weights=weights))
    assert frame["group"].equals(model.audit_.to_frame()["group"])
    assert repr(burden).startswith(f"{burden.overall['moved']:.1%} of rows")


def test_concentrated_minority_has_most_moved_rows():
    rng = np.random.default_rng(0)
    group = pd.Series(np.repeat(["majority", "minority"], [1900, 100]), name="g")
    X = rng.normal(size=(2000, 2)) + np.where((group == "minority") | (rng.random(2000) < 0.5), 8, 0)[:, None]
    burden = who_pays(FairKMeans(2, random_state=0).fit(X, sensitive_features=group), X, sensitive_features=group)
    moved = burden.to_frame().set_index("group")["moved"]
    assert moved["g=minority"] > 0.35
    assert moved["g=majority"] < 0.01


def test_non_training_rows_require_labels():
    X, attributes = make_dataset(300)
    model = FairKMeans(3, n_init=1, random_state=0).fit(X, sensitive_features=attributes)
    with pytest.raises(ValueError, match="do not match the training data"):
        who_pays(model, X[::-1], sensitive_features=attributes)
    with pytest.raises(ValueError, match="Expected 100 labels"):
        who_pays(model, X[:100], sensitive_features=attributes[:100])
    nearest = reference.compute_squared_distances(X[:100], model.cluster_centers_).argmin(axis=1)
    assert who_pays(model, X[:100], sensitive_features=attributes[:100], labels=nearest).overall["moved"] == 0
