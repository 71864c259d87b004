"""The cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import covafc

FIT_SCRIPT = """
import numpy as np, covafc
X = np.random.default_rng(0).normal(size=(500, 3)).astype("{dtype}", order="{order}")
print(covafc.FairKMeans(3).fit(X, sensitive_features=X[:, 0] > 0).disparity_ <= 0.05)
"""
KERNEL_SCRIPT = "from covafc._example_kernel import get_constant; print(get_constant())"
KERNEL_MODULE = """
from covafc._example_constant import CONSTANT
from covafc._utils.jit import kernel

@kernel
def get_constant():
    return CONSTANT
"""


def run_script(script, **environment):
    """Return the script's output, and whether it compiled a kernel."""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return result.stdout.strip(), "compiling" in result.stderr


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package, with a kernel that inlines a constant from another module."""
    ignore = shutil.ignore_patterns("__pycache__")
    path = shutil.copytree(Path(covafc.__file__).parent, tmp_path / "covafc", ignore=ignore)
    (path / "_example_kernel.py").write_text(KERNEL_MODULE)
    (path / "_example_constant.py").write_text("CONSTANT = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return path


def test_other_dtype_and_layout_need_no_compilation():
    run_script(FIT_SCRIPT.format(dtype="float64", order="C"))
    assert run_script(FIT_SCRIPT.format(dtype="float32", order="F")) == ("True", False)


def test_change_in_imported_module_invalidates_cache(package):
    assert run_script(KERNEL_SCRIPT) == ("1", True)
    assert run_script(KERNEL_SCRIPT) == ("1", False)
    (package / "_example_constant.py").write_text("CONSTANT = 22")
    assert run_script(KERNEL_SCRIPT) == ("22", True)


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_truncated_cache_file_is_replaced(package, suffix):
    run_script(KERNEL_SCRIPT)
    (path,) = package.rglob(f"*{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert run_script(KERNEL_SCRIPT) == ("1", True)
    assert run_script(KERNEL_SCRIPT) == ("1", False)


def test_unwritable_cache_file_is_ignored(package):
    run_script(KERNEL_SCRIPT)
    (path,) = package.rglob("*.nbi")
    path.unlink()
    path.mkdir()  # Unlike permissions, this also stops root.
    assert run_script(KERNEL_SCRIPT) == ("1", True)


def test_missing_cache_directory_is_ignored(package):
    blocked = package / "__pycache__"
    blocked.touch()
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run_script(KERNEL_SCRIPT, **environment) == ("1", True)
    assert not list(package.rglob("*.nbi"))
