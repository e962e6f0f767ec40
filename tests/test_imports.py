"""Imports run one way, as the contributors' page says."""

import ast
import re
from pathlib import Path

import pytest

import pymc_laplace

PACKAGE = Path(pymc_laplace.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "contributing.md").read_text(encoding="utf-8")
TAPE_FOLDERS = {
    "tape": set(),
    "lower": set(),
    "structure": set(),
    "lanes": set(),
    "derivatives": {"lower", "structure"},
}


def imported(path):
    """The dotted names of what a file imports from the package, as lists without the package's own name."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (name[1:] for name in names if name[0] == "pymc_laplace")


def place_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def documented():
    """From the architecture table, in its order: each place, and the places that it imports."""
    rows = [row.split("|") for row in re.findall(r"^\| `.*$", PAGE.split("###")[0], re.MULTILINE)]
    return {re.search(r"\w+", row[1])[0]: set(re.findall(r"`(\w+)`", row[3])) for row in rows}


def test_the_architecture_table_is_true():
    found = {place_of(path): set() for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or path.stem[0] != "_"}
    for path in PACKAGE.rglob("[!_]*.py"):
        found[place_of(path)] |= {name[0] for name in imported(path)} & found.keys() - {place_of(path)}
    assert {place: others - {"support", "errors"} for place, others in found.items()} == documented()


def test_each_place_imports_only_those_below_it():
    order = list(documented())
    for index, others in enumerate(documented().values()):
        assert others <= set(order[index + 1 :]), order[index]


def test_the_tape_is_read_only_through_its_front_door():
    for path in PACKAGE.rglob("*.py"):
        if place_of(path) != "tape":
            assert all(len(name) == 2 for name in imported(path) if name[0] == "tape"), path


@pytest.mark.parametrize("folder", TAPE_FOLDERS)
def test_the_tapes_folders_import_one_way(folder):
    paths = [path for path in (PACKAGE / "tape").rglob("[!_]*.py") if path.parent.name == folder]
    used = {name[1] for path in paths for name in imported(path) if name[0] == "tape"}
    assert paths
    assert used & TAPE_FOLDERS.keys() <= TAPE_FOLDERS[folder] | {folder}
