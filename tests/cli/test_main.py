import subprocess
import sys
from pathlib import Path

import pytest

from covafc import Segmenter
from covafc._cli.arguments import ModelParameters


def test_help_imports_no_third_party_library():
    command = [sys.executable, "-X", "importtime", "-m", "covafc", "cluster", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--sensitive" in result.stdout
    assert [name for name in ("numpy", "polars", "rich") if name in result.stderr] == []


def test_help_states_default_number_of_initializations(covafc):
    assert "initializations (default: 5, followed by 10 trials" in " ".join(covafc("cluster --help").stdout.split())


def test_model_parameters_match_segmenter():
    assert ModelParameters.__optional_keys__ == Segmenter().get_params().keys()


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted."),
        (MemoryError(), 1, "Out of memory. Use --stream, or select fewer --features."),
    ],
)
def test_aborted_fit_prints_one_line_and_writes_nothing(covafc, monkeypatch, error, status, message):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(Segmenter, "_fit_prepare", raise_error)
    assert covafc("cluster people.csv --sensitive sex --out out.csv") == (status, "", f"error: {message}\n")
    assert not Path("out.csv").exists()


def test_debug_propagates_exception(covafc):
    with pytest.raises(ValueError, match="Did you mean 'sex'"):
        covafc("cluster people.csv --sensitive sexx --debug")
