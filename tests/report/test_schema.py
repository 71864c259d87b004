"""Compatibility with the reports in format_1/, which covafc 0.1.0 wrote. Each records the command that created it."""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import is_typeddict

import pytest

from covafc import Report, tradeoff
from covafc._cli import main
from covafc._report import schema
from tests.generators import make_dataset

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
DOCUMENTATION_PATH = Path(__file__).parents[2] / "docs" / "reports.md"
TYPED_DICTS = [value for value in vars(schema).values() if is_typeddict(value)]
KINDS = ["cluster", "predict", "audit", "tradeoff"]
UNSTABLE_KEYS = {"summary", "notes", "limits", "versions", "command"}
SOLVER_DEPENDENT_KEYS = {"result", "plain", "cost_rise", "segments", "who_pays", "curve", "hidden"}


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(params=KINDS)
def reports(request, tmp_path, monkeypatch):
    """The released report of one kind, and the report that the same command writes now with the released targets."""
    released = read_json(FIXTURE_DIRECTORY / f"{request.param}.json")
    for name in ("rows.csv", "model.json"):
        shutil.copy(FIXTURE_DIRECTORY / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    options = ["--no-rebalance"] if request.param == "predict" else ["--min-balance", "none"]
    assert main([*shlex.split(released["command"])[1:], *options]) == 0
    return released, read_json(tmp_path / f"{request.param}.json")


def iter_leaves(value, path=()):
    """Yield the path and the value of each scalar. A path consists of keys and list indices."""
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_leaves(item, (*path, key))
    else:
        yield path, value


def collect_types(report):
    return {(tuple(key for key in path if isinstance(key, str)), type(value)) for path, value in iter_leaves(report)}


def iter_objects(value):
    """Yield the nested JSON objects that have fixed keys."""
    if isinstance(value, dict):
        yield value
        for key, item in value.items():
            if key not in ("settings", "versions"):
                yield from iter_objects(list(item.values()) if key == "coverage" else item)
    elif isinstance(value, list):
        for item in value:
            yield from iter_objects(item)


def test_keys_and_types_match_released_format(reports):
    released, current = reports
    if released["curve"]:
        released["curve"]["missed"] = []  # Which targets are missed depends on the solver. The next test covers them.
    assert collect_types(current) >= collect_types(released)


def test_missed_target_matches_released_format():
    X, attributes = make_dataset(101)  # With a prime number of rows, no labels have a gap of 0.
    with pytest.warns(UserWarning, match="Not reached"):
        curve = tradeoff(X, sensitive_features=attributes, n_clusters=2, measure="gap", targets=[0], random_state=0)
    expected = read_json(FIXTURE_DIRECTORY / "tradeoff.json")["curve"]["missed"]
    assert json.dumps(Report.from_tradeoff(curve).to_dict()["curve"]["missed"]) == json.dumps(expected)


def test_values_match_released_format(reports):
    released, current = reports
    is_fit = released["kind"] in ("cluster", "tradeoff")
    keys = released.keys() - UNSTABLE_KEYS - (SOLVER_DEPENDENT_KEYS if is_fit else set())
    expected, actual = (dict(iter_leaves({key: report[key] for key in keys})) for report in (released, current))
    assert {path: actual[path] for path in expected} == pytest.approx(expected, abs=2e-4)


def test_typed_dicts_declare_the_written_keys(reports):
    declared = {typed_dict.__required_keys__ for typed_dict in TYPED_DICTS}
    assert set(map(frozenset, iter_objects(reports[1]))) <= declared


def test_every_key_is_documented():
    documented = set(re.findall(r"`(\w+)`", DOCUMENTATION_PATH.read_text()))
    assert {key for typed_dict in TYPED_DICTS for key in typed_dict.__required_keys__} - documented == set()
