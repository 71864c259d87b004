import html
import json
from pathlib import Path

import polars as pl

from covafc import Report, Segmenter

CLUSTER_COMMAND = "cluster people.csv --sensitive sex,race --clusters 3 --n-init 1"


def read_json(path):
    return json.loads(Path(path).read_text())


def test_cluster_report_matches_python_report(covafc):
    assert covafc(f"{CLUSTER_COMMAND} --json fit.json --report fit.html --hide-below 20").status == 0
    people = pl.read_csv("people.csv")
    model = Segmenter(3, sensitive=["sex", "race"], n_init=1).fit(people)
    expected = Report.from_segmenter(model, people, hide_below=20).to_dict()
    assert read_json("fit.json") | {"command": None, "source": None} == expected
    assert expected["hidden"]["small_groups"]
    assert expected["summary"][0] in html.unescape(Path("fit.html").read_text())


def test_hide_below_zero_disables_suppression(covafc):
    covafc(f"{CLUSTER_COMMAND} --json fit.json --hide-below 0")
    assert read_json("fit.json")["hidden"]["below"] == 0


def test_predict_report_describes_new_rows(covafc):
    covafc(f"{CLUSTER_COMMAND} --save-model model.json")
    assert covafc("predict new.csv --model model.json --rebalance --out out.csv --json new.json").status == 0
    report = read_json("new.json")
    assert (report["kind"], report["plain"], report["result"]["meets_targets"]) == ("predict", None, True)
    expected_sizes = pl.read_csv("out.csv")["cluster"].value_counts().sort("cluster")["count"].to_list()
    assert [segment["size"] for segment in report["segments"]] == expected_sizes
