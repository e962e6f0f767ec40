"""The mode of the hyperparameters' marginal density, by Newton's method on differences about an sd wide."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.inner import Integrator, Node

_MOST_STEPS, _LONGEST_STEP = 30, 2.0
_SEARCH_WORK, _MOST_TRIED, _DEEP_VALLEY = 2e7, 3, 7.5
_CLOSE = 0.5
"""In sds. The nodes only have to surround the mode."""


@dataclass(frozen=True)
class Peak:
    """θ = centre + root u is roughly standard normal in u. `drift` is the last step if the search did not settle."""

    centre: Array
    root: Array
    nodes: list[Node]
    drift: Array | None = None

    @property
    def top(self) -> Node:
        return max(self.nodes, key=lambda node: node.logp)


@dataclass(frozen=True)
class _Stencil:
    centre: Node
    steps: Array
    sides: list[tuple[Node, Node]]

    @property
    def slope(self) -> Array:
        return np.array([up.logp - down.logp for up, down in self.sides]) / (2 * self.steps)

    @property
    def bend(self) -> Array:
        return np.array([2 * self.centre.logp - up.logp - down.logp for up, down in self.sides]) / self.steps**2


def find_peak(integrate: Integrator, start: Array) -> Peak | None:
    centre, size = integrate(start, recalibrate=True), len(start)
    if centre is None or not size:
        return Peak(start, np.zeros((0, 0)), [centre]) if centre else None
    is_scale, steps, correlation = integrate.model.is_scale, np.full(size, 0.15), np.eye(size)
    is_cheap = size * (size - 1) / 2 * integrate.model.cost < 1e7
    for iteration in range(_MOST_STEPS):
        stencil = _stencil(integrate, centre, steps)
        if stencil is None:
            return None
        sd = 1 / np.sqrt(np.maximum(np.abs(stencil.bend), np.where(is_scale, 0.1, 1e-4 / stencil.steps**2)))
        is_near = np.abs(stencil.slope * sd).max() < 3 * _CLOSE
        corners: list[Node] = []
        if is_cheap or is_near or iteration % 3 == 2:
            correlation, corners = _correlation(integrate, stencil, sd)
        root = sd[:, None] * np.linalg.cholesky(np.linalg.inv(correlation))
        white = root.T @ stencil.slope
        nodes = [centre, *itertools.chain(*stencil.sides), *corners]
        is_resolved = (stencil.steps < 3 * sd).all() and (stencil.steps > sd / 10).all()
        if is_near and is_resolved and np.abs(white).max() < _CLOSE:
            return Peak(centre.hyper + root @ white, root, nodes)
        step = _bounded(root @ white, is_scale, sd)
        better = _line_search(integrate, centre, step) or max(nodes, key=lambda node: node.logp)
        if better is centre and is_resolved:
            return Peak(centre.hyper, root, nodes)
        centre, steps = better, np.where(is_scale, np.minimum(0.7 * sd, 0.5), np.minimum(0.7 * sd, 10 * stencil.steps))
    return Peak(centre.hyper, root, nodes, step)


def other_peaks(integrate: Integrator, first: Peak, prior: Callable[[int], Array]) -> list[Peak]:
    """Peaks beyond a deep valley, from sign changes and prior draws. Shallow valleys are crossed anyway."""
    sd, is_scale, peaks = np.linalg.norm(first.root, axis=1), integrate.model.is_scale, [first]
    flips = 1 - 2 * np.eye(len(sd))[~is_scale & (np.abs(first.centre) > 4 * sd)]
    drawn = prior(count) if (count := int(min(_SEARCH_WORK / integrate.model.cost, 8))) > 2 and len(sd) else flips[:0]
    starts = [*flips * first.centre, *np.where(np.isfinite(drawn), drawn, first.centre)]
    nodes = sorted(filter(None, map(integrate, starts)), key=lambda node: -node.logp)
    for node in nodes[:_MOST_TRIED]:
        if all(_is_beyond_valley(integrate, node, peak, 2.0) for peak in peaks):
            found = find_peak(integrate, node.hyper)
            if (
                found
                and found.drift is None
                and all(_is_beyond_valley(integrate, found.top, peak, 1.0, _DEEP_VALLEY) for peak in peaks)
            ):
                peaks.append(found)
    return [peak for peak in peaks[1:] if peak.top.logp > first.top.logp - 15]


def _is_beyond_valley(integrate: Integrator, node: Node, peak: Peak, depth: float, below_best: float = 0.0) -> bool:
    middle = integrate((node.hyper + peak.centre) / 2)
    low, high = sorted([node.logp, peak.top.logp])
    return middle is None or middle.logp < min(low - depth, high - below_best)


def _stencil(integrate: Integrator, centre: Node, steps: Array) -> _Stencil | None:
    steps, sides = steps.copy(), []
    for axis, unit in enumerate(np.eye(len(steps))):
        for _ in range(10):
            up, down = (integrate(centre.hyper + sign * steps[axis] * unit) for sign in (1, -1))
            if up and down:
                sides.append((up, down))
                break
            steps[axis] /= 8
        else:
            return None
    return _Stencil(centre, steps, sides)


def _correlation(integrate: Integrator, stencil: _Stencil, sd: Array) -> tuple[Array, list[Node]]:
    """The negative Hessian in units of `sd`, made positive definite, and the nodes that it took."""
    matrix, corners, centre = np.eye(len(sd)), [], stencil.centre
    for i, j in itertools.combinations(range(len(sd)), 2):
        up_i, up_j = stencil.sides[i][0], stencil.sides[j][0]
        if corner := integrate(up_i.hyper + up_j.hyper - centre.hyper):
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


def _line_search(integrate: Integrator, centre: Node, step: Array) -> Node | None:
    for length in (1, 0.4, 0.1):
        trial = integrate(centre.hyper + length * step, recalibrate=True)
        if trial and trial.logp > centre.logp:
            return trial
    return None
