"""Intervals that a node's values lie in. They let checks such as `0 <= sigmoid(x) <= 1` fold away."""

import math
import operator
from collections.abc import Callable

import numpy as np

from pymc_laplace.tape import intervals
from pymc_laplace.tape.intervals import FINITE, UNKNOWN, Interval
from pymc_laplace.tape.moves import MOVES
from pymc_laplace.tape.node import Node, compact

_EXACT_INTEGERS = 2**53
_RULES: dict[str, Callable[..., Interval]] = {
    **dict.fromkeys((*MOVES, "peak", "cast"), intervals.hull),
    **dict.fromkeys(("sum", "cumsum"), intervals.total),
    **dict.fromkeys(("matmul", "sparse"), intervals.finite_if_finite),
    **dict.fromkeys(("Tanh", "Erf", "Sin", "Cos", "Sign"), intervals.within_one),
    "frozen": lambda _: FINITE,
    "Add": intervals.add,
    "Sub": intervals.subtract,
    "Neg": intervals.negate,
    "Mul": intervals.multiply,
    "Reciprocal": intervals.reciprocal,
    "Sqr": intervals.square,
    "Sqrt": intervals.square_root,
    "Pow": intervals.power,
    "Abs": intervals.absolute,
    "Maximum": intervals.maximum,
    "Minimum": intervals.minimum,
    "Switch": intervals.switch,
    "Exp": intervals.exp,
    "Expm1": intervals.expm1,
    "Softplus": intervals.softplus,
    "Sigmoid": intervals.sigmoid,
    "Erfc": intervals.erfc,
    "Erfcx": intervals.erfcx,
    "Log": intervals.log,
    "Log1p": intervals.log1p,
    "Log1mexp": intervals.log1mexp,
    "GammaLn": intervals.finite_if_positive,
}


def bounds(node: Node) -> tuple[float, float]:
    """The ends of `interval`."""
    return interval(node)[:2]


def interval(node: Node, if_defined: bool = False) -> Interval:
    """With `if_defined`, on the premise that nothing is NaN, and that only a logarithm makes finite values infinite."""
    key, pending = (Interval, if_defined), [node]
    while key not in node.facts:
        last = pending[-1]
        needed = [arg for arg in last.args if key not in arg.facts and not _is_matrix_of(arg, last)]
        if needed and last.dtype == float and last.kind in _RULES:
            pending += needed
            continue
        if key not in pending.pop().facts:
            last.facts[key] = _interval(last, if_defined)
    return node.facts[key]


def _is_matrix_of(arg: Node, node: Node) -> bool:
    return arg.is_constant and node.kind == "matmul"


def _interval(node: Node, if_defined: bool) -> Interval:
    if node.is_constant:
        return _of_constant(node)
    if node.dtype != float:
        return Interval(0.0, 1.0) if node.dtype == bool else FINITE
    if node.kind == "input":
        return node.facts[Interval]
    if node.kind not in _RULES:
        return FINITE if if_defined else UNKNOWN
    args = [_of_matrix(arg.data) if _is_matrix_of(arg, node) else interval(arg, if_defined) for arg in node.args]
    found = _RULES[node.kind](*args, *([_of_matrix(node.data.data)] if node.kind == "sparse" else []))
    if if_defined:
        is_finite = all(arg.is_bounded for arg in args) and node.kind not in ("Log", "Log1p", "Log1mexp")
        found = (
            Interval(max(found.low, FINITE.low), min(found.high, FINITE.high)) if is_finite else Interval(*found[:2])
        )
    return found._replace(high=1.0) if softmax_axes(node) else found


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
    if node.kind != "Exp" or node.args[0].kind != "Sub":
        return ()
    x, normaliser = node.args[0].args
    peak = peak_behind(normaliser)
    return peak.data if peak and peak.args[0] is x else ()


def peak_behind(node: Node) -> Node | None:
    """If `node` is m + log Σ exp(x - m), where m is the maximum of x along the same axes, that maximum."""
    if node.kind != "Add" or node.args[0].kind != "frozen" or node.args[0].args[0].kind != "peak":
        return None
    (offset, inner), peak = node.args, node.args[0].args[0]
    for kind in ("Log", "sum", "Exp"):
        if inner.kind != kind or (kind == "sum" and inner.data != peak.data):
            return None
        inner = inner.args[0]
    return peak if inner.kind == "Sub" and inner.args == (peak.args[0], offset) else None


def decide(kind: str, *args: Node, if_defined: bool = False) -> bool | None:
    """The outcome of a comparison or of a test for NaN or infinity, if the intervals settle it."""
    if kind in ("GT", "GE"):
        return decide({"GT": "LT", "GE": "LE"}[kind], *args[::-1], if_defined=if_defined)
    left, right = interval(args[0], if_defined), interval(args[-1], if_defined)
    if kind in ("IsNan", "IsInf"):
        return False if (left.is_bounded if kind == "IsInf" else not left.may_be_nan) else None
    if kind in ("EQ", "NEQ"):
        return kind == "NEQ" if left.high < right.low or left.low > right.high else None
    is_below = operator.lt if kind == "LT" else operator.le
    if not is_below(left.low, right.high):
        return False
    return True if is_below(left.high, right.low) and not (left.may_be_nan or right.may_be_nan) else None
