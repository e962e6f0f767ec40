"""The tape is entered through its front door, and its folders import one way."""

import re
from pathlib import Path

import pymc_laplace

PACKAGE = Path(pymc_laplace.__file__).parent
ALLOWED = {"tape": set(), "lower": set(), "structure": set(), "derivatives": {"lower"}}


def imported_parts(path):
    return set(re.findall(r"(?:from|import) pymc_laplace\.tape\.(\w+)", path.read_text(encoding="utf-8")))


def test_the_rest_of_the_package_imports_no_module_of_the_tape():
    outside = [path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / "tape")]
    assert [path.name for path in outside if imported_parts(path)] == []


def test_folders_import_one_way():
    for path in (PACKAGE / "tape").rglob("[!_]*.py"):
        assert imported_parts(path) & ALLOWED.keys() <= ALLOWED[path.parent.name] | {path.parent.name}, path
