"""The map of the code: a folder imports only those before it, and no method imports another."""

import ast
from pathlib import Path

import pytest

import dasksub

FOUNDATIONS = ["data", "engine", "linalg", "graph"]
METHODS = ["lowrank", "classify", "pursuit", "projection", "conversion"]
ROOT = Path(dasksub.__file__).parent


def imported_by(folder):
    nodes = (n for p in (ROOT / folder).rglob("*.py") for n in ast.walk(ast.parse(p.read_bytes())))
    modules = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    return {module.split(".")[1] for module in modules if module.startswith("dasksub.")}


@pytest.mark.parametrize("folder", [*FOUNDATIONS, *METHODS])
def test_imports_point_one_way(folder):
    forbidden = {*METHODS, "cli", "plot"} - {folder}
    if folder in FOUNDATIONS:
        later = FOUNDATIONS[FOUNDATIONS.index(folder) + 1 :]
        forbidden |= {*later, "scoring", "model", "pipeline", "saving"}
    assert imported_by(folder)
    assert not imported_by(folder) & forbidden
