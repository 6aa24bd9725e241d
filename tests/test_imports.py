"""Imports go one way: down the table of modules in docs/internals.md.

Those inside functions and those for the type checker count like any other.
"""

import ast
import graphlib
import re
from collections import defaultdict

import pytest

from tests.support import ROOT

PACKAGE = "distmfcc"
ON_TOP = ("__init__", "__main__")

ONLY_IN = {
    "dask": ["cluster"],
    "dask_cuda": ["cluster"],
    "distributed": ["cluster"],
    "cupy": ["engines.gpu", "basics.arrays"],  # `arrays` gives a caller's CuPy arrays back as such
    "cupy_backends": ["engines.gpu"],
    "torch": ["integrations"],
    "lhotse": ["integrations"],
    "tests": [],
    "benchmarks": [],
}


def read_layers():
    """The line of each module or package in the table."""
    page = (ROOT / "docs/internals.md").read_text()
    section = page.split("\n## Modules\n")[1].split("\n## ")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    layers = {name: at for at, cell in enumerate(cells) for name in re.findall(r"`(\w+)/?`", cell)}
    return layers | dict.fromkeys(ON_TOP, len(cells))


def imports_in(source, modules):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape these rules"
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield name if name in modules else node.module


@pytest.fixture(scope="module")
def imports():
    """What each module of the package imports."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / PACKAGE).rglob("*.py")
    }
    return {name: set(imports_in(file.read_text(), files)) for name, file in files.items()}


def unit_of(module):
    """The module or package, right below the root, that it is or lies in."""
    return f"{module}.__init__".split(".")[1]


def where_they_part(module, other):
    """The two packages or modules, side by side in one folder, that these lie in."""
    ours, theirs = (f"{name}.__init__".split(".") for name in (module, other))
    depth = next(at for at, name in enumerate(ours, 1) if name != theirs[at - 1])
    return ".".join(ours[:depth]), ".".join(theirs[:depth])


def may_import(module, library):
    homes = tuple(f"{PACKAGE}.{home}." for home in ONLY_IN.get(library, ()))
    return library not in ONLY_IN or f"{module}.".startswith(homes)


def faults(imports):
    layers, siblings = read_layers(), defaultdict(set)
    for module, names in imports.items():
        for name in names - {module}:
            if name in imports:
                if layers[unit_of(name)] > layers[unit_of(module)]:
                    yield f"{module} imports {name}, of a later layer"
                importer, imported = where_they_part(module, name)
                siblings[imported].add(importer)
            elif not may_import(module, name.partition(".")[0]):
                yield f"{module} may not import {name}"
    try:
        graphlib.TopologicalSorter(siblings).prepare()
    except graphlib.CycleError as error:
        yield "a cycle: " + " imports ".join(error.args[1])


def test_the_table_names_every_module_and_no_other(imports):
    assert set(read_layers()) == set(map(unit_of, imports))


def test_imports_keep_to_the_rules(imports):
    assert not list(faults(imports))


@pytest.mark.parametrize(
    ("module", "source", "fault"),
    [
        ("dsp.mel", "import distmfcc.store.layout", "of a later layer"),
        ("dsp.mel", "def f():\n    from distmfcc.store import layout", "of a later layer"),
        ("store.layout", "if TYPE_CHECKING:\n    from distmfcc import Job", "of a later layer"),
        ("audio.wav", "from distmfcc.sources.clips import Files", "a cycle"),
        ("store.backend", "from distmfcc.store.reader import Store", "a cycle"),
        ("store.reader", "from distributed.client import Client", "may not import"),
        ("engines.cpu", "import cupy.cuda as cuda", "may not import"),
        ("store.reader", "import torch", "may not import"),
        ("cli", "from tests import oracle", "may not import"),
    ],
)
def test_a_planted_import_is_found(imports, module, source, fault):
    name = f"{PACKAGE}.{module}"
    planted = imports | {name: imports[name] | set(imports_in(source, imports))}
    assert any(fault in each for each in faults(planted))
