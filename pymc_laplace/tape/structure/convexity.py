"""Proofs of concavity, by the composition rules of convex analysis."""

from collections.abc import Sequence
from enum import Flag
from functools import reduce
from operator import and_

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import is_check
from pymc_laplace.tape.node import Node, ancestors, dependents
from pymc_laplace.tape.primitives import Form
from pymc_laplace.tape.ranges import bounds, peak_behind
from pymc_laplace.tape.structure.constraints import settles, unproved


class Curvature(Flag):
    UNKNOWN, CONVEX, CONCAVE, AFFINE = 0, 1, 2, 3

    def __neg__(self) -> Curvature:
        return {Curvature.CONVEX: Curvature.CONCAVE, Curvature.CONCAVE: Curvature.CONVEX}.get(self, self)


_RISING = {Form.CONVEX_RISING: Curvature.CONVEX, Form.CONCAVE_RISING: Curvature.CONCAVE}


def curvatures(outputs: Sequence[Node], inputs: Sequence[Node]) -> dict[Node, Curvature]:
    """The curvature in `inputs` of each node that depends on them."""
    ordered = ancestors(outputs)
    varying = dependents(ordered, inputs)
    known = dict.fromkeys(inputs, Curvature.AFFINE)
    for node in ordered:
        if node in varying and node not in known:
            known[node] = _curvature(node, known)
    return known


def is_concave(output: Node, inputs: Sequence[Node]) -> bool:
    return Curvature.CONCAVE in curvatures([output], inputs).get(output, Curvature.AFFINE)


def _curvature(node: Node, known: dict[Node, Curvature]) -> Curvature:
    form, args = node.primitive.form, [known.get(arg, Curvature.AFFINE) for arg in node.args]
    if peak := peak_behind(node):
        return Curvature.CONVEX & known[peak.args[0]]
    if form in (Form.MOVE, Form.SUM) or (node.primitive is prim.SWITCH and node.args[0] not in known):
        return reduce(and_, args)
    if node.primitive is prim.SWITCH:
        for outcome, slot in ((True, 1), (False, 2)):
            if settles(node.args[0], outcome, node.args[slot]):
                return args[slot]
    if slopes := node.primitive.slopes:
        return reduce(and_, (arg if slope > 0 else -arg for slope, arg in zip(slopes, args, strict=True)))
    if form is Form.PRODUCT:
        return _of_product(node, known)
    if form is Form.LINEAR and args[0] == Curvature.AFFINE:
        return Curvature.AFFINE
    if form in (Form.SQUARE, Form.CONVEX) and args[0] == Curvature.AFFINE:
        return Curvature.CONVEX
    if is_check(node):
        return _of_check(node, known)
    return _RISING.get(form, Curvature.UNKNOWN) & args[0]


def _of_check(node: Node, known: dict[Node, Curvature]) -> Curvature:
    """A concave function stays concave if it is -inf outside a convex set."""
    inside = known.get(node.args[1], Curvature.AFFINE)
    walls = [condition for condition in unproved(node) if condition in known]
    if not walls:
        return inside
    return inside & Curvature.CONCAVE if all(_is_convex_set(wall, known) for wall in walls) else Curvature.UNKNOWN


def _is_convex_set(condition: Node, known: dict[Node, Curvature]) -> bool:
    """Whether it says that a convex function lies below a concave one."""
    if condition.primitive not in (prim.LT, prim.LE, prim.GT, prim.GE):
        return False
    sides = [known.get(arg, Curvature.AFFINE) for arg in condition.args]
    below, above = sides if condition.primitive in (prim.LT, prim.LE) else sides[::-1]
    return Curvature.CONVEX in below and Curvature.CONCAVE in above


def _of_product(node: Node, known: dict[Node, Curvature]) -> Curvature:
    if all(arg in known for arg in node.args):
        return Curvature.UNKNOWN
    fixed, varying = sorted(node.args, key=lambda arg: arg in known)
    if known[varying] == Curvature.AFFINE:
        return Curvature.AFFINE
    low, high = bounds(fixed)
    return known[varying] if low >= 0 else -known[varying] if high <= 0 else Curvature.UNKNOWN
