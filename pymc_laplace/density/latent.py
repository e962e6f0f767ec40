"""Which variables to integrate out, read from the graph."""

import math
from collections.abc import Sequence

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.space import Variable
from pymc_laplace.tape import MOST_PREDICTORS, Node, NotRowwiseError, Rows, ancestors, degrees, dependents, summands
from pymc_laplace.tape import primitives as prim

MOST_HYPERPARAMETERS = 20
"""Interpolating their density takes several nodes for each pair of them: over a thousand, at this number."""
_LONG = 20
"""A variable with more elements than this is a block of effects, whatever its prior or its transform."""
_SMALLEST_GROUP = 3
"""Fewer values say too little of their scale to make a funnel that importance sampling could not cover."""


def find_latent(bound: BoundModel, most_outside: float = MOST_HYPERPARAMETERS) -> list[Variable]:
    """As many variables as leave each row a function of one predictor that is affine in them.

    A scale always adds a second predictor, to its group's prior or to the likelihood, so it stays outside,
    unless that leaves more than `most_outside`.
    """
    chooser = _Chooser(bound)
    by_size = sorted(bound.space.variables, key=lambda variable: (-variable.size, variable.transform is not None))
    chooser.latent = [variable for variable in by_size if variable.size > _LONG]
    chooser.worst = chooser.predictor_counts(chooser.latent)
    rest = [variable for variable in by_size if variable not in chooser.latent]
    chooser.admit([variable for variable in rest if not variable.transform], most=1)
    for variable in rest:
        if variable.transform:
            chooser.admit([variable], most=1)
    for most in (MOST_PREDICTORS, math.inf):
        for variable in rest:
            outside = bound.space.size - sum(latent.size for latent in chooser.latent)
            if variable not in chooser.latent and outside > most_outside:
                chooser.admit([variable], most)
    return [variable for variable in bound.space.variables if variable in chooser.latent]


def has_many_scales(bound: BoundModel) -> bool:
    """Whether a long, bounded variable shares its rows with another long one, as local scales do with their effects."""
    long = [variable for variable in bound.space.variables if variable.size > _LONG]
    if not any(variable.transform_name in ("log", "interval") for variable in long):
        return False
    return max(_Chooser(bound).predictor_counts(long).values()) > 1


class _Chooser:
    def __init__(self, bound: BoundModel) -> None:
        self.terms = list(bound.merged_terms.values())
        self.ordered = ancestors(self.terms)
        self.latent: list[Variable] = []
        self.worst: dict[Node, float] = {}

    def predictor_counts(self, variables: Sequence[Variable], touching: set[Node] | None = None) -> dict[Node, float]:
        known = degrees(self.ordered, [variable.node for variable in variables])
        return {term: _predictor_count(term, known) for term in self.terms if touching is None or term in touching}

    def admit(self, variables: Sequence[Variable], most: float) -> None:
        """Add those that give no term more than `most` predictors, or more than it has; by halving."""
        if not variables:
            return
        touching = dependents(self.ordered, [variable.node for variable in variables])
        counts = self.predictor_counts([*self.latent, *variables], touching)
        if all(n <= most or n <= self.worst[term] < math.inf for term, n in counts.items()):
            self.latent += variables
            self.worst |= counts
        elif len(variables) > 1:
            self.admit(variables[: len(variables) // 2], most)
            self.admit(variables[len(variables) // 2 :], most)


def _predictor_count(term: Node, known: dict[Node, int]) -> float:
    """0 for a quadratic term, and infinite for one that is not a sum over rows."""
    try:
        parts = [part for part in summands(term, known) if known.get(part, 0) > 2]
        return max((len(Rows.of(part, known).predictors) for part in parts), default=0)
    except NotRowwiseError:
        return math.inf


def is_multilevel(bound: BoundModel) -> bool:
    """Whether a group of values has a prior with free parameters, or is multiplied by other free parameters."""
    variables = bound.space.variables
    if len(variables) < 2:
        return False
    groups = [variable for variable in variables if variable.size >= _SMALLEST_GROUP]
    has_free_prior = any(len(bound.space.behind([bound.terms[variable.rv]])) > 1 for variable in groups)
    return has_free_prior or _has_gaussian_potential(bound, groups) or _is_scaled(bound, groups)


def _has_gaussian_potential(bound: BoundModel, groups: list[Variable]) -> bool:
    for term in (bound.terms[potential] for potential in bound.model.potentials):
        behind, ordered = bound.space.behind([term]), ancestors([term])
        if len(behind) > 1 and any(degrees(ordered, [group.node]).get(term) == 2 for group in groups):
            return True
    return False


def _is_group_times_scale(factors: list[Node], raw: set[Node]) -> bool:
    """Loadings are scales too, for the many scores that they multiply."""
    few, many = sorted(sum(x.size for x in ancestors([factor]) if x.primitive is prim.INPUT) for factor in factors)
    return (factors[0] in raw) != (factors[1] in raw) or (factors[0] in raw and few <= _LONG < many)


def _is_scaled(bound: BoundModel, groups: list[Variable]) -> bool:
    ordered = ancestors(bound.terms.values())
    varying = dependents(ordered, bound.space.nodes)
    raw = {variable.node for variable in groups if not variable.transform or variable.size > _LONG}
    raw |= {
        node for variable, node in bound.constrained.items() if "zerosum" in variable.value.name and variable in groups
    }
    for node in ordered:
        free = [arg for arg in node.args if arg in varying]
        if (
            len(free) == 1
            and free[0] in raw
            and (node.primitive.is_move or node.primitive.is_product or node.primitive in (prim.CUMSUM, prim.SPARSE))
        ):
            raw.add(node)
        elif node.primitive.is_product and len(free) == 2 and _is_group_times_scale(free, raw):
            return True
    return False
