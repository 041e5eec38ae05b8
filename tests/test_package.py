import ast
import graphlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import streameval as se
from streameval import charts, metrics
from streameval.cli.main import streameval as command
from streameval.scores.table import SCORES

ROOT = Path(__file__).parents[1]


# Each part imports only from those before it.
LAYERS = "errors limits kernels data scores estimates statistics storage formats inputs outputs"
LAYERS += " execution silhouette results passes render api monitor metrics charts cli __main__"


def imports():
    """Each module of the package, with those that it imports, anywhere in its text."""
    names = {
        path: ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in (ROOT / "streameval").rglob("*.py")
        if path.stem != "__init__"
    }
    found = {name: set() for name in names.values()}
    for path, name in names.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                named = {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
                found[name] |= named & found.keys()
    return found


def test_imports_run_one_way():
    def layer(module):
        return LAYERS.split().index(module.split(".")[1])

    graph = imports()
    assert [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)] == []
    graphlib.TopologicalSorter(graph).prepare()  # It raises at a circle, also within a folder.


def test_the_manual_names_everything_public():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    names = [*se.__all__, *metrics.__all__, *charts.__all__, *SCORES]
    names += [
        name
        for function in (se.evaluate, se.Monitor)
        for name in inspect.signature(function).parameters
    ]
    names += [
        p.opts[0]
        for sub in command.commands.values()
        for p in sub.params
        if p.opts[0].startswith("--")
    ]
    assert [name for name in names if name not in manual] == []
    assert all(hasattr(se, name) for name in se.__all__)


def test_it_runs_with_nowhere_to_cache():
    code = "from streameval.kernels.counting import value_range as f; import numpy as np\n"
    code += "print(f(np.arange(3)), type(f._cache).__name__)"
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert done.stdout == "(0, 2) NullCache\n", done.stderr


@pytest.mark.parametrize(
    "example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_the_examples_run(example, tmp_path):
    done = subprocess.run(
        [sys.executable, example], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    expected = {
        "choose_k": "The silhouette chooses k_7",
        "cluster_job": "pair_precision",
        "compare_algorithms": "Best by adjusted_rand",
        "digits": "All agree with scikit-learn",
        "drifting_stream": "over the limit",
    }
    assert expected[example.stem] in done.stdout
