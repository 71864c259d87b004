"""The page as a browser renders it."""

import shutil

import numpy as np
import pytest

from covafc import Report, Segmenter, audit

playwright = pytest.importorskip("playwright.sync_api")

SCRIPT_TAG = "<script>"
INVALID_MATHTEXT = "$x^$"
IMAGE_TAG = '"><img src=x>'
VIEWPORT_WIDTH_PIXELS = 360
MAX_PAGE_BYTES = 2_000_000
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that opens a report at phone width, and asserts no log output, requests or horizontal overflow."""
    page = browser.new_page(viewport={"width": VIEWPORT_WIDTH_PIXELS, "height": 740})
    events, path = [], tmp_path / "report.html"
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error))
    page.on("request", lambda request: events.append(request.url))

    def open_page(report):
        report.to_html(path)
        page.goto(path.as_uri())
        assert events == [path.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT_WIDTH_PIXELS
        assert path.stat().st_size < MAX_PAGE_BYTES
        return page

    yield open_page
    page.close()


def test_user_text_is_escaped_in_every_section(open_report, people):
    people["race"] = people["race"].replace({"Black": SCRIPT_TAG, "Asian": INVALID_MATHTEXT, "Other": IMAGE_TAG})
    people["education"] = people["education"].replace({"School": SCRIPT_TAG, "College": IMAGE_TAG})
    people = people.rename(columns={"income": "</style><script>"})
    page = open_report(Report.from_segmenter(Segmenter(4, sensitive="race", n_init=1).fit(people), people))

    assert page.locator("script, img").count() == 0
    expected_names = {f"race={level}" for level in (SCRIPT_TAG, INVALID_MATHTEXT, IMAGE_TAG)}
    for figure in page.locator("figure").all():
        assert expected_names <= set(figure.locator("text").all_text_contents())
    assert "</style><script>" in page.locator("table").last.inner_text()
    assert page.locator("h2").all_inner_texts() == [
        "Groups by clusters",
        "The worst groups and the most skewed clusters",
        "The segments",
        "Who pays",
        "The features that most reveal each attribute",
        "How each column was treated",
        "To repeat this run",
        "What this does not cover",
    ]
    page.emulate_media(media="print")
    assert page.evaluate("[...document.querySelectorAll('figure')].every(f => f.scrollWidth <= f.clientWidth + 1)")


def test_tradeoff_page_has_two_plots_and_a_row_per_point(open_report, people):
    curve = Segmenter(sensitive="sex", n_init=1).tradeoff(people, n_clusters=[2, 3], n_points=3)
    page = open_report(Report.from_tradeoff(curve))
    assert page.locator("figure").count() == 2
    assert page.locator("table").first.locator("tbody tr").count() == 6


def test_plot_of_many_clusters_stays_legible(open_report, people):
    labels = [INVALID_MATHTEXT, *(f"{SCRIPT_TAG}{index}" for index in range(49))] * 30
    page = open_report(Report.from_audit(audit(labels, sensitive_features=people[["sex", "race"]])))
    assert page.locator(".card").count() == 50
    assert page.locator("figure").first.get_by_text("sex=Male", exact=True).bounding_box()["height"] >= 7


def test_table_of_many_groups_is_collapsed(open_report, load_task):
    task = load_task("communities")
    labels = np.argsort(np.argsort(task.X[:, 0])) % 10
    result = audit(labels, sensitive_features=task.sensitive, marginals=task.marginals)
    assert result.summary.n_groups == 1828
    assert open_report(Report.from_audit(result)).locator("tr:visible").count() < 50
