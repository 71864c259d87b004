import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from covafc import COVAFC, FairKMeans, Segmenter, make_fair_scorer
from tests.generators import make_dataset

pytestmark = pytest.mark.filterwarnings("ignore::covafc.PredictWarning", "ignore::covafc.SoftGapWarning")

DISPARITIES = [0.02, 0.1, 0.2, 0.3]
EXPECTED_RANKS = [2, 1, 3, 4]  # For a target of 0.1: the loosest that meets it, the tighter one, then by distance.


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    sex = rng.choice(["F", "M"], 900)
    return rng.normal(size=(900, 2)) + 2 * (sex == "F")[:, None], sex


def run_search(model, parameter, values, scorer, X, **metadata):
    search = GridSearchCV(model, {parameter: values}, scoring=scorer, cv=3, error_score="raise", refit=False)
    return search.fit(X, **metadata).cv_results_["rank_test_score"].tolist()


@pytest.mark.parametrize("is_pipeline", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_search_selects_loosest_setting_that_meets_target(rows, is_pipeline, is_weighted):
    X, sex = rows
    metadata = {"sample_weight": np.random.default_rng(1).uniform(1, 2, 900)} if is_weighted else {}
    with sklearn.config_context(enable_metadata_routing=True):
        model, parameter = FairKMeans(2, n_init=1, random_state=0).set_fit_request(sample_weight=True), "max_disparity"
        if is_pipeline:
            model = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), model)
            parameter = "fairkmeans__max_disparity"
        scorer = make_fair_scorer(max_disparity=0.1)
        ranks = run_search(model, parameter, DISPARITIES, scorer, X, sensitive_features=sex, **metadata)
    assert ranks == EXPECTED_RANKS


@pytest.mark.parametrize("is_pipeline", [False, True])
def test_segmenter_search_requires_no_routing(rows, is_pipeline):
    table = pd.DataFrame(rows[0], columns=["x", "y"]).assign(sex=rows[1])
    model, parameter = Segmenter(2, sensitive="sex", n_init=1), "max_disparity"
    if is_pipeline:
        model, parameter = make_pipeline(FunctionTransformer(), model), "segmenter__max_disparity"
    assert run_search(model, parameter, DISPARITIES, make_fair_scorer(max_disparity=0.1), table) == EXPECTED_RANKS


def test_search_over_alpha_rejects_weak_penalties(rows):
    X, sex = rows
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(COVAFC(2, n_init=1, max_iter=200, random_state=0))
        ranks = run_search(model, "covafc__alpha", [0, 1, 100], make_fair_scorer(), X, sensitive_features=sex)
    assert ranks == [3, 2, 1]


def test_score_is_log_of_weighted_held_out_inertia(rows):
    X, sex = rows
    model = FairKMeans(2, n_init=1, random_state=0).fit(X[:600], sensitive_features=sex[:600])
    weights, labels = np.arange(300), model.predict(X[600:], sensitive_features=sex[600:])
    inertia = ((X[600:] - model.cluster_centers_[labels]) ** 2).sum(axis=1) @ weights
    scorer = pickle.loads(pickle.dumps(make_fair_scorer()))
    assert scorer(model, X[600:], sensitive_features=sex[600:], sample_weight=weights) == pytest.approx(
        -np.log1p(inertia)
    )


def test_groups_are_those_of_the_scorer():
    X, attributes = make_dataset(600, levels=(2, 3, 3))
    model = FairKMeans(3, max_gap=0.01, marginals=0, n_init=1, random_state=0).fit(X, sensitive_features=attributes)
    cell_score, marginal_score = (
        make_fair_scorer(max_gap=0.01, marginals=marginals)(model, X, sensitive_features=attributes)
        for marginals in (0, 1)
    )
    assert marginal_score < -1e6 < cell_score


def test_model_without_attributes_raises_instead_of_passing(rows):
    model = FairKMeans(2, max_disparity=None, n_init=1, random_state=0).fit(rows[0])
    with pytest.raises(ValueError, match="fitted without sensitive attributes"):
        make_fair_scorer()(model, rows[0])


@pytest.mark.parametrize(
    ("parameters", "message"), [({"max_disparity": 5}, "from 0 to 1"), ({"marginals": -1}, "marginals")]
)
def test_invalid_parameters_raise_value_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_fair_scorer(**parameters)
