"""Every case of the study, and how to select some."""

from argparse import ArgumentParser
from collections.abc import Collection

from benchmarks.calibration.case import HALVES, Case
from benchmarks.calibration.families import (
    conjugate,
    linear_mixed,
    multilevel,
    nonlinear,
    one_factor,
    regressions,
    shapes,
    small_regressions,
)

SINGLE_LEVEL = conjugate.SEEDS | shapes.SEEDS | small_regressions.SEEDS | nonlinear.SEEDS | regressions.SEEDS
MULTILEVEL = one_factor.SEEDS | linear_mixed.SEEDS | multilevel.SEEDS

CASES = {
    case.name: case
    for family, seeds in (SINGLE_LEVEL | MULTILEVEL).items()
    for case in (Case(family, seed, family in MULTILEVEL) for seed in range(seeds))
}


def select(half: str | None = None, families: Collection[str] = (), names: Collection[str] = ()) -> list[Case]:
    """The named cases and families, or all if none is named, within one half or both."""
    everything = not families and not names
    named = [case for case in CASES.values() if everything or case.family.__name__ in families or case.name in names]
    return [case for case in named if half in (None, case.half)]


def add_selection_arguments(parser: ArgumentParser) -> None:
    families = [family.__name__ for family in SINGLE_LEVEL | MULTILEVEL]
    several = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--half", choices=HALVES, help="even seeds are for tuning, odd seeds for the report")
    parser.add_argument("--family", choices=families, metavar="FAMILY", help=", ".join(families), **several)
    parser.add_argument("--case", choices=CASES, metavar="NAME", help="such as logistic-3", **several)
