import json
from pathlib import Path

import pytest

TRADEOFF_COMMAND = "tradeoff people.csv --sensitive sex"


def test_each_cluster_count_has_a_curve(covafc):
    result = covafc(f"{TRADEOFF_COMMAND} --clusters 2,3 --targets 2%,0.1 --json curve.json")
    assert (result.status, result.stderr) == (0, "")
    points = json.loads(Path("curve.json").read_text())["curve"]["points"]
    expected = [(n_clusters, target) for n_clusters in (2, 3) for target in (None, 0.1, 0.02)]
    assert [(point["n_clusters"], point["target"]) for point in points] == expected
    assert all(f"{point['cost']:.4g}" in result.stdout for point in points)
    assert "--clusters and --max-disparity" in result.stdout


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--targets 5", 2, "a fraction from 0 to 1"),
        ("--n-points 1", 1, "--n-points"),
        ("--clusters 3,", 2, "a positive integer"),
    ],
)
def test_invalid_option_prints_error(covafc, options, status, message):
    result = covafc(f"{TRADEOFF_COMMAND} {options}")
    assert result.status == status
    assert message in result.stderr
