"""Imports point down the layers that docs/architecture.md lists."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "src" / "covafc"
LAYERS = [
    "exceptions",
    "_utils",
    "_fairness",
    "_backends",
    "_solver",
    "_penalty_solver",
    "_audit",
    "metrics",
    "_estimators",
    "_inspection",
    "_table",
    "_io",
    "_preprocessing",
    "_out_of_core",
    "_segmenter",
    "_online",
    "_report",
    "_cli",
]
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if not (path.parent == PACKAGE and path.name[:2] == "__")]


def find_imported_names(source, package):
    """Yield the absolute dotted name of everything that `source` imports, at any depth and in any syntax."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = resolve_name("." * level + (module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in aliases)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield resolve_name(name, package)


def find_upward_imports(source, package, layer):
    """The top-level namespace re-exports every layer, so importing it or one of its names is upward too."""
    allowed_layers = LAYERS[: LAYERS.index(layer) + 1]
    names = (name.split(".") for name in find_imported_names(source, package))
    return [".".join(name) for name in names if name[0] == "covafc" and "".join(name[1:2]) not in allowed_layers]


@pytest.mark.parametrize("module", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_down(module):
    parts = module.relative_to(PACKAGE.parent).with_suffix("").parts
    assert find_upward_imports(module.read_text(), ".".join(parts[:-1]), layer=parts[1]) == []


@pytest.mark.parametrize(
    "source",
    [
        "from covafc._cli.main import main",
        "lazy from covafc._cli import main",
        "import covafc._cli.main",
        "lazy import covafc._cli as cli",
        "import covafc",
        "from covafc import FairKMeans",
        "from covafc import metrics",
        "from .. import _cli",
        "from .._cli.main import main",
        "def run():\n    from covafc._cli import main",
        "importlib.import_module('covafc._cli')",
        "__import__('covafc._cli')",
    ],
)
def test_layer_check_detects_import_form(source):
    assert len(find_upward_imports(source, "covafc._solver", layer="_solver")) == 1


def test_layer_check_accepts_downward_imports():
    source = "import numpy\nfrom . import fit\nfrom covafc import exceptions\nfrom covafc._utils.jit import kernel"
    assert find_upward_imports(source, "covafc._solver", layer="_solver") == []
