"""The first nodes: out along each hyperparameter's ridge, until the density is negligible.

A straight walk falls off a ridge that curves, as where two variances trade off. So wherever the density falls
otherwise than a Gaussian's, the other hyperparameters climb back towards their conditional mode before it ends.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_laplace.methods.importance.mixture import Component, Mixture, usual_degrees
from pymc_laplace.methods.nested.marginal import HyperNode
from pymc_laplace.methods.nested.peak import Peak
from pymc_laplace.methods.nested.surrogate import DEEP
from pymc_laplace.support.arrays import Array

_FIRST = 4.3
"""The first step, in sds. A Gaussian falls by 9 over it, so one node can end the walk."""
_GROWTH, _FARTHEST, _MOST_STEPS = 1.6, 200.0, 24
"""Steps lengthen geometrically, so a long tail takes few. One that outlasts so many sds or steps never ends."""
_QUADRATIC = 1.4
"""The factor within which both falls must be a Gaussian's for the ridge to count as straight."""
_DIFFERENCE, _MOST_CLIMBS = 0.3, 4
"""A step for slopes, in sds, that is wide enough to hide the marginal's tolerance; and a budget of climbs."""
_LIKELIHOOD_ROOM = 2.0
"""How far the likelihood along a ridge may plausibly rise above that at the posterior's mode."""
_ARM_SHARE, _ARM_WIDTH = 0.1, 0.7
"""The ridges' weight beside the peak's 1, which costs a tenth of the draws at most; and their width beside its."""
_ARM_OFFSET = 1 / 4
"""The share of a step at which its component is centred, since the mass lies at the near end."""
_MOST_VARIANCE_LOST = 0.9
"""A straight path may take this share of another scale's variance, which must stay positive."""
_SHORTENING, _LENGTHENING, _NEAR_VERTEX = 5, 4, (0.7, 1.4)
"""Factors within which a parabola is trusted. A trial this near its vertex has four fifths of its gain or more."""
_UNDERSAMPLED, _MOST_ADDED = 3.0, 4
"""A weight of e³ times the usual one is met too seldom to be seen; and a budget of components for each round."""


class _Stop(NamedTuple):
    point: Array
    fall: float


class Outline(NamedTuple):
    """A proposal's components for the long ridges; and whether every walk fell as on a Gaussian, to its end."""

    arms: list[Component]
    is_gaussian: bool


def outline(add: Callable[[Array], float], peak: Peak) -> Outline | None:
    """`add` evaluates and keeps a node. None if a ridge never ends."""
    size, arms, is_gaussian = len(peak.centre), list[Component](), True
    for axis, sign in itertools.product(range(size), (1, -1)):
        if (stops := _Walk(add, peak, axis, sign).run()) is None:
            return None
        arms += [_component(peak, *pair) for pair in itertools.pairwise(stops) if pair[0].fall < DEEP - 1]
        is_gaussian &= not stops
    total = sum(arm.weight for arm in arms)
    return Outline([Component(_ARM_SHARE * x.weight / total, x.mean, x.root, x.degrees) for x in arms], is_gaussian)


def covering(proposal: Mixture, nodes: list[HyperNode], peak: Peak) -> Mixture:
    """The proposal with components at any nodes that have mass which it hardly reaches."""
    hyper, logp = np.array([node.hyper for node in nodes]), np.array([node.logp for node in nodes])
    hyper, logp = hyper[logp > logp.max() - DEEP], logp[logp > logp.max() - DEEP]
    for _ in range(_MOST_ADDED):
        log_weights = logp - proposal.logq(hyper)
        worst = log_weights.argmax()
        if log_weights[worst] < log_weights[logp.argmax()] + _UNDERSAMPLED:
            break
        root = np.diag(np.hypot(peak.sd / 2, (hyper[worst] - peak.centre) / 4))
        share = _ARM_SHARE * np.exp((logp[worst] - logp.max()) / 4)
        added = Component(share, hyper[worst], root, usual_degrees(len(root)))
        proposal = Mixture(proposal.components, (*proposal.fixed, added))
    return proposal


def _component(peak: Peak, near: _Stop, far: _Stop) -> Component:
    """As wide as the peak across the ridge, and as long as the step along it."""
    step = far.point - near.point
    root = np.linalg.qr(np.vstack([_ARM_WIDTH * peak.root.T, step / 2]), mode="r").T
    return Component(np.exp(-near.fall / 2), near.point + _ARM_OFFSET * step, root, usual_degrees(len(step)))


class _Walk:
    def __init__(self, add: Callable[[Array], float], peak: Peak, axis: int, sign: int) -> None:
        self._add, self._peak, self._axis, self._model = add, peak, axis, peak.marginal.model
        covariance = peak.root @ peak.root.T
        self._direction = sign * covariance[axis] / np.sqrt(covariance[axis, axis])
        projection = np.eye(len(covariance)) - np.outer(peak.root[axis], peak.root[axis]) / covariance[axis, axis]
        values, vectors = np.linalg.eigh(projection)
        self._across = (peak.root @ vectors[:, values > 0.5]).T
        """Rows that span the other hyperparameters, in their conditional sds."""

    def _at(self, point: Array) -> _Stop:
        return _Stop(point, float(np.nan_to_num(self._peak.top.logp - self._add(point), nan=np.inf, posinf=np.inf)))

    def run(self) -> list[_Stop] | None:
        """The stops beyond the bulk."""
        half, first = (self._at(self._straight(length)) for length in (_FIRST / 2, _FIRST))
        ratios = np.array([half.fall, first.fall]) / (np.array([_FIRST / 2, _FIRST]) ** 2 / 2)
        if first.fall > DEEP and ((ratios > 1 / _QUADRATIC) & (ratios < _QUADRATIC)).all():
            return []
        stops, length = [self._climbed(first)], _FIRST
        while stops[-1].fall < DEEP:
            if length > _FARTHEST or len(stops) > _MOST_STEPS:
                return None
            off_line = stops[-1].point - self._straight(length)
            length *= _GROWTH
            stops.append(self._climbed(self._at(self._straight(length) + off_line)))
        return stops

    def _straight(self, length: float) -> Array:
        """As a scale shrinks, the others make up for its variance, so their path is straight in variances."""
        axis, is_scale, offset = self._axis, self._model.is_scale, length * self._direction
        if not (is_scale[axis] and offset[axis] < 0):
            return self._peak.centre + offset
        others = self._direction * np.expm1(2 * offset[axis]) / (2 * self._direction[axis])
        others = np.where(is_scale, np.log1p(np.maximum(2 * others, -_MOST_VARIANCE_LOST)) / 2, others)
        return self._peak.centre + np.where(np.arange(len(offset)) == axis, offset, others)

    def _climbed(self, stop: _Stop) -> _Stop:
        """Higher across the ridge, if it would otherwise end the walk and the prior alone does not."""
        for _ in range(_MOST_CLIMBS):
            if not (DEEP < stop.fall < np.inf and len(self._across)) or self._is_ended_by_prior(stop):
                break
            slopes = np.array([stop.fall - self._at(stop.point + _DIFFERENCE * row).fall for row in self._across])
            slopes = np.nan_to_num(slopes / _DIFFERENCE + _DIFFERENCE / 2, neginf=0)
            if slopes @ slopes < stop.fall - DEEP:  # twice what Newton's step promises
                break
            better = self._line_search(stop, slopes)
            if better.fall > stop.fall - 1:
                break
            stop = better
        return stop

    def _is_ended_by_prior(self, stop: _Stop) -> bool:
        alone = np.where(np.arange(len(stop.point)) == self._axis, stop.point, self._peak.centre)
        centre, *others = self._model.hyper_prior(np.array([self._peak.centre, alone, stop.point]))
        return bool(centre - max(others) > DEEP + _LIKELIHOOD_ROOM)

    def _line_search(self, stop: _Stop, slopes: Array) -> _Stop:
        """Newton's step, no longer than would reach the peak's height; then the vertex of a parabola."""
        decrement = slopes @ slopes
        length = min(1.0, 2 * stop.fall / decrement)
        trial = self._at(stop.point + length * slopes @ self._across)
        bend = (trial.fall - stop.fall + length * decrement) / length**2
        longest = _LENGTHENING * length
        vertex = float(np.clip(decrement / (2 * bend), length / _SHORTENING, longest)) if bend > 0 else longest
        if _NEAR_VERTEX[0] * length < vertex < _NEAR_VERTEX[1] * length:
            return trial
        return min(trial, self._at(stop.point + vertex * slopes @ self._across), key=lambda s: s.fall)
