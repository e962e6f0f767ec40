"""Intervals that a node's values lie in. They let checks such as `0 <= sigmoid(x) <= 1` fold away."""

import math
import sys

from pymc_laplace.tape.moves import MOVES
from pymc_laplace.tape.node import Node, compact

type Interval = tuple[float, float]

TINY, HUGE = sys.float_info.min, sys.float_info.max
UNKNOWN = (-math.inf, math.inf)
_FIXED = {
    "input": (-HUGE, HUGE),
    "matmul": (-HUGE, HUGE),
    "sparse": (-HUGE, HUGE),
    "Sigmoid": (TINY, 1.0),
    "Erfc": (TINY, 2.0),
    "Erfcx": (TINY, HUGE),
    "Sqr": (0.0, math.inf),
    "Abs": (0.0, math.inf),
}


def bounds(node: Node, depth: int = 8) -> Interval:
    """As in exact arithmetic: the exponential of a finite number is positive and finite."""
    if node.is_constant:
        return _of_constant(node)
    if node.kind in _FIXED:
        return _FIXED[node.kind]
    if softmax_axes(node):
        return TINY, 1.0
    if depth == 0 or not (
        node.kind in MOVES or node.kind in ("Add", "Sub", "Neg", "Mul", "Exp", "Softplus", "Reciprocal")
    ):
        return UNKNOWN
    return _combine(node.kind, [bounds(arg, depth - 1) for arg in node.args])


def softmax_axes(node: Node) -> tuple[int, ...]:
    """The axes along which exp(x - logsumexp(x)) adds up to 1; none for any other node."""
    if node.kind != "Exp" or node.args[0].kind != "Sub":
        return ()
    x, normaliser = node.args[0].args
    peak = peak_behind(normaliser)
    return peak.data if peak and peak.args[0] is x else ()


def peak_behind(node: Node) -> Node | None:
    """If `node` is a log-sum-exp along axes, the maximum of its operand along them."""
    is_offset = node.kind == "Add" and node.args[0].kind == "frozen" and node.args[0].args[0].kind == "peak"
    return node.args[0].args[0] if is_offset else None


def _of_constant(node: Node) -> Interval:
    values = compact(node.data)
    low, high = (float(values.min()), float(values.max())) if node.size else UNKNOWN
    return UNKNOWN if math.isnan(low) else (low, high)


def _combine(kind: str, intervals: list[Interval]) -> Interval:
    (low, high), (other_low, other_high) = intervals[0], intervals[-1]
    if kind in MOVES:
        return min(low for low, _ in intervals), max(high for _, high in intervals)
    if kind in ("Exp", "Softplus"):
        return TINY if low > -math.inf else 0.0, max(high, HUGE)
    if kind == "Neg":
        return -high, -low
    if not all(map(math.isfinite, (low, high, other_low, other_high))):
        return UNKNOWN
    if kind == "Reciprocal":
        return (TINY, HUGE) if low > 0 else UNKNOWN
    if kind == "Mul":
        ends = [a * b for a in (low, high) for b in (other_low, other_high)]
        ends = [max(end, TINY) for end in ends] if min(low, other_low) > 0 else ends
    else:
        ends = [low + other_low, high + other_high] if kind == "Add" else [low - other_high, high - other_low]
    return min(max(min(ends), -HUGE), HUGE), max(min(max(ends), HUGE), -HUGE)


def decide(kind: str, left: Node, right: Node) -> bool | None:
    """The outcome of a comparison, if the bounds settle it."""
    if kind in ("GT", "GE"):
        return decide({"GT": "LT", "GE": "LE"}[kind], right, left)
    (low, high), (other_low, other_high) = bounds(left), bounds(right)
    if kind == "LT":
        return True if high < other_low else False if low >= other_high > -math.inf else None
    if kind == "LE":
        return True if math.inf > high <= other_low else False if low > other_high else None
    return kind == "NEQ" if high < other_low or low > other_high else None
