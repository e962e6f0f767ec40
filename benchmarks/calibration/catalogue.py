"""Every case of the study, and how to select some."""

from argparse import ArgumentParser
from collections.abc import Collection

from benchmarks.calibration.case import CYCLE, FIRST_REPORT_SEED, HALVES, Case, Family
from benchmarks.calibration.families import (
    closed_blocks,
    conjugate,
    curves,
    dear,
    discrete,
    graphs,
    linear_mixed,
    many_scales,
    mirrors,
    modes,
    multilevel,
    nonlinear,
    one_among_many,
    one_factor,
    operations,
    overflow,
    rare_categories,
    regressions,
    shapes,
    small_regressions,
    sparse_groups,
    variances,
)

GENERAL = "general"
KINDS = {
    GENERAL: (conjugate, shapes, small_regressions, nonlinear, regressions, one_factor, linear_mixed, multilevel),
    "skewed latents": (rare_categories, sparse_groups),
    "one hard among many": (one_among_many,),
    "arms and ridges": (curves, variances),
    "modes": (mirrors, modes),
    "many scales": (many_scales,),
    "blocks and parts": (closed_blocks,),
    "dear densities": (dear,),
    "discrete": (discrete,),
    "overflow": (overflow,),
    "misread graphs": (graphs, operations),
}
MULTILEVEL = {
    *(
        family
        for module in (one_factor, linear_mixed, multilevel, sparse_groups, mirrors, many_scales)
        for family in module.DESIGNS
    ),
    one_among_many.tail_in_multilevel,
    one_among_many.plateau_in_multilevel,
    closed_blocks.measured_factor,
    closed_blocks.packed_scales,
    closed_blocks.wide_design,
    closed_blocks.wide_binomial,
    closed_blocks.conjugate_groups,
    variances.few_replicates,
}
DEAR = {*regressions.DESIGNS, *multilevel.DESIGNS}  # general families whose every truth is a long run of NUTS


def _seeds(family: Family, designs: int, kind: str) -> list[int]:
    """For each design, one seed (two in a general family), and one in each later cycle. The last is the report's."""
    tuning = range(2 * designs) if kind == GENERAL else range(1, 2 * designs, 2)
    cycles = range(CYCLE, FIRST_REPORT_SEED + 1, CYCLE)
    return [*tuning, *(first + 2 * index for first in cycles for index in range(1 if family in DEAR else designs))]


CASES = {
    case.name: case
    for kind, modules in KINDS.items()
    for module in modules
    for family, designs in module.DESIGNS.items()
    for case in (Case(family, seed, kind, family in MULTILEVEL) for seed in _seeds(family, designs, kind))
}


def select(
    half: str | None = None, kinds: Collection[str] = (), families: Collection[str] = (), names: Collection[str] = ()
) -> list[Case]:
    """The named kinds, families and cases, or all if none is named, within one half or both."""

    def is_named(case: Case) -> bool:
        return case.kind in kinds or case.family.__name__ in families or case.name in names

    everything = not (kinds or families or names)
    return [case for case in CASES.values() if (everything or is_named(case)) and half in (None, case.half)]


def add_selection_arguments(parser: ArgumentParser) -> None:
    families = list(dict.fromkeys(case.family.__name__ for case in CASES.values()))
    several = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--half", choices=HALVES, help=f"seeds from {FIRST_REPORT_SEED} on are for the report alone")
    parser.add_argument("--kind", choices=KINDS, metavar="KIND", help=", ".join(map(repr, KINDS)), **several)
    parser.add_argument("--family", choices=families, metavar="FAMILY", help=", ".join(families), **several)
    parser.add_argument("--case", choices=CASES, metavar="NAME", help="such as logistic-3", **several)
