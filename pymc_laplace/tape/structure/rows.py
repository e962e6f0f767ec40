"""A term of the log density as Σₙ f(ηₙ): an elementwise function of a few predictors that are affine in the inputs."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import PARAMETER_CHECK, add, apply, cast, is_check, multiply, negate, switch
from pymc_laplace.tape.moves import (
    SHORT_AXIS,
    broadcast,
    element_ids,
    fingerprint,
    gather,
    origins,
    reshape,
    slices_along,
)
from pymc_laplace.tape.node import Node, ancestors, constant, placeholder
from pymc_laplace.tape.ranges import interval
from pymc_laplace.tape.reductions import frozen
from pymc_laplace.tape.structure.constraints import all_of, constraints
from pymc_laplace.tape.structure.degree import degree_of

MOST_PREDICTORS = 3
"""A location, a scale and a shape. Quadrature over a row grows exponentially in their number."""


class NotRowwiseError(Exception):
    """The term couples its rows, or each row has too many predictors."""


@dataclass
class Predictor:
    """Row n's predictor is element `index[n]` of `source`; -1 marks rows that do not use it."""

    source: Node
    index: Array
    stand_in: Node

    @cached_property
    def node(self) -> Node:
        """Only once the rows are complete."""
        return gather([self.source], np.maximum(self.index, 0))


@dataclass
class Rows:
    """`output` is elementwise in the predictors' stand-ins."""

    degrees: dict[Node, int]
    predictors: list[Predictor] = field(default_factory=list)
    output: Node = field(init=False)
    _seen: dict[Hashable, Node] = field(default_factory=dict)

    @classmethod
    def of(cls, term: Node, degrees: dict[Node, int]) -> Rows:
        rows = cls(degrees)
        try:
            rows.output = broadcast(rows._at(term, np.arange(term.size)), (term.size,))
        except RecursionError as error:
            raise NotRowwiseError from error
        rows._seen.clear()
        return rows

    def _at(self, node: Node, index: Array) -> Node:
        if node not in self.degrees:
            return reshape(node, (1,)) if node.size == 1 else gather([node], np.maximum(index, 0))
        key = node, fingerprint(index)
        if key not in self._seen:
            self._seen[key] = self._expand(node, index)
        return self._seen[key]

    def _expand(self, node: Node, index: Array) -> Node:
        is_wrapper = (node.primitive.is_elementwise or node.primitive.is_move) and sum(
            arg in self.degrees for arg in node.args
        ) == 1
        if is_check(node) and node.args[0] in self.degrees:
            return self._checked(node, index)
        if self.degrees[node] == 1 and not is_wrapper:
            return self._predictor(node, index)
        if node.primitive.is_elementwise:
            return apply(node.data, *(self._at(arg, _broadcast_index(node, arg, index)) for arg in node.args))
        if node.primitive.is_move:
            return self._move(node, index)
        if node.primitive in (prim.FROZEN, prim.CAST):
            inner = self._at(node.args[0], index)
            return frozen(inner) if node.primitive is prim.FROZEN else cast(inner, node.dtype)
        if node.primitive in (prim.SUM, prim.PEAK) and node.args[0].size <= SHORT_AXIS * node.size:
            ids = slices_along(node.args[0].shape, node.data)
            parts = [self._at(node.args[0], _follow(origin, index)) for origin in ids]
            return add(*parts) if node.primitive is prim.SUM else apply(ps.maximum, *parts)
        raise NotRowwiseError

    def _checked(self, check: Node, index: Array) -> Node:
        """A check fails for all rows at once, so one that constrains the inputs couples the rows."""
        conditions, inside = constraints(check), check.args[1]
        if any(condition in self.degrees for condition in conditions):
            raise NotRowwiseError
        rows = self._at(inside, _broadcast_index(check, inside, index))
        return switch(all_of(conditions), rows, reshape(check.args[2], ()))

    def _move(self, node: Node, index: Array) -> Node:
        result = None
        for arg, origin in zip(node.args, origins(node), strict=True):
            picked = _follow(origin, index)
            if picked.max(initial=-1) >= 0:
                part = self._at(arg, picked)
                result = part if result is None else switch(constant(picked >= 0), part, result)
        return result or constant(0.0)

    def _predictor(self, source: Node, index: Array) -> Node:
        for known in self.predictors:
            if known.source is source and ((known.index == index) | (known.index < 0) | (index < 0)).all():
                known.index = np.maximum(known.index, index)
                return known.stand_in
        if len(self.predictors) == MOST_PREDICTORS:
            raise NotRowwiseError
        stand_in = placeholder(np.broadcast_to(0.0, index.shape), interval(source, if_defined=True))
        self.predictors.append(Predictor(source, index, stand_in))
        return self.predictors[-1].stand_in


def _follow(origin: Array, index: Array) -> Array:
    return np.where(index < 0, -1, origin.take(index))


def _broadcast_index(node: Node, arg: Node, index: Array) -> Array:
    if arg.shape == node.shape or arg.size == 1:
        return index if arg.size > 1 else np.minimum(index, 0)
    return _follow(np.broadcast_to(element_ids(arg.shape), node.shape), index)


def summands(term: Node, degrees: dict[Node, int]) -> Iterator[Node]:
    """Arrays whose elements add up to the term's, with sums over rows undone. `degrees` gains the new nodes."""
    return (_with_degrees(part, degrees) for part in _summands(term, degrees))


def _with_degrees(part: Node, degrees: dict[Node, int]) -> Node:
    for node in ancestors([part], degrees):
        if node not in degrees and any(arg in degrees for arg in node.args):
            degrees[node] = degree_of(node, degrees)
    return part


def _outermost_check(term: Node, degrees: dict[Node, int]) -> Node | None:
    """The term as a check of its whole self. PyMC adds a transform's Jacobian to the checked density."""
    if term.primitive is prim.ADD and is_check(term.args[0]) and term.args[0].args[0] in degrees:
        condition, inside, failure = term.args[0].args
        term = apply(PARAMETER_CHECK, condition, add(inside, term.args[1]), failure)
    return term if is_check(term) and term.args[0].size == 1 else None


def _unchecked(check: Node, degrees: dict[Node, int]) -> Iterator[Node]:
    """In a sum, one impossible element is as good as all. So each constraint on the inputs can act row by row."""
    inside, failure = check.args[1], reshape(check.args[2], ())
    conditions = constraints(check) if check.args[0] in degrees else [check.args[0]]
    for condition in conditions:
        if condition in degrees and condition.shape == inside.shape:
            inside = switch(condition, inside, failure)
        else:
            yield switch(condition, 0, failure)
    yield inside


def _summands(term: Node, degrees: dict[Node, int]) -> Iterator[Node]:
    args = term.args
    if degrees.get(term, 0) <= 2:
        yield term
    elif term.primitive is prim.RESHAPE or (term.primitive is prim.SUM and term.size == 1):
        yield from summands(args[0], degrees)
    elif check := _outermost_check(term, degrees):
        for part in _unchecked(check, degrees):
            yield from summands(_with_degrees(part, degrees), degrees)
    elif term.size == 1 and term.primitive in (prim.ADD, prim.SUB, prim.NEG):
        for slot, arg in enumerate(args):
            is_negated = term.primitive is prim.NEG or (term.primitive is prim.SUB and slot == 1)
            yield from (negate(part) if is_negated else part for part in summands(arg, degrees))
    elif term.size == 1 and term.primitive is prim.MUL and not all(arg in degrees for arg in args):
        fixed, varying = sorted(args, key=lambda arg: arg in degrees)
        yield from (multiply(reshape(fixed, ()), part) for part in summands(varying, degrees))
    else:
        yield term
