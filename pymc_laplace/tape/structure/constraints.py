"""The conditions of a parameter check that can fail, and so bound the density's support."""

from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.tape import failures
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import apply
from pymc_laplace.tape.moves import reduce_axes, reshape
from pymc_laplace.tape.node import Node, ancestors, constant
from pymc_laplace.tape.program import Program
from pymc_laplace.tape.ranges import bounds, decide, has_a_domain, interval

_CONNECTIVES = (prim.AND, prim.OR, prim.INVERT)
_CLOSE = 1e-3
"""A bound on |a - b| below this tests an equation. PyMC's tolerances are at most 1e-4."""
_ROUNDING = 1e-10
"""An identity leaves less than this, even in a sum of a million values."""
_PROBE_SCALES = np.array([0.3, 1.0, 1.0, 3.0])
"""The sds of the random points at which an identity is tested. An analytic one that holds at one holds at all."""


def constraints(check: Node) -> list[Node]:
    """Boolean arrays, all of whose elements are true exactly where the check holds."""
    if constraints not in check.facts:
        conditions = unproved(check)
        ranges = _ranges_of_probabilities(conditions) if _identities(check) else []
        check.facts[constraints] = [x for x in conditions if x not in ranges]
    return check.facts[constraints]


def unproved(check: Node) -> list[Node]:
    """As `constraints`, with the inequalities that were only seen to hold at some points."""
    return [x for x in _unsettled(check) if x not in _identities(check)]


def all_of(conditions: Sequence[Node]) -> Node:
    scalars = (reshape(reduce_axes(prim.ALL, x, range(x.ndim), bool), ()) for x in conditions)
    return apply(ps.and_, constant(True), *scalars) if conditions else constant(True)


def _conjuncts(condition: Node) -> Iterator[Node]:
    is_join = condition.primitive is prim.GATHER and len(np.unique(condition.data)) == sum(
        x.size for x in condition.args
    )
    if condition.size and (
        is_join or condition.primitive in (prim.AND, prim.ALL, prim.RESHAPE, prim.TRANSPOSE, prim.BROADCAST)
    ):
        for arg in condition.args:
            yield from _conjuncts(arg)
    elif condition.size and not condition.uniform:
        yield condition


def _unsettled(check: Node) -> list[Node]:
    if _unsettled not in check.facts:
        conditions = dict.fromkeys(_conjuncts(check.args[0]))
        check.facts[_unsettled] = [x for x in conditions if not settles(x, True, check.args[1])]
    return check.facts[_unsettled]


def settles(condition: Node, outcome: bool, value: Node) -> bool:
    """Whether all its elements are `outcome` wherever `value` is defined."""
    if _outcome(condition) is not outcome:
        return False
    own = set(ancestors([condition])).difference(ancestors([value]))
    return not any(map(has_a_domain, own))


def _outcome(condition: Node) -> bool | None:
    """What all its elements are wherever its operands are defined, as for `sigmoid(x) >= 0`, if that is settled."""
    if condition.is_constant:
        return None if condition.uniform is None else bool(condition.uniform)
    if condition.primitive in prim.PREDICATES:
        return decide(condition.primitive, *condition.args, if_defined=True)
    if condition.dtype != bool or not (condition.primitive.is_move or condition.primitive in _CONNECTIVES):
        return None
    outcomes = set(map(_outcome, condition.args))
    if condition.primitive in (prim.AND, prim.OR) and (condition.primitive is prim.OR) in outcomes:
        return condition.primitive is prim.OR
    if len(outcomes) > 1 or None in outcomes:
        return None
    return outcomes.pop() != (condition.primitive is prim.INVERT)


def _identities(check: Node) -> list[Node]:
    """Equations that hold by construction, as for a zero-sum transform or a vector of probabilities."""
    if _identities not in check.facts:
        residuals = {x: residual for x in _unsettled(check) if (residual := _residual(x))}
        exact = [apply(ps.le, residual, _ROUNDING) for residual in residuals.values()]
        check.facts[_identities] = list(residuals) if exact and _always_hold([*residuals, *exact]) else []
    return check.facts[_identities]


def _ranges_of_probabilities(conditions: list[Node]) -> list[Node]:
    """Those that hold where probabilities are differences of bounded functions, as in an ordinal regression."""
    ranges = [x for x in conditions if x.primitive in prim.COMPARISONS and all(map(_is_bounded_below, x.args))]
    return ranges if ranges and _always_hold(ranges) else []


def _residual(condition: Node) -> Node | None:
    """|a - b|, if the condition is `isclose(a, b)` or its main part."""
    if condition.primitive in (prim.OR, prim.AND):
        return _residual(condition.args[0])
    is_bound = condition.primitive is prim.LE and condition.args[0].primitive is prim.ABS
    return condition.args[0] if is_bound and bounds(condition.args[1])[1] < _CLOSE else None


def _is_bounded_below(node: Node) -> bool:
    return interval(node, if_defined=True).low >= -1


def _always_hold(conditions: list[Node]) -> bool:
    rng, inputs = np.random.default_rng(0), [node for node in ancestors(conditions) if node.primitive is prim.INPUT]
    if any(node.dtype != float for node in inputs):  # nothing is analytic in a discrete value
        return False
    noise = (rng.standard_normal((*node.shape, len(_PROBE_SCALES))) * _PROBE_SCALES for node in inputs)
    points = [node.data + np.moveaxis(offsets, -1, 0) for node, offsets in zip(inputs, noise, strict=True)]
    with failures.watching():
        return all(holds.all() for holds in Program(inputs, conditions)(*points))
