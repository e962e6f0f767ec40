"""Interval arithmetic as in exact arithmetic: the exponential of a finite number is positive and finite."""

import math
import sys
from typing import NamedTuple

TINY, HUGE = sys.float_info.min, sys.float_info.max
"""These stand for the open ends of (0, ∞)."""


class Interval(NamedTuple):
    """Where the values lie that are numbers, and whether others may be NaN."""

    low: float
    high: float
    may_be_nan: bool = False

    @property
    def is_bounded(self) -> bool:
        return -math.inf < self.low and self.high < math.inf

    @property
    def is_finite(self) -> bool:
        return self.is_bounded and not self.may_be_nan


UNKNOWN, FINITE = Interval(-math.inf, math.inf, True), Interval(-HUGE, HUGE)


def _finite(value: float) -> float:
    return min(max(value, -HUGE), HUGE)


def hull(*parts: Interval) -> Interval:
    lows, highs, nans = zip(*parts, strict=True)
    return Interval(min(lows), max(highs), any(nans))


def switch(condition: Interval, chosen: Interval, otherwise: Interval) -> Interval:
    return hull(chosen, otherwise)


def maximum(left: Interval, right: Interval) -> Interval:
    return hull(left, right)._replace(low=max(left.low, right.low))


def minimum(left: Interval, right: Interval) -> Interval:
    return hull(left, right)._replace(high=min(left.high, right.high))


def negate(x: Interval) -> Interval:
    return Interval(-x.high, -x.low, x.may_be_nan)


def add(left: Interval, right: Interval) -> Interval:
    both = hull(left, right)
    if both.low == -math.inf and both.high == math.inf:
        return UNKNOWN
    low = both.low if both.low == -math.inf else _finite(left.low + right.low)
    high = both.high if both.high == math.inf else _finite(left.high + right.high)
    return Interval(low, high, both.may_be_nan)


def subtract(left: Interval, right: Interval) -> Interval:
    return add(left, negate(right))


def total(x: Interval) -> Interval:
    """Of a sum of one or more values."""
    low = x.low if x.low >= 0 else min(x.low, -HUGE)
    high = x.high if x.high <= 0 else max(x.high, HUGE)
    return Interval(low, high, add(x, x).may_be_nan)


def multiply(left: Interval, right: Interval) -> Interval:
    both = hull(left, right)
    if not both.is_bounded:
        return UNKNOWN
    ends = [_finite(a * b) for a in (left.low, left.high) for b in (right.low, right.high)]
    ends = [max(end, TINY) for end in ends] if both.low > 0 else ends
    return Interval(min(ends), max(ends), both.may_be_nan)


def finite_if_finite(*args: Interval) -> Interval:
    every = hull(*args)
    return FINITE._replace(may_be_nan=every.may_be_nan) if every.is_bounded else UNKNOWN


def absolute(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0.0), max(x.high, -x.low), x.may_be_nan)


def square(x: Interval) -> Interval:
    return multiply(absolute(x), absolute(x)) if x.is_bounded else Interval(0.0, math.inf, x.may_be_nan)


def square_root(x: Interval) -> Interval:
    return Interval(TINY if x.low > 0 else 0.0, max(x.high, 1.0), x.may_be_nan or x.low < 0)


def reciprocal(x: Interval) -> Interval:
    if x.low <= 0 or not x.is_bounded:
        return UNKNOWN
    return Interval(TINY, 1.0 if x.low >= 1 else HUGE, x.may_be_nan)


def power(base: Interval, exponent: Interval) -> Interval:
    return exp(multiply(log(base), exponent)) if base.low >= 0 else UNKNOWN


def exp(x: Interval) -> Interval:
    return softplus(x)._replace(high=1.0) if x.high <= 0 else softplus(x)


def expm1(x: Interval) -> Interval:
    high = max(x.high, HUGE) if x.high > 0 else -TINY if x.high < 0 else 0.0
    return Interval(-1.0, high, x.may_be_nan)


def softplus(x: Interval) -> Interval:
    return Interval(TINY if x.low > -math.inf else 0.0, max(x.high, HUGE), x.may_be_nan)


def sigmoid(x: Interval) -> Interval:
    return softplus(x)._replace(high=1.0)


def erfcx(x: Interval) -> Interval:
    return softplus(negate(x))


def erfc(x: Interval) -> Interval:
    return erfcx(x)._replace(high=2.0)


def within_one(x: Interval) -> Interval:
    return Interval(-1.0, 1.0, not x.is_finite)


def finite_if_positive(x: Interval) -> Interval:
    return finite_if_finite(x) if x.low > 0 else UNKNOWN


def log(x: Interval) -> Interval:
    low = 0.0 if x.low >= 1 else -HUGE if x.low > 0 else -math.inf
    return Interval(low, 0.0 if x.high <= 1 else max(x.high, HUGE), x.may_be_nan or x.low < 0)


def log1p(x: Interval) -> Interval:
    result = log(add(x, Interval(1.0, 1.0)))
    return result._replace(low=min(result.low, x.low), high=max(result.high, x.high))


def log1mexp(x: Interval) -> Interval:
    return log(negate(expm1(x)))
