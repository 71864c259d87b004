import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from covafc import COVAFC, FairKMeans, Report, Segmenter, audit
from tests import reference
from tests.generators import make_dataset


def fit_and_report(people, hide_below=5, **parameters):
    model = Segmenter(4, **{"sensitive": ["sex", "race"], "n_init": 1} | parameters).fit(people)
    return model, Report.from_segmenter(model, people, hide_below=hide_below)


def test_distributions_and_profiles_match_pandas_in_original_units(people):
    people.loc[:9, "income"] = 400_000  # Scaling clips these outliers, but the report must use the original values.
    model, report = fit_and_report(people, weights="hours")
    content, people = report.to_dict(), people.assign(cluster=model.labels_)

    women = next(group for group in content["result"]["groups"] if group["name"] == "sex=Female")
    weight_sums = people.query("sex == 'Female'").groupby("cluster")["hours"].sum()
    np.testing.assert_allclose(women["shares"], weight_sums / weight_sums.sum(), atol=1e-4)
    checked_names = set()
    for segment, (_, rows) in zip(content["segments"], people.groupby("cluster"), strict=True):
        for trait in segment["traits"]:
            values = rows[trait["name"]].dropna()
            weights = rows["hours"][values.index] / rows["hours"][values.index].sum()
            if trait["kind"] == "date":
                expected_mean = values.min() + pd.Timedelta(days=(values - values.min()).dt.days @ weights)
                assert abs(pd.Timestamp(trait["value"]) - expected_mean) <= pd.Timedelta(days=1)
            else:
                expected_mean = (values == trait["level"] if trait["level"] else values) @ weights
                assert trait["value"] == pytest.approx(expected_mean, rel=1e-3)
            checked_names.add(trait["name"])
    assert {"income", "education"} <= checked_names


def test_nonlinear_proxy_ranks_above_noise(people):
    rng = np.random.default_rng(0)
    # Both sexes have mean zero, so a correlation would not detect this proxy.
    people["proxy"] = np.where(people["sex"] == "Male", rng.choice([-3, 3], 1500), 0) + rng.uniform(-1, 1, 1500)
    people["noise"] = rng.normal(size=1500)
    _, report = fit_and_report(people, features=["noise", "proxy"])
    first, second = report.to_dict()["proxies"][0]["features"]
    assert (first["name"], second["name"]) == ("proxy", "noise")
    assert first["explained"] > 0.8
    assert second["explained"] < 0.01


def test_summary_states_balance_and_size_targets(people):
    model, report = fit_and_report(people, min_balance=0.8, min_cluster_size=0.2, max_cluster_size=450)
    task, result, _ = report.to_dict()["summary"]
    assert "balance at least 0.8 to within whole rows, clusters of at least 20%, clusters of at most 450 rows" in task
    assert f"each cluster holds from {np.bincount(model.labels_).min() / 1500:.1%}" in result
    assert "<th>Balance" in report.to_html()


def test_suppressed_groups_are_absent_from_json_and_html(people):
    people.loc[:2, "race"] = "Tiny"
    _, report = fit_and_report(people, features=["age", "income", "race"])
    assert "Tiny" not in report.to_json() + report.to_html()
    content = report.to_dict()
    secondary_names = {group["name"] for group in content["hidden"]["withheld_groups"]}
    assert "race=Other" in secondary_names  # Otherwise the population minus the visible races equals the small group.
    for section in ("result", "plain", "who_pays"):
        assert not secondary_names & {group["name"] for group in content[section]["groups"]}
    assert not any(trait["name"] == "race" for segment in content["segments"] for trait in segment["traits"])
    assert "race=Tiny" in fit_and_report(people, hide_below=0)[1].to_json()


def test_small_cluster_is_pooled_and_has_no_profile(people):
    people.loc[:1, "income"] = 987_654_321
    model, report = fit_and_report(people, scale="standard", features=["age", "income"], min_cluster_size=1)
    content, sizes = report.to_dict(), np.bincount(model.labels_)
    assert sizes.min() == 2
    assert content["result"]["clusters"][-1] == content["hidden"]["segments"] == sorted(map(str, sizes.argsort()[:2]))
    assert content["segments"][sizes.argmin()] == {
        "cluster": str(sizes.argmin()),
        "size": 2,
        "share": 0.0013,
        "hidden": True,
        "skew": None,
        "traits": None,
    }
    assert not re.search("987,?65", report.to_json() + report.to_html())


def test_report_contains_no_identifiers(people):
    people["id"] = [f"person-{index}" for index in range(1500)]
    _, report = fit_and_report(people)
    assert "person-" not in report.to_json() + report.to_html()


def test_settings_omit_initial_centers():
    X, attributes = make_dataset(200)
    model = FairKMeans(2, init=X[:2], random_state=0).fit(X, sensitive_features=attributes)
    assert f"{X[0, 0]:.6f}"[:-1] not in Report.from_estimator(model, X, sensitive_features=attributes).to_json()


def test_every_kind_has_same_keys_and_no_verdict(people):
    model, fit_report = fit_and_report(people)
    reports = {
        "cluster": fit_report,
        "predict": Report.from_segmenter(model, people[:300], model.predict(people[:300])),
        "audit": Report.from_audit(model.audit_),
        "tradeoff": Report.from_tradeoff(model.tradeoff(people, n_points=3)),
    }
    for kind, report in reports.items():
        content = json.loads(report.to_json())
        assert content == report.to_dict()
        assert (content["kind"], len(content["summary"]), list(content)) == (
            kind,
            3 + (kind == "predict"),
            list(fit_report.to_dict()),
        )
        assert not re.search(r"\b(fair|unfair|compliant)\b", report.to_html(), re.IGNORECASE)


@pytest.mark.parametrize(
    "convert_matrix", [np.asarray, sparse.csr_array, lambda X: pd.DataFrame(X, columns=list("xyz"))]
)
def test_estimator_is_compared_with_unconstrained_kmeans(convert_matrix):
    X, attributes = make_dataset(600)
    model = FairKMeans(3, random_state=0).fit(convert_matrix(X), sensitive_features=attributes)
    content = Report.from_estimator(model, convert_matrix(X), sensitive_features=attributes).to_dict()
    baseline_labels = FairKMeans(3, max_disparity=None, random_state=0).fit(X).labels_
    expected_increase = reference.compute_cost(X, model.labels_) / reference.compute_cost(X, baseline_labels) - 1
    assert content["cost_rise"] == pytest.approx(expected_increase, abs=0.005)
    assert sorted(content["plain"]["everyone"]) == pytest.approx(sorted(np.bincount(baseline_labels) / 600), abs=0.01)
    trait = content["segments"][0]["traits"][0]
    column = "xyz".index(trait["name"]) if len(trait["name"]) == 1 else int(trait["name"][-1])
    assert trait["value"] == pytest.approx(X[model.labels_ == 0, column].mean(), rel=1e-4)


@pytest.mark.filterwarnings("ignore::covafc.SoftGapWarning")
def test_penalty_estimator_report_claims_no_target():
    X, attributes = make_dataset(300)
    model = COVAFC(3, random_state=0).fit(X, sensitive_features=attributes)
    report = Report.from_estimator(model, X, sensitive_features=attributes)
    assert report.to_dict()["result"]["gap"] == pytest.approx(model.gap_, abs=1e-5)
    assert "within the target" not in repr(report)
    assert "(alpha 10) carries no guarantee" in report.to_html()


def test_report_without_attributes_omits_group_sections(people):
    model, report = fit_and_report(people, sensitive=None, min_cluster_size=0.24)
    assert "Groups by clusters" not in report.to_html()
    assert "clusters of at least 24%" in repr(report)
    assert "how the rows are spread over 4 clusters" in repr(Report.from_audit(model.audit_))


@pytest.mark.parametrize("n_rows", [1, 4, 12])
def test_report_on_very_few_rows(people, n_rows):
    model, _ = fit_and_report(people)
    report = Report.from_segmenter(model, people[:n_rows], model.predict(people[:n_rows]))
    assert all(group["size"] >= 5 for group in report.to_dict()["result"]["groups"])
    assert "No target on the groups could be enforced" in report.to_html()


def test_invalid_arguments_raise_value_error(people, tmp_path):
    model, _ = fit_and_report(people)
    with pytest.raises(ValueError, match="do not match the training data"):
        Report.from_segmenter(model, people[::-1])
    with pytest.raises(ValueError, match="sensitive attributes do not match"):
        Report.from_segmenter(model, people.assign(race=people["education"]))
    model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="A loaded model"):
        Report.from_segmenter(Segmenter.load(tmp_path / "model.json"), people)
    with pytest.raises(ValueError, match="hide_below must be a non-negative integer"):
        Report.from_audit(model.audit_, hide_below=-1)


def test_written_page_is_reproducible_utf8(tmp_path):
    report = Report.from_audit(audit([0, 1] * 30, sensitive_features=["é", "é", "男"] * 20))
    report.to_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == report.to_html()
    with pytest.raises(ValueError, match="Cannot write"):
        report.to_json(tmp_path / "absent" / "report.json")
