import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets, tasks
from benchmarks.paper import alpha_sweep, embeddings, features, matched_gap, runs, tables, tradeoff
from benchmarks.paper.page import Claim, Rating, Section, write_page
from benchmarks.paper.plots import Plot, create_panels
from benchmarks.paper.runs import Run
from benchmarks.paper.tasks import is_available, load_task


@pytest.fixture
def small_task(tmp_path, monkeypatch):
    """The name of a small generated task, with the result cache in a temporary directory."""
    monkeypatch.setattr(datasets, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setitem(tasks.TASK_DEFINITIONS, "small", tasks.GeneratedTaskDefinition(2000, 5, (0.5, 0.3)))
    return "small"


def test_interpolated_cost_uses_cheapest_segment():
    curve = [(0.04, 1.0), (0.02, 2.0), (0.03, 5.0)]
    costs = [tradeoff.interpolate_cost(curve, gap) for gap in (0.05, 0.03, 0.02, 0.01)]
    assert costs == pytest.approx([1, 1.5, 2, np.inf])


@pytest.mark.parametrize(
    ("checks", "expected"), [([True, True], "held"), ([True, False], "held in part"), ([False, False], "did not hold")]
)
def test_verdict_follows_checks(checks, expected):
    assert Rating(checks, "").verdict == expected


def test_matched_gap_lists_only_methods_cheaper_than_fair_kmeans():
    results = {}
    for method, gap, fair_kmeans_cost in (("vfc", 0.01, 2.2), ("fra", 0.02, 1.9), ("fca", 0.03, np.inf)):
        results[Run(method, "adult")] = {"gap": gap, "cost": 2.0, "n_clusters": 10}
        results[Run("fairkmeans", "adult", gap)] = {"cost": fair_kmeans_cost}
    assert matched_gap.build_section(results).blocks[-1].splitlines()[2:] == [
        "| adult | FCA | 0 | 10 | 0.03000 | 2.0000 | not reached |  |",
        "| adult | VFC | 0 | 10 | 0.01000 | 2.0000 | 2.2000 | +10.000% |",
    ]


def test_results_are_cached_until_their_group_is_cleared(small_task):
    kmeans_run, fair_run = Run("kmeans", small_task), Run("fairkmeans", small_task, 0.01)
    result = runs.get_result(fair_run)
    assert result["gap"] <= 0.01 < runs.get_result(kmeans_run)["gap"]
    assert runs.get_result(fair_run) == result  # A second fit would have a different time.
    runs.clear_cache("fairkmeans")
    assert kmeans_run.cache_path.exists()
    assert not fair_run.cache_path.exists()


def test_unreached_target_gives_infinite_cost_and_undefined_gaps(small_task):
    result = runs.get_result(Run("fairkmeans", small_task, 0, n_rows=101))
    assert result["cost"] == np.inf
    assert np.isnan(result["gaps_by_order"]).tolist() == [True, True]


def test_cache_key_depends_on_data_source(tmp_path, monkeypatch):
    monkeypatch.setenv("COVAFC_DATA", str(tmp_path))
    local_path = Run("kmeans", "acs").cache_path
    monkeypatch.setenv("COVAFC_DATA", "")
    assert Run("kmeans", "acs").cache_path != local_path


def test_row_update_benchmark_runs_both_implementations(small_task):
    # `time_row_updates` itself asserts that both implementations give the same assignments.
    assert runs.get_result(Run(runs.ROW_UPDATES, small_task)).keys() == {"n_rows", "vectorized", "sequential"}


def test_page_contains_claims_and_links_to_saved_plots(tmp_path):
    figure, (ax,) = create_panels(1)
    ax.plot([0, 1], label="line")
    section = Section(
        "Title", [Plot(figure, "demo", "A line")], [Claim("Statement", {"published": Rating([True], "evidence")})]
    )
    page = write_page([section], tmp_path).read_text(encoding="utf-8")
    assert "| Statement | **held**: evidence | does not apply |" in page
    assert "![A line](images/paper-demo.png)" in page
    assert (tmp_path / "images" / "paper-demo.png").exists()


def test_largest_rise_is_relative_to_smallest_earlier_gap():
    assert alpha_sweep.compute_largest_rise([0.3, 0.1, 0.15, 0.17, 0.05]) == pytest.approx(0.07)


def test_covafc_result_includes_agreement_and_reported_cost(small_task):
    result = runs.get_result(Run("default", small_task, 10))
    assert result["predict_agreement"] >= 0.99
    assert result["reported_cost"] == pytest.approx(result["cost"], rel=1e-3)


def test_downloaded_one_hot_attributes_become_codes(tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", [[1.0, 2.0], [3.0, 4.0]])
    np.save(tmp_path / "S.npy", [[0, 0, 1, 1, 0, 0, 1, 0, 0], [1, 0, 0, 0, 1, 0, 0, 0, 1]])
    monkeypatch.setenv("COVAFC_DATA", "")
    monkeypatch.setattr(datasets, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(tables, "fetch_file", lambda url, _: tmp_path / url.rpartition("/")[2])
    task = load_task("CivilComments-3")
    assert task.X.tolist() == [[1, 2], [3, 4]]
    assert task.sensitive.to_numpy().tolist() == [[2, 0, 1], [0, 1, 3]]


def test_civil_comments_keeps_rows_with_one_level_of_each_attribute(tmp_path, monkeypatch):
    identities = [*columns for levels in features.CIVIL_COMMENTS_LEVELS.values() for columns in levels.values()]
    rows = [
        {"comment_text": "NA", "female": 0.2, "muslim": 1, "jewish": 1, "asian": 0.5},
        {"comment_text": "two genders", "male": 1, "female": 1, "christian": 1, "white": 1},
        {"comment_text": "not annotated"},
        {"comment_text": "last", "bisexual": 1, "christian": 1, "latino": 1, "white": 0},
    ]
    pd.DataFrame(rows, columns=["id", "comment_text", *identities]).to_csv(tmp_path / "comments.csv", index=False)
    monkeypatch.setenv("COVAFC_CIVIL_COMMENTS", str(tmp_path / "comments.csv"))
    monkeypatch.setattr(datasets, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(features, "embed_texts", lambda texts: np.array([[len(text)] for text in texts]))
    task = load_task("CivilComments-text")
    assert task.X.tolist() == [[2], [4]]
    assert task.sensitive.to_numpy().tolist() == [["female", "other", "asian"], ["other", "christian", "other"]]


def test_celeba_pairs_present_images_with_their_attributes(tmp_path, monkeypatch):
    lines = ["3", "Eyeglasses Male Smiling Young ", "1.jpg -1  1  1 -1", "2.jpg  1  1  1  1", "3.jpg  1 -1 -1  1"]
    (tmp_path / "list_attr_celeba.txt").write_text("\n".join(lines))
    (tmp_path / "img_align_celeba").mkdir()
    for name in ("3.jpg", "1.jpg"):
        (tmp_path / "img_align_celeba" / name).touch()
    monkeypatch.setenv("COVAFC_CELEBA", str(tmp_path))
    monkeypatch.setattr(datasets, "CACHE_DIRECTORY", tmp_path)
    monkeypatch.setattr(features, "embed_images", lambda paths: np.array([[int(path.stem)] for path in paths]))
    task = load_task("CelebA")
    assert task.X.tolist() == [[1], [3]]
    assert task.sensitive.to_numpy().tolist() == [[True, False, True, False], [False, True, False, True]]


def test_embedding_tasks_without_input_are_listed_and_not_rated(monkeypatch):
    monkeypatch.delenv("COVAFC_CELEBA", raising=False)
    assert not is_available("CelebA")
    monkeypatch.setattr(embeddings, "TASKS", [])
    section = embeddings.build_section({})
    assert "Not run for this page: HateXplain, CelebA" in " ".join(section.blocks[0].split())
    assert section.claims == []
