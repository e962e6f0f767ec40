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
from pymc_laplace.tape.ranges import bounds, decide, interval

_CONNECTIVES = (prim.AND, prim.OR, prim.INVERT)
_CLOSE = 1e-3
"""A bound on |a - b| below this tests an equation. PyMC's tolerances are at most 1e-4."""
_PROBE_SCALES = np.array([0.3, 1.0, 1.0, 3.0])
"""The sds of the random points at which an identity is tested. An analytic one that holds at one holds at all."""


def constraints(check: Node) -> list[Node]:
    """Boolean arrays, all of whose elements are true exactly where the check holds."""
    if constraints not in check.facts:
        unsettled = [x for x in dict.fromkeys(_conjuncts(check.args[0])) if not outcome(x)]
        identities = _by_construction(unsettled)
        check.facts[constraints] = [x for x in unsettled if x not in identities]
    return check.facts[constraints]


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


def outcome(condition: Node) -> bool | None:
    """What all its elements are wherever its operands are defined, as for `sigmoid(x) >= 0`, if that is settled."""
    if condition.is_constant:
        return None if condition.uniform is None else bool(condition.uniform)
    if condition.primitive in prim.PREDICATES:
        return decide(condition.primitive, *condition.args, if_defined=True)
    if condition.dtype != bool or not (condition.primitive.is_move or condition.primitive in _CONNECTIVES):
        return None
    outcomes = set(map(outcome, condition.args))
    if condition.primitive in (prim.AND, prim.OR) and (condition.primitive is prim.OR) in outcomes:
        return condition.primitive is prim.OR
    if len(outcomes) > 1 or None in outcomes:
        return None
    return outcomes.pop() != (condition.primitive is prim.INVERT)


def _by_construction(conditions: list[Node]) -> list[Node]:
    """Equations that hold identically, as for a zero-sum transform or a vector of probabilities.

    Beside such an equation, also the range of those probabilities, where they are differences of bounded functions.
    """
    equations = list(filter(_is_equation, conditions))
    ranges = [x for x in conditions if x.primitive in prim.COMPARISONS and all(map(_is_bounded_below, x.args))]
    return [*equations, *ranges] if equations and _always_hold([*equations, *ranges]) else []


def _is_equation(condition: Node) -> bool:
    """Whether it is, or is the main part of, `isclose`."""
    if condition.primitive in (prim.OR, prim.AND):
        return _is_equation(condition.args[0])
    return (
        condition.primitive is prim.LE
        and condition.args[0].primitive is prim.ABS
        and bounds(condition.args[1])[1] < _CLOSE
    )


def _is_bounded_below(node: Node) -> bool:
    return interval(node, if_defined=True).low >= -1


def _always_hold(conditions: list[Node]) -> bool:
    rng, inputs = np.random.default_rng(0), [node for node in ancestors(conditions) if node.primitive is prim.INPUT]
    noise = (rng.standard_normal((*node.shape, len(_PROBE_SCALES))) * _PROBE_SCALES for node in inputs)
    points = [node.data + np.moveaxis(offsets, -1, 0) for node, offsets in zip(inputs, noise, strict=True)]
    with failures.watching():
        return all(holds.all() for holds in Program(inputs, conditions)(*points))
