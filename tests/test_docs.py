"""Every `python` and `sh` block of the manual runs, page by page, in a directory that holds the examples."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import covafc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = {"scale.md": "dask", "gpu.md": "torch"}


def extract_code_blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    if page.name in EXTRAS and not find_spec(EXTRAS[page.name]):
        pytest.skip(f"needs {EXTRAS[page.name]}")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {}
    for language, code in extract_code_blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            result = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert result.returncode == 0, f"{code}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in covafc.__all__ if f"`{name}" not in page] == []
