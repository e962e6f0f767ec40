"""Intervals that a node's values lie in. They let checks such as `0 <= sigmoid(x) <= 1` fold away."""

import math
import operator

import numpy as np

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.intervals import FINITE, UNKNOWN, Interval
from pymc_laplace.tape.node import Node, compact
from pymc_laplace.tape.primitives import Primitive

_EXACT_INTEGERS = 2**53
"""Floats hold every integer below this."""


def bounds(node: Node) -> tuple[float, float]:
    """The ends of `interval`."""
    return interval(node)[:2]


def interval(node: Node, if_defined: bool = False) -> Interval:
    """With `if_defined`, on the premise that nothing is NaN, and that only a logarithm makes finite values infinite."""
    key, pending = (Interval, if_defined), [node]
    while key not in node.facts:
        last = pending[-1]
        needed = [arg for arg in last.args if key not in arg.facts and not _is_matrix_of(arg, last)]
        if needed and last.dtype == float and last.primitive.interval:
            pending += needed
            continue
        if key not in pending.pop().facts:
            last.facts[key] = _interval(last, if_defined)
    return node.facts[key]


def _is_matrix_of(arg: Node, node: Node) -> bool:
    return arg.is_constant and node.primitive is prim.MATMUL


def _interval(node: Node, if_defined: bool) -> Interval:
    if node.is_constant:
        return _of_constant(node)
    if node.dtype != float:
        return Interval(0.0, 1.0) if node.dtype == bool else FINITE
    if node.primitive is prim.INPUT:
        return node.facts[Interval]
    if source := _indexed(node):  # an index out of range gives NaN
        return interval(source, if_defined)._replace(may_be_nan=not if_defined)
    if not node.primitive.interval:
        return FINITE if if_defined else UNKNOWN
    args = [_of_matrix(arg.data) if _is_matrix_of(arg, node) else interval(arg, if_defined) for arg in node.args]
    found = node.primitive.interval(*args, *([_of_matrix(node.data.data)] if node.primitive is prim.SPARSE else []))
    if if_defined:
        is_finite = all(arg.is_bounded for arg in args) and node.primitive not in (prim.LOG, prim.LOG1P, prim.LOG1MEXP)
        found = (
            Interval(max(found.low, FINITE.low), min(found.high, FINITE.high)) if is_finite else Interval(*found[:2])
        )
    return found._replace(high=1.0) if softmax_axes(node) else found


def _indexed(node: Node) -> Node | None:
    """The array of which the node takes some elements at run time."""
    return node.args[0].args[0] if node.primitive is prim.ITEM and node.args[0].data.reach else None


def has_a_domain(node: Node) -> bool:
    """Whether it may be NaN where its arguments are defined."""
    if node.dtype != float or not node.args or node.primitive.is_linear or node.primitive.is_product:
        return False
    if _indexed(node) or (node.primitive is prim.OPAQUE and node.data.reach):
        return False
    rule = node.primitive.interval
    return not rule or rule(*(interval(arg, if_defined=True) for arg in node.args)).may_be_nan


def _of_matrix(values: np.ndarray) -> Interval:
    """One pass over what may be the model's largest array, since a product's rule asks only whether it is finite."""
    with np.errstate(all="ignore"):
        return FINITE if np.isfinite(compact(values).sum()) else UNKNOWN


def _of_constant(node: Node) -> Interval:
    if not node.size:
        return UNKNOWN
    values = compact(node.data)
    low, high = float(values.min()), float(values.max())
    if node.dtype.kind in "iu" and max(-low, high) >= _EXACT_INTEGERS:
        return FINITE
    return UNKNOWN if math.isnan(low) else Interval(low, high)


def softmax_axes(node: Node) -> tuple[int, ...]:
    """The axes along which exp(x - logsumexp(x)) adds up to 1; none for any other node."""
    if node.primitive is not prim.EXP or node.args[0].primitive is not prim.SUB:
        return ()
    x, normaliser = node.args[0].args
    peak = peak_behind(normaliser)
    return peak.data if peak and peak.args[0] is x else ()


def peak_behind(node: Node) -> Node | None:
    """If `node` is m + log Σ exp(x - m), where m is the maximum of x along the same axes, that maximum."""
    if (
        node.primitive is not prim.ADD
        or node.args[0].primitive is not prim.FROZEN
        or node.args[0].args[0].primitive is not prim.PEAK
    ):
        return None
    (offset, inner), peak = node.args, node.args[0].args[0]
    for primitive in (prim.LOG, prim.SUM, prim.EXP):
        if inner.primitive != primitive or (primitive is prim.SUM and inner.data != peak.data):
            return None
        inner = inner.args[0]
    return peak if inner.primitive is prim.SUB and inner.args == (peak.args[0], offset) else None


def decide(primitive: Primitive, *args: Node, if_defined: bool = False) -> bool | None:
    """The outcome of a comparison or of a test for NaN or infinity, if the intervals settle it."""
    if primitive in (prim.GT, prim.GE):
        return decide(prim.LT if primitive is prim.GT else prim.LE, *args[::-1], if_defined=if_defined)
    left, right = interval(args[0], if_defined), interval(args[-1], if_defined)
    if primitive in (prim.IS_NAN, prim.IS_INF):
        return False if (left.is_bounded if primitive is prim.IS_INF else not left.may_be_nan) else None
    if primitive in (prim.EQ, prim.NEQ):
        return primitive is prim.NEQ if left.high < right.low or left.low > right.high else None
    is_below = operator.lt if primitive is prim.LT else operator.le
    if not is_below(left.low, right.high):
        return False
    return True if is_below(left.high, right.low) and not (left.may_be_nan or right.may_be_nan) else None
