"""The rules of `docs/code.md`."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import dasksub

LAYERS = [
    ["errors"],
    ["extras", "options", "report"],
    ["data"],
    ["engine"],
    ["linalg"],
    ["gaps"],
    ["graph"],
    ["outliers"],
    ["clusters"],
    ["base"],
    ["lowrank", "classify", "pursuit", "projection", "conversion"],
    ["plot"],
    ["cli"],
    ["__main__"],
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
# In these folders every file is mathematics, but for those that read data or run passes.
MATHEMATICS = (
    "clusters",
    "linalg",
    "gaps",
    "graph",
    "outliers",
    "lowrank",
    "classify",
    "pursuit",
    "projection",
)
DRIVING = re.compile(
    r"\w+\.(estimator|fit)|graph\.neighbors\.search|lowrank\.(budget|row_space|solvers\.on_blocks)"
    r"|classify\.(crc|dsl)|pursuit\.(atoms|classifier|clustering|landmarks|model|signals)"
)

ROOT = Path(dasksub.__file__).parent
TEXTS = {
    ".".join(["dasksub", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path.read_text()
    for path in ROOT.rglob("*.py")
}


def imports_of(text, in_functions=True):
    """The modules that are imported when it runs, which those for annotations alone are not."""
    found, waiting = set(), [ast.parse(text)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(member if member in TEXTS else node.module for member in members)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING") and (
            in_functions or not isinstance(node, ast.FunctionDef)
        ):
            waiting += ast.iter_child_nodes(node)
    return found


IMPORTS = {module: imports_of(text) for module, text in TEXTS.items()}


def folder_of(module):
    return module.split(".")[1]


def libraries_loaded_by(module):
    seen, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in seen and name:
            seen.add(name)
            waiting += [name.rpartition(".")[0], *imports_of(TEXTS.get(name, ""), False)]
    return {name.partition(".")[0] for name in seen}


def modules_with(pattern):
    return {module for module, text in TEXTS.items() if re.search(pattern, text)}


def test_a_folder_imports_only_those_before_it():
    pairs = {
        (folder_of(module), folder_of(other))
        for module, others in IMPORTS.items()
        for other in others
        if module != "dasksub" and other.startswith("dasksub.")
    }
    assert ("lowrank", "base") in pairs
    assert not {(a, b) for a, b in pairs if a != b and LEVELS[b] >= LEVELS[a]}


def test_no_imports_run_in_a_circle():
    order = list(TopologicalSorter(IMPORTS).static_order())
    assert order.index("dasksub.base.records") < order.index("dasksub.base.model")


def test_mathematics_loads_neither_dask_nor_zarr():
    heavy = {"dask", "distributed", "zarr", "xarray"}
    assert heavy & libraries_loaded_by("dasksub.lowrank.fit")
    for module in TEXTS.keys() - {"dasksub"}:
        if folder_of(module) in MATHEMATICS and not DRIVING.fullmatch(module[len("dasksub.") :]):
            assert not heavy & libraries_loaded_by(module), module


@pytest.mark.parametrize(
    "module",
    [
        "engine.blocks",
        "base.ranks",
        "base.transformer",
        "lowrank.survey",
        "lowrank.results",
        "classify.collaborative",
        "classify.hulls",
        "pursuit.bank",
        "pursuit.membership",
        "pursuit.codes",
        "clusters.census",
        "projection.scatter",
        "graph.neighbors.meetings",
        "outliers.screening",
        "gaps.imputer",
    ],
)
def test_what_workers_import_does_without_scikit_learn(module):
    assert f"dasksub.{module}" in TEXTS
    assert "sklearn" not in libraries_loaded_by(f"dasksub.{module}")


def test_only_the_engine_runs_tasks():
    running = r"PoolExecutor|Thread\(|ThreadRunner|\.submit\(|engine\.(task|compute|persist)\("
    assert {folder_of(module) for module in modules_with(running)} == {"engine"}


def test_private_interfaces_are_in_the_two_compat_files():
    private = (
        r"zarr\.core|store\._store|_data_producer|\._meta\b|_nrt|\.dask\.(layers|dep)|worker\.state"
    )
    assert modules_with(private) == {"dasksub.data.compat", "dasksub.engine.compat"}
    assert not modules_with(r"dask_scheduler")


def test_no_exception_is_suppressed_wholesale():
    assert not modules_with(r"suppress\((Base)?Exception|except( \w*Exception)?:\s+(pass|return)")


def test_no_two_classes_share_a_name():
    names = Counter(
        name for text in TEXTS.values() for name in re.findall(r"(?m)^class (\w+)", text)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
