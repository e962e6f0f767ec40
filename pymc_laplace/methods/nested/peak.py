"""The mode of the hyperparameters' marginal density, by Newton's method on differences about an sd wide."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_laplace.methods.nested.marginal import HyperNode, Marginal
from pymc_laplace.support.arrays import Array

_MOST_STEPS, _LONGEST_STEP = 30, 2.0
_SEARCH_WORK, _MOST_TRIED, _DEEP_VALLEY = 2e7, 3, 7.5
_IRRELEVANT = 15.0
_CLOSE = 0.5
"""In sds. The nodes only have to surround the mode."""


@dataclass(frozen=True)
class Peak:
    """θ = centre + root u is roughly standard normal in u. `drift` is the last step if the search did not settle."""

    marginal: Marginal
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


def find_peak(marginal: Marginal, start: Array) -> Peak | None:
    """The peak's marginal has the quadrature rules that suit its neighbourhood."""
    marginal = marginal.suited_to(start)
    centre, size = marginal(start), len(start)
    if centre is None or not size:
        return Peak(marginal, start, np.zeros((0, 0)), [centre]) if centre else None
    is_scale, steps, correlation = marginal.model.is_scale, np.full(size, 0.15), np.eye(size)
    is_cheap = size * (size - 1) / 2 * marginal.model.cost < 1e7
    for iteration in range(_MOST_STEPS):
        stencil = _stencil(marginal, centre, steps)
        if stencil is None:
            return None
        sd = 1 / np.sqrt(np.maximum(np.abs(stencil.bend), np.where(is_scale, 0.1, 1e-4 / stencil.steps**2)))
        is_near = np.abs(stencil.slope * sd).max() < 3 * _CLOSE
        corners: list[HyperNode] = []
        if is_cheap or is_near or iteration % 3 == 2:
            correlation, corners = _correlation(marginal, stencil, sd)
        root = sd[:, None] * np.linalg.cholesky(np.linalg.inv(correlation))
        white = root.T @ stencil.slope
        nodes = [centre, *itertools.chain(*stencil.sides), *corners]
        is_resolved = (stencil.steps < 3 * sd).all() and (stencil.steps > sd / 10).all()
        if is_near and is_resolved and np.abs(white).max() < _CLOSE:
            return Peak(marginal, centre.hyper + root @ white, root, nodes)
        step = _bounded(root @ white, is_scale, sd)
        better = _line_search(marginal, centre, step) or max(nodes, key=lambda node: node.logp)
        if better is centre and is_resolved:
            return Peak(marginal, centre.hyper, root, nodes)
        steps = np.minimum(0.7 * sd, np.where(is_scale, 0.5, 10 * stencil.steps))
        suited = marginal.suited_to(better.hyper) if iteration < _MOST_STEPS / 2 else marginal
        centre, marginal = better if suited is marginal else suited(better.hyper) or better, suited
    return Peak(marginal, centre.hyper, root, nodes, step)


def all_peaks(first: Peak, starts: Array, prior: Array) -> list[Peak]:
    """Those that matter, from `starts`, sign changes and prior draws. Only a deep valley sets a peak apart, since
    shallow ones are crossed anyway."""
    marginal, sd, peaks = first.marginal, first.sd, [first]
    is_signed = ~marginal.model.is_scale & (np.abs(first.centre) > 4 * sd)
    flips = 1 - 2 * np.eye(len(sd))[is_signed]
    count = int(min(_SEARCH_WORK / marginal.model.cost, 8))
    drawn = prior[: count if count > 2 and len(sd) else 0]
    starts = np.vstack([starts, flips * first.centre, np.where(np.isfinite(drawn), drawn, first.centre)])
    nodes = sorted(filter(None, map(marginal, starts)), key=lambda node: -node.logp)
    for node in nodes[:_MOST_TRIED]:
        if all(_is_beyond_valley(marginal, node, peak, 2.0) for peak in peaks):
            found = find_peak(marginal, node.hyper)
            has_settled = found is not None and found.drift is None
            if (
                found
                and has_settled
                and all(_is_beyond_valley(marginal, found.top, p, 1.0, _DEEP_VALLEY) for p in peaks)
            ):
                peaks.append(found)
    best = max(peak.top.logp for peak in peaks)
    return [peak for peak in peaks if peak.top.logp > best - _IRRELEVANT]


def _is_beyond_valley(marginal: Marginal, node: HyperNode, peak: Peak, depth: float, below_best: float = 0.0) -> bool:
    middle = marginal((node.hyper + peak.centre) / 2)
    low, high = sorted([node.logp, peak.top.logp])
    return middle is None or middle.logp < min(low - depth, high - below_best)


def _stencil(marginal: Marginal, centre: HyperNode, steps: Array) -> _Stencil | None:
    steps, sides = steps.copy(), []
    for axis, unit in enumerate(np.eye(len(steps))):
        for _ in range(10):
            up, down = (marginal(centre.hyper + sign * steps[axis] * unit) for sign in (1, -1))
            if up and down:
                sides.append((up, down))
                break
            steps[axis] /= 8
        else:
            return None
    return _Stencil(centre, steps, sides)


def _correlation(marginal: Marginal, stencil: _Stencil, sd: Array) -> tuple[Array, list[HyperNode]]:
    """The negative Hessian in units of `sd`, made positive definite, and the nodes that it took."""
    matrix, corners, centre = np.eye(len(sd)), [], stencil.centre
    for i, j in itertools.combinations(range(len(sd)), 2):
        up_i, up_j = stencil.sides[i][0], stencil.sides[j][0]
        if corner := marginal(up_i.hyper + up_j.hyper - centre.hyper):
            change = up_i.logp + up_j.logp - corner.logp - centre.logp
            matrix[i, j] = matrix[j, i] = change * sd[i] * sd[j] / (stencil.steps[i] * stencil.steps[j])
            corners.append(corner)
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(np.abs(values), 0.02)) @ vectors.T, corners


def _bounded(step: Array, is_scale: Array, sd: Array) -> Array:
    """For a log scale s, the density is near -n s - S exp(-2 s), whose mode this step reaches at once."""
    exact = -0.5 * np.log1p(-2 * np.minimum(step, 0.47))
    step = np.where(is_scale & (np.abs(step) > 3 * sd), np.where(step > 0.47, np.maximum(step, exact), exact), step)
    excess = np.abs(step) / np.where(is_scale, _LONGEST_STEP, np.maximum(_LONGEST_STEP, 50 * sd))
    return step / max(1, excess.max())


def _line_search(marginal: Marginal, centre: HyperNode, step: Array) -> HyperNode | None:
    for length in (1, 0.4, 0.1):
        trial = marginal(centre.hyper + length * step)
        if trial and trial.logp > centre.logp:
            return trial
    return None
