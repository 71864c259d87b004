import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from covafc import FairKMeans, audit, tradeoff, who_pays
from tests.generators import make_dataset


@pytest.fixture
def ax():
    return Figure().add_subplot()


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_heatmap_shows_difference_from_population(ax):
    _, attributes = make_dataset(400, levels=(3,))
    labels = np.random.default_rng(0).integers(0, 4, 400)
    assert audit(labels, sensitive_features=attributes).plot(ax) is ax
    group_names = "a0=" + attributes["a0"].astype(str)
    fractions = pd.crosstab(group_names, labels, normalize="index", margins=True, margins_name="everyone")
    expected = 100 * (fractions - fractions.loc["everyone"]).loc[get_row_labels(ax)]
    np.testing.assert_allclose(ax.collections[0].get_array(), expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["spread", "disparity"])
def test_labels_are_not_parsed_as_mathtext(ax, kind):
    result = audit(["$a^$", "b"] * 20, sensitive_features={"g": ["$x^$"] * 20 + ["y"] * 20})
    result.plot(ax=ax, kind=kind).figure.savefig(io.BytesIO())
    assert "g=$x^$" in get_row_labels(ax)


def test_unknown_kind_raises_value_error(ax):
    with pytest.raises(ValueError, match="kind must be"):
        audit([0, 1], sensitive_features=["F", "M"]).plot(ax, kind="pie")


def test_tradeoff_plot_matches_frame(ax):
    X, attributes = make_dataset(400)
    curve = tradeoff(X, sensitive_features=attributes, n_clusters=[2, 3], n_points=3, random_state=0)
    lines, legend_labels = curve.plot(ax=ax).get_legend_handles_labels()
    assert legend_labels == ["2 clusters", "3 clusters"]
    np.testing.assert_array_equal(lines[1].get_xydata(), curve.to_frame()[["disparity", "cost"]][3:])


@pytest.mark.filterwarnings("ignore::covafc.PredictWarning")
def test_burden_plot_matches_frame(ax):
    X, attributes = make_dataset(400)
    model = FairKMeans(3, n_init=1, random_state=0).fit(X, sensitive_features=attributes)
    burden = who_pays(model, X, sensitive_features=attributes)
    bars = burden.plot(ax, max_groups=3).containers[0]
    np.testing.assert_array_equal(bars.datavalues, burden.to_frame()["rise"].nlargest(3))
