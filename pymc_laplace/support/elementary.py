"""Exponentials and logarithms of long arrays, where most of a regression's time goes.

NumPy's are quick only with AVX-512. On other processors it takes one element at a time, so these polynomials, which are
accurate to a few ulps, take their place. The choice rests on an array's size alone, so that a seed reproduces.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from pymc_laplace.support.arrays import Array
from pymc_laplace.support.vectors import Vector, loop_of

FEWEST_ELEMENTS = 2**13
"""Compiling takes as long as NumPy does for some hundred such arrays, and most small fits have none."""
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469057e-4
"""ln 2 as a short fraction, whose multiples are exact, and the rest."""
_EXP_TERMS, _LOG_TERMS = {4: 8, 8: 14}, {4: 5, 8: 11}
"""By the bytes of a float. The first term left out is below its rounding error."""


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """By Horner's rule in x², whose two chains run side by side."""
    square, pairs = x * x, [a + b * x for a, b in zip(coefficients[::2], [*coefficients[1::2], 0], strict=False)]
    total = pairs.pop()
    for pair in reversed(pairs):
        total = total * square + pair
    return total


def _bits(value: float, like: Vector) -> int:
    return int(np.array(value, like.dtype).view(f"u{like.dtype.itemsize}"))


def _exp(x: Vector) -> Vector:
    """2ᵏ eʳ. The power comes in two halves, so that the product underflows and overflows as it should."""
    info = np.finfo(x.dtype)
    limit, rounder = (info.maxexp + info.nmant + 2) * math.log(2), 1.5 * 2.0**info.nmant
    x = x.where(">", limit, limit, x.where("<", -limit, -limit, x))
    shifted = x * math.log2(math.e) + rounder
    power = shifted - rounder
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    series = 1 + rest * _polynomial(rest, [1 / math.factorial(k) for k in range(1, _EXP_TERMS[x.dtype.itemsize])])
    biased = shifted.viewed() - (_bits(rounder, x) - 2 * (info.maxexp - 1))
    return series * ((biased >> 1) << info.nmant).viewed() * ((biased - (biased >> 1)) << info.nmant).viewed()


def _log_of_ratio(s: Vector) -> Vector:
    """ln((1 + s) / (1 - s)), for |s| ≤ 0.172."""
    return s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(_LOG_TERMS[s.dtype.itemsize])])


def _log(x: Vector) -> Vector:
    """Of 2ᵏ m, with m between √½ and √2. A subnormal number is first scaled up."""
    info, root = np.finfo(x.dtype), _bits(math.sqrt(0.5), x)
    unit = 2.0**info.nmant
    bits = x.where("<", info.tiny, x * unit, x).viewed() + (_bits(1, x) - root)
    bias = unit + info.maxexp - 1
    power = ((bits >> info.nmant) + _bits(unit, x)).viewed() - x.where("<", info.tiny, bias + info.nmant, bias)
    mantissa = ((bits & (2**info.nmant - 1)) + root).viewed()
    value = power * _LN2_HIGH + (power * _LN2_LOW + _log_of_ratio((mantissa - 1) / (mantissa + 1)))
    return x.where(">", 0, x.where("<", np.inf, value, x), x.where("==", 0, -np.inf, np.nan))


def _log1p(x: Vector) -> Vector:
    """What the sum loses to rounding is added back."""
    total = 1 + x
    lost = (x - (total - 1)) / total
    return _log(total) + lost.where("==", lost, lost, 0)


def _softplus(x: Vector) -> Vector:
    small, cut = _exp(x.where(">", 0, 0 - x, x)), math.sqrt(2) - 1
    ratio = small.where(">", cut, small - 1, small) / (small + small.where(">", cut, 3, 2))
    return x.where(">", 0, x, 0) + (small.where(">", cut, math.log(2), 0) + _log_of_ratio(ratio))


def _numpy_softplus(x: Array) -> Array:
    result = np.exp(x)
    np.log1p(result, out=result)
    return result if result.max(initial=0) < np.inf else np.where(result == np.inf, x, result)


def _numpy_sigmoid(x: Array) -> Array:
    result = np.negative(x)
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


@cache
def is_numpy_quick() -> bool:
    [used] = np.lib.introspect.opt_func_info("^log1p$", "float64")["log1p"].values()
    return not used["current"].startswith("baseline")


_loop = cache(loop_of)


def _evaluate(formula: Callable[[Vector], Vector], by_numpy: Callable[[Array], Array], x: Array) -> Array:
    if x.size < FEWEST_ELEMENTS or x.dtype not in (np.float32, np.float64) or is_numpy_quick():
        return by_numpy(x)
    result = np.empty_like(x)
    if result.strides != x.strides:
        x, source = np.empty_like(result), x
        x[...] = source
    _loop(formula, x.dtype)(x.ctypes.data, result.ctypes.data, x.size)
    return result


exp = partial(_evaluate, _exp, np.exp)
log = partial(_evaluate, _log, np.log)
log1p = partial(_evaluate, _log1p, np.log1p)
softplus = partial(_evaluate, _softplus, _numpy_softplus)
sigmoid = partial(_evaluate, lambda x: 1 / (1 + _exp(0 - x)), _numpy_sigmoid)
