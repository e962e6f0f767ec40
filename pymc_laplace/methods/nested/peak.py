"""The mode of the hyperparameters' marginal density, by Newton's method on differences about an sd wide."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_laplace.methods.nested.marginal import HyperNode, NodeSource
from pymc_laplace.support.arrays import Array

_MOST_STEPS, _LONGEST_STEP, _LONGEST_IN_SDS = 30, 2.0, 50
"""A budget, and bounds on one step: a factor of e² on a scale, and the longer of the two on anything else."""
_SEARCH_WORK, _MOST_DRAWN, _MOST_TRIED = 2e7, 8, 3
"""Budgets in the search for other peaks: of work and of number for prior draws, and of starts that are climbed."""
_IRRELEVANT = 15.0
"""A peak this far down has 3e-7 of the density, and stays below the exempt mass even with 800 times the volume."""
_CLOSE = 0.5
"""In sds. The nodes only have to surround the mode."""
_NEAR = 3 * _CLOSE
"""In conditional sds. From here the search may soon end, so the correlations are worth their cost."""
_START_VALLEY, _PEAK_VALLEY, _DEEP_VALLEY = 2.0, 1.0, 7.5
"""Dips that set a start or a peak apart from the lower end, and from the higher one: the surrogate's `DEEP`."""
_CLEAR_SIGN = 4
"""In sds. Closer to zero, the nodes around the peak reach the other sign anyway."""
_FIRST_DIFFERENCE, _DIFFERENCE_IN_SDS = 0.15, 0.7
"""A guess until there are sds, and then a width that measures the bulk's curvature and not the marginal's noise."""
_WIDEST_FOR_SCALE, _DIFFERENCE_GROWTH = 0.5, 10
"""A log scale's density is far from quadratic over a wider difference. Any other may grow by this factor at once."""
_WIDEST_RESOLVING, _FINEST_RESOLVING = 3, 10
"""Differences between so many sds and one part in so many of an sd are trusted for the curvature."""
_RETRIES, _SHRINKAGE = 10, 8
"""A difference that meets an impossible point is cut by this factor, to about 1e-8 of itself at last."""
_LEAST_SCALE_BEND, _LEAST_CORRELATION_EIGENVALUE = 0.1, 0.02
"""Floors that bound the steps on a plateau: a log scale's sd is at most 3.2, and a correlation widens it 7 times."""
_LEAST_CHANGE = 1e-4
"""A smaller second difference of the log density counts as this, which bounds any other sd by 100 steps."""
_CHEAP_CORRELATIONS, _CORRELATIONS_EVERY = 1e7, 3
"""A budget of 0.01 s within which they are measured at each step, and how often they are otherwise."""
_BEYOND_QUADRATIC, _BELOW_POLE = 3, 0.47
"""A step of so many sds on a log scale takes the exact form, which has a pole at ½ and is cut off just below."""
_LENGTHS = (1, 0.4, 0.1)
"""Shares of a Newton step, tried in turn. Any short falling sequence would do."""


@dataclass(frozen=True)
class Peak[Source: NodeSource]:
    """θ = centre + root u is roughly standard normal in u. `drift` is the last step if the search did not settle."""

    marginal: Source
    centre: Array
    root: Array
    nodes: list[HyperNode]
    drift: Array | None = None

    @cached_property
    def sd(self) -> Array:
        return np.linalg.norm(self.root, axis=1)

    @cached_property
    def whitener(self) -> Array:
        return np.linalg.inv(self.root)

    @property
    def top(self) -> HyperNode:
        return max(self.nodes, key=lambda node: node.logp)


@dataclass(frozen=True)
class _Stencil:
    centre: HyperNode
    steps: Array
    sides: list[tuple[HyperNode, HyperNode]]

    @property
    def slope(self) -> Array:
        return np.array([up.logp - down.logp for up, down in self.sides]) / (2 * self.steps)

    @property
    def bend(self) -> Array:
        return np.array([2 * self.centre.logp - up.logp - down.logp for up, down in self.sides]) / self.steps**2


def find_peak[Source: NodeSource](marginal: Source, start: Array) -> Peak[Source] | None:
    """The peak's marginal is suited to its neighbourhood."""
    marginal = marginal.suited_to(start)
    centre, size = marginal(start), len(start)
    if centre is None or not size:
        return Peak(marginal, start, np.zeros((0, 0)), [centre]) if centre else None
    is_scale = marginal.model.is_scale
    steps, correlation = np.full(size, _FIRST_DIFFERENCE), np.eye(size)
    is_cheap = size * (size - 1) / 2 * marginal.model.cost < _CHEAP_CORRELATIONS
    for iteration in range(_MOST_STEPS):
        stencil = _stencil(marginal, centre, steps)
        if stencil is None:
            return None
        least_bend = np.where(is_scale, _LEAST_SCALE_BEND, _LEAST_CHANGE / stencil.steps**2)
        sd = 1 / np.sqrt(np.maximum(np.abs(stencil.bend), least_bend))
        is_near = np.abs(stencil.slope * sd).max() < _NEAR
        corners: list[HyperNode] = []
        if is_cheap or is_near or (iteration + 1) % _CORRELATIONS_EVERY == 0:
            correlation, corners = _correlation(marginal, stencil, sd)
        root = sd[:, None] * np.linalg.cholesky(np.linalg.inv(correlation))
        white = root.T @ stencil.slope
        nodes = [centre, *itertools.chain(*stencil.sides), *corners]
        is_resolved = (stencil.steps < _WIDEST_RESOLVING * sd).all() and (stencil.steps > sd / _FINEST_RESOLVING).all()
        is_hopeless = not any(node.is_converged for node in nodes)
        if is_near and (is_hopeless or (is_resolved and np.abs(white).max() < _CLOSE)):
            return Peak(marginal, centre.hyper + root @ white, root, nodes)
        step = _bounded(root @ white, is_scale, sd)
        found = _line_search(marginal, centre, step)
        best = max(nodes, key=lambda node: node.logp)
        if found is None and best is centre and is_resolved:
            return Peak(marginal, centre.hyper, root, nodes)
        marginal, centre = found or (marginal, best)
        steps = np.minimum(
            _DIFFERENCE_IN_SDS * sd, np.where(is_scale, _WIDEST_FOR_SCALE, _DIFFERENCE_GROWTH * stencil.steps)
        )
    return Peak(marginal, centre.hyper, root, nodes, step)


def all_peaks(first: Peak, starts: Array, prior: Array) -> list[Peak]:
    """Those that matter, from `starts`, sign changes and prior draws. Only a deep valley sets a peak apart, since
    shallow ones are crossed anyway."""
    marginal, sd, peaks = first.marginal, first.sd, [first]
    is_signed = ~marginal.model.is_scale & (np.abs(first.centre) > _CLEAR_SIGN * sd)
    flips = 1 - 2 * np.eye(len(sd))[is_signed]
    count = int(min(_SEARCH_WORK / marginal.model.cost, _MOST_DRAWN))
    drawn = prior[: count if count > 2 and len(sd) else 0]
    starts = np.vstack([starts, flips * first.centre, np.where(np.isfinite(drawn), drawn, first.centre)])
    nodes = sorted(filter(None, map(marginal, starts)), key=lambda node: -node.logp)
    for node in nodes[:_MOST_TRIED]:
        if all(_is_above(node, peak) or _is_beyond_valley(marginal, node, peak, _START_VALLEY) for peak in peaks):
            found = find_peak(marginal, node.hyper)
            if found is None or found.drift is not None:
                continue
            joined = [p for p in peaks if not _is_beyond_valley(marginal, found.top, p, _PEAK_VALLEY, _DEEP_VALLEY)]
            if all(_is_above(found.top, peak) for peak in joined):
                peaks = [*(peak for peak in peaks if not any(peak is other for other in joined)), found]
    best = max(peak.top.logp for peak in peaks)
    return [peak for peak in peaks if peak.top.logp > best - _IRRELEVANT]


def _is_above(node: HyperNode, peak: Peak) -> bool:
    """Then the peak is only a bump on the way there."""
    return node.logp > peak.top.logp + _START_VALLEY


def _is_beyond_valley(marginal: NodeSource, node: HyperNode, peak: Peak, depth: float, below_best: float = 0.0) -> bool:
    middle = marginal((node.hyper + peak.centre) / 2)
    low, high = sorted([node.logp, peak.top.logp])
    return middle is None or middle.logp < min(low - depth, high - below_best)


def _stencil(marginal: NodeSource, centre: HyperNode, steps: Array) -> _Stencil | None:
    steps, sides = steps.copy(), []
    for axis, unit in enumerate(np.eye(len(steps))):
        for _ in range(_RETRIES):
            up, down = (marginal(centre.hyper + sign * steps[axis] * unit) for sign in (1, -1))
            if up and down:
                sides.append((up, down))
                break
            steps[axis] /= _SHRINKAGE
        else:
            return None
    return _Stencil(centre, steps, sides)


def _correlation(marginal: NodeSource, stencil: _Stencil, sd: Array) -> tuple[Array, list[HyperNode]]:
    """The negative Hessian in units of `sd`, made positive definite, and the nodes that it took."""
    matrix, corners, centre = np.eye(len(sd)), [], stencil.centre
    for i, j in itertools.combinations(range(len(sd)), 2):
        up_i, up_j = stencil.sides[i][0], stencil.sides[j][0]
        if corner := marginal(up_i.hyper + up_j.hyper - centre.hyper):
            change = up_i.logp + up_j.logp - corner.logp - centre.logp
            matrix[i, j] = matrix[j, i] = change * sd[i] * sd[j] / (stencil.steps[i] * stencil.steps[j])
            corners.append(corner)
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(np.abs(values), _LEAST_CORRELATION_EIGENVALUE)) @ vectors.T, corners


def _bounded(step: Array, is_scale: Array, sd: Array) -> Array:
    """For a log scale s, the density is near -n s - S exp(-2 s), whose mode this step reaches at once."""
    exact = -0.5 * np.log1p(-2 * np.minimum(step, _BELOW_POLE))
    exact = np.where(step > _BELOW_POLE, np.maximum(step, exact), exact)
    step = np.where(is_scale & (np.abs(step) > _BEYOND_QUADRATIC * sd), exact, step)
    excess = np.abs(step) / np.where(is_scale, _LONGEST_STEP, np.maximum(_LONGEST_STEP, _LONGEST_IN_SDS * sd))
    return step / max(1, excess.max())


def _line_search[Source: NodeSource](
    marginal: Source, centre: HyperNode, step: Array
) -> tuple[Source, HyperNode] | None:
    """A higher node, from a marginal that is suited to it."""
    for hyper in centre.hyper + np.outer(_LENGTHS, step):
        suited = marginal.suited_to(hyper)
        trial = suited(hyper)
        if trial and trial.logp > centre.logp:
            return suited, trial
    return None
