"""The mass that a plain scalar distribution has in an interval, and its mean there, as graphs.

For the usual families, x p(x) is the mean times another density of the same family, the size-biased one. So the mean
in an interval is the whole mean times a ratio of two masses. Any other family is integrated or summed numerically.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

type Bound = Any | None
"""An end of an interval, or None if there is none. The lower end is left out, and the upper end included."""

_STEP = 1 / 10
_GRID = np.arange(-3, 4.2, _STEP)
_DISTANCES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WIDTHS = _STEP * np.pi / 2 * np.cosh(_GRID) * _DISTANCES
"""The exp-sinh rule on a half line. Its nodes run from 1e-7 to 1e20, which takes in tails as heavy as x^-2.2."""
_TERMS = 512
"""How many values of a discrete distribution are summed, around its centre."""
_MOST_ERROR = 1e-3
"""The share of the mass or of the mean that the numerical rules may miss. It is below the draws' own error."""
_NEGLIGIBLE = np.log(1e-12)
"""A part with less log mass adds nothing to a mean, and is where differences of distribution functions lose it."""


class Part(NamedTuple):
    log_mass: Any
    mean: Any

    def moment(self) -> Any:
        """What the part adds to the whole mean."""
        is_void = (self.log_mass < _NEGLIGIBLE) & (pt.isnan(self.mean) | pt.isinf(self.mean))
        return pt.switch(is_void, 0, pt.exp(self.log_mass) * self.mean)


def plain_part(rv: Any, low: Bound, high: Bound) -> Part:
    """The mean is NaN wherever it is infinite, or cannot be computed accurately."""
    op = rv.owner.op
    parameters = [parameter.astype("float64") for parameter in op.dist_params(rv.owner)]
    if rv.dtype.startswith("int"):
        low, high = (None if bound is None else pt.floor(bound) for bound in (low, high))
    if isinstance(op, pm.DiracDelta.rv_type):
        is_inside = pt.gt(parameters[0], _or(low, -np.inf)) & pt.le(parameters[0], _or(high, np.inf))
        return Part(pt.switch(is_inside, 0.0, -np.inf), parameters[0])
    if isinstance(op, pm.Normal.rv_type):
        return _normal_part(parameters[0], parameters[1], low, high)
    if isinstance(op, pm.LogNormal.rv_type):
        return _log_normal_part(parameters[0], parameters[1], low, high)
    if tails := _TAILS.get(type(op)):
        plain, biased = (_log_mass(partial(tails, order, *parameters), low, high) for order in (0, 1))
        return Part(plain, mean(rv) * pt.exp(biased - plain))
    return _numerical_part(rv, low, high)


def _or(bound: Bound, default: float) -> Any:
    return pt.constant(default, dtype="float64") if bound is None else bound


def _log_mass(log_tails: Callable[[Any], tuple[Any, Any]], low: Bound, high: Bound) -> Any:
    """From the log masses below and above a point. It subtracts the smaller pair, so that far tails stay exact."""

    def at(bound: Any) -> list[Any]:
        below, above = log_tails(bound)
        ends = [pt.switch(bound > 0, 0, -np.inf), pt.switch(bound > 0, -np.inf, 0)]
        return [pt.switch(pt.isinf(bound), end, tail) for end, tail in zip(ends, (below, above), strict=True)]

    if low is None:
        return pt.constant(0.0, dtype="float64") if high is None else at(high)[0]
    if high is None:
        return at(low)[1]
    (below_low, above_low), (below_high, above_high) = at(low), at(high)
    is_left = below_high < above_low
    larger, smaller = pt.switch(is_left, below_high, above_low), pt.switch(is_left, below_low, above_high)
    return pt.switch(larger > smaller, larger + pt.log(-pt.expm1(smaller - larger)), -np.inf)


def _normal_log_mass(mu: Any, sigma: Any, low: Bound, high: Bound) -> Any:
    return _log_mass(lambda x: (normal_lcdf(mu, sigma, x), normal_lcdf(-mu, sigma, -x)), low, high)


def _normal_part(mu: Any, sigma: Any, low: Bound, high: Bound) -> Part:
    log_mass = _normal_log_mass(mu, sigma, low, high)
    pushes = [0 if x is None else pt.exp(-(((x - mu) / sigma) ** 2) / 2 - log_mass) for x in (low, high)]
    return Part(log_mass, mu + sigma / np.sqrt(2 * np.pi) * (pushes[0] - pushes[1]))


def _log_normal_part(mu: Any, sigma: Any, low: Bound, high: Bound) -> Part:
    low, high = (None if bound is None else pt.log(pt.maximum(bound, 0)) for bound in (low, high))
    plain, biased = (_normal_log_mass(centre, sigma, low, high) for centre in (mu, mu + sigma**2))
    return Part(plain, pt.exp(mu + sigma**2 / 2 + biased - plain))


def _gamma_tails(order: Any, shape: Any, scale: Any, x: Any) -> tuple[Any, Any]:
    """The log masses up to `x` and above it: of the distribution at order 0, and of its size-biased one at order 1."""
    scaled = pt.maximum(x, 0) / scale
    return pt.log(pt.gammainc(shape + order, scaled)), pt.log(pt.gammaincc(shape + order, scaled))


def _exponential_tails(order: int, scale: Any, x: Any) -> tuple[Any, Any]:
    return _gamma_tails(order, 1.0, scale, x)


def _weibull_tails(order: int, shape: Any, scale: Any, x: Any) -> tuple[Any, Any]:
    return _gamma_tails(order / shape, 1.0, 1.0, (pt.maximum(x, 0) / scale) ** shape)


def _count_tails(count: Any, below: Any, above: Any) -> tuple[Any, Any]:
    """`count` is the number of possible values up to the point."""
    return pt.switch(count > 0, pt.log(below), -np.inf), pt.switch(count > 0, pt.log(above), 0)


def _poisson_tails(order: int, mu: Any, x: Any) -> tuple[Any, Any]:
    count = x + 1 - order
    return _count_tails(count, pt.gammaincc(count, mu), pt.gammainc(count, mu))


def _negative_binomial_tails(order: int, n: Any, p: Any, x: Any) -> tuple[Any, Any]:
    count = x + 1 - order
    return _count_tails(count, pt.betainc(n + order, count, p), pt.betainc(count, n + order, 1 - p))


def _geometric_tails(order: int, p: Any, x: Any) -> tuple[Any, Any]:
    return _negative_binomial_tails(0, 1.0 + order, p, x - 1)


def _binomial_tails(order: int, n: Any, p: Any, x: Any) -> tuple[Any, Any]:
    count = x + 1 - order
    below, above = pt.betainc(n - x, count, 1 - p), pt.betainc(count, n - x, p)
    return _count_tails(count, pt.switch(x < n, below, 1), pt.switch(x < n, above, 0))


_TAILS: dict[type, Callable[..., tuple[Any, Any]]] = {
    pm.Gamma.rv_type: _gamma_tails,
    pm.Exponential.rv_type: _exponential_tails,
    pm.Weibull.rv_type: _weibull_tails,
    pm.Poisson.rv_type: _poisson_tails,
    pm.NegativeBinomial.rv_type: _negative_binomial_tails,
    pm.Geometric.rv_type: _geometric_tails,
    pm.Binomial.rv_type: _binomial_tails,
}


def _numerical_part(rv: Any, low: Bound, high: Bound) -> Part:
    """The rule must reproduce the mass that the distribution function gives, and its far nodes must not matter."""
    log_mass = _log_mass(lambda x: (_unchecked(pm.logcdf, rv, x), _unchecked(pm.logccdf, rv, x)), low, high)
    start, stop, centre = _or(low, -np.inf), _or(high, np.inf), support_point(rv).astype("float64")
    if rv.dtype.startswith("int"):
        rules = [_sum_rule(centre, start, stop)]
    else:
        first, last = _support(rv)
        start, stop = pt.maximum(start, first), pt.minimum(stop, last)
        centre = pt.minimum(pt.maximum(centre, start), stop)
        scale = pt.exp(log_mass - _unchecked(pm.logp, rv, centre))
        rules = [_half_line_rule(centre, scale, end, sign) for end, sign in ((start, -1), (stop, 1))]
    mass = moment = spread = outermost = 0
    for points, widths in rules:
        weights = widths * pt.exp(_unchecked(pm.logp, rv, points) - log_mass)
        weights = pt.switch(pt.isnan(weights) | pt.isinf(weights), 0, weights)  # at an edge, or by overflow far out
        moments = weights * (points - centre)
        mass, moment, spread = mass + weights.sum(0), moment + moments.sum(0), spread + abs(moments).sum(0)
        outermost = outermost + abs(moments[-1])
    is_accurate = (abs(mass - 1) < _MOST_ERROR) & (outermost <= _MOST_ERROR * spread)
    return Part(log_mass, pt.switch(is_accurate, centre + moment / mass, np.nan))


def _sum_rule(centre: Any, start: Any, stop: Any) -> tuple[Any, Any]:
    """Consecutive values, placed so that the last one has weight only if later ones would too."""
    first = pt.maximum(pt.minimum(centre - _TERMS // 4, stop + 2 - _TERMS), start + 1)
    points = first + _leading(np.arange(_TERMS, dtype=float), first)
    return points, points <= stop


def _half_line_rule(centre: Any, scale: Any, end: Any, sign: int) -> tuple[Any, Any]:
    """Nodes from the centre to an end. Where that is finite, they are squeezed in before it."""
    distances, widths = (scale * _leading(values, scale) for values in (_DISTANCES, _WIDTHS))
    squeeze = 1 / (1 + distances / abs(end - centre))
    return centre + sign * distances * squeeze, widths * squeeze**2


def _leading(values: np.ndarray, like: Any) -> Any:
    return pt.constant(values.reshape(-1, *[1] * like.ndim))


def _support(rv: Any) -> list[Any]:
    """The ends that PyMC's default transform maps the real line between."""
    model = pm.Model(model=None)
    copy = model.register_rv(rv.owner.clone().outputs[rv.index], "outcome")
    ends = [pt.constant(end, dtype="float64") for end in (-np.inf, np.inf)]
    transform = model.rvs_to_transforms[copy]
    return [transform.backward(end, *rv.owner.inputs) for end in ends] if transform else ends


def _unchecked(function: Callable[..., Any], rv: Any, value: Any) -> Any:
    """PyMC's checks of parameters reduce over all rows, which would keep rows from being computed in blocks."""
    graph = function(rv, value, warn_rvs=False)
    own = ancestors([graph], [value, *rv.owner.inputs])
    checks = {v: v.owner.inputs[0] for v in own if v.owner and isinstance(v.owner.op, CheckParameterValue)}
    return checks.pop(graph) if list(checks) == [graph] else graph_replace(graph, checks, strict=False)
