"""The posterior's modes and ridges: which there are, and which modes are only copies of one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special

from pymc_laplace.checks.suspects import rank
from pymc_laplace.contracts.candidate import Regions
from pymc_laplace.contracts.target import Restricted, Target
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.rounding import Rounding
from pymc_laplace.density.space import Function
from pymc_laplace.ladder import diagnosis
from pymc_laplace.methods.gaussian.laplace import Gaussian, at_mode, rough_gaussian
from pymc_laplace.methods.gaussian.newton import TRIAL_STEPS, Climb, Ending, climb, head_start
from pymc_laplace.methods.modes.label_switching import Ordering, find_ordering
from pymc_laplace.methods.modes.mirrors import parting_planes, without_mirror_images
from pymc_laplace.methods.modes.ridges import Ridge, heavy_ridges, tail_regions
from pymc_laplace.methods.modes.search import Mode, Search, describe, mode_regions, relevant, weighed_log_masses
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_RESTARTS, _MOST_RESTARTED = 4, 100
"""A failed first search is tried again from so many prior draws, unless there are more parameters than this."""
_DEAR_HESSIAN, _NEAR_STEPS = 2e7, 4
"""From this cost times the parameters, a sample of the rows saves more than it takes to set up; and a budget."""
_CHEAP = 1e6
"""A budget: up to this cost of a density, a millisecond, even `method="gaussian"` looks for other modes."""
_FAR_IN_SDS, _FAR_IN_UNITS, _WEIGHTLESS = 8.0, 10.0, 60.0
"""Rounding is looked for only this far from the mode, and only at points that are not this far below it."""
_MOST_WEIGHED = 12
"""In more dimensions, the weights under a rough Gaussian would understate a mode's mass."""
_MOST_ROUNDING = 0.3
"""An error in the log density that would change a point's weight by a third."""


@dataclass(frozen=True)
class Survey:
    """`peak` is the main mode, or where the search for one ended. The posterior is `copies` times `target`."""

    target: Target
    peak: Climb
    gaussians: list[Gaussian]
    shares: Array
    copies: int = 1
    ridges: Sequence[Ridge] = ()
    is_complete: bool = True
    log_total: float = np.inf
    """The mass that `shares` are of, if it was measured."""

    @property
    def unseen(self) -> str:
        """What rules out every method."""
        return "" if self.is_complete else f"the posterior may have modes beyond the {len(self.shares)} found"

    @property
    def complication(self) -> str:
        """What rules out a single Gaussian, even with other shapes along its marginals."""
        if len(self.shares) > 1 and self.is_complete:
            return f"the posterior has {len(self.shares)} modes"
        is_curved = not all(ridge.is_straight for ridge in self.ridges)
        return self.unseen or ("the posterior has a long, curved ridge" if is_curved else "")

    @property
    def modes(self) -> Regions:
        return mode_regions(self.gaussians, self.shares)._replace(log_total=self.log_total)

    @property
    def regions(self) -> list[Regions]:
        if not self.gaussians:
            return []
        tails = tail_regions(self.ridges if self.is_complete else ())  # otherwise the main mode's share is unknown
        return [self.modes, tails._replace(masses=tails.masses * self.shares[0])]

    @property
    def note(self) -> str:
        found = [describe(self.shares) if self.is_complete else f"at least {len(self.shares)} modes"]
        switched = [
            f"{self.copies} relabellings of a mixture, of which the draws follow one and the evidence counts all"
        ]
        parts = found * (len(self.shares) > 1) + switched * (self.copies > 1)
        return f"Found {'; '.join(parts)}." if parts else ""


def survey(
    bound: BoundModel, density: Density, start: Array, mirrors: list[Array], rng: np.random.Generator, is_thorough: bool
) -> Survey:
    """It leaves out a mode's images under the `mirrors`. Unless `is_thorough`, it looks for others only if cheap."""
    progress.stage("Finding the mode")
    sketch = cache(partial(density.sketch, rng))
    guide = sketch() if density.cost * density.size > _DEAR_HESSIAN else None
    peak = _first_peak(bound, density, start, guide, rng)
    if peak.ending is Ending.RISING:
        diagnosis.refuse_unless_funnel(bound, bound.space, np.array([start, peak.point]), peak.involved)
        return Survey(density, peak, [], np.ones(1))
    gaussian = at_mode(peak) if peak.is_maximum else _rough_unless_rounding(density, peak)
    if gaussian is None:
        return Survey(density, peak, [], np.ones(1))
    if density.is_log_concave:
        return Survey(density, peak, [gaussian], np.ones(1))
    diagnosis.refuse_open_tails(bound, density.logp, peak.point, gaussian.sd, np.arange(density.size))
    if not is_thorough and density.cost > _CHEAP:
        return Survey(density, peak, [gaussian], np.ones(1))
    progress.stage("Looking for other modes")
    return _with_other_modes(bound, density, Mode(peak, gaussian), mirrors, sketch(), rng)


def _rough_unless_rounding(density: Density, end: Climb) -> Gaussian | None:
    """A search that runs into a funnel's tip may stall where the density is all rounding error."""
    return rough_gaussian(density, end) if Rounding(density)(end.point[None])[0] < _MOST_ROUNDING else None


def _with_other_modes(
    bound: BoundModel,
    density: Density,
    first: Mode,
    mirrors: list[Array],
    sketch: Density | None,
    rng: np.random.Generator,
) -> Survey:
    periodic = bound.space.coordinates(v for v in bound.space.variables if v.transform_name == "circular")
    target: Target = Restricted(density, partial(_is_above_rounding, Rounding(density), first))
    suspects = rank(target, first.gaussian, first.gaussian.sd, bound.space.owner_numbers, rng)
    wrap = partial(_wrapped, periodic, first.peak.point)
    search = Search(target, first, partial(bound.prior_points, rng=rng), wrap, sketch)
    is_complete = search.run(suspects.order, rng, density.has_mixture)
    found = relevant(search.modes)[0]
    ordering = _ordering(bound, found, rng)
    found = [mode for mode in found if ordering.holds(mode.peak.point[None])[0]]
    found, shares = relevant(without_mirror_images(found, mirrors))
    peak, planes = found[0].peak, parting_planes(target, found, mirrors)

    def is_inside(points: Array, logp: Array) -> Array:
        is_in_period = (np.abs(points - peak.point)[:, periodic] <= np.pi).all(axis=1)
        return ordering.holds(points) & is_in_period & (points @ planes.T > 0).all(axis=1)

    gaussians = [Gaussian(_wrapped(periodic, peak.point, g.mean[None])[0], g.factor) for _, g in found]
    target = Restricted(target, is_inside) if ordering.keys or len(periodic) or len(planes) else target
    log_total = np.inf
    if len(found) > 1 and density.size <= _MOST_WEIGHED and not all(mode.peak.is_maximum for mode in found):
        log_masses = weighed_log_masses(target, gaussians, rng)
        shares, log_total = special.softmax(log_masses), float(special.logsumexp(log_masses))
    progress.stage("Following the ridges")
    ridges = heavy_ridges(target, Mode(peak, gaussians[0]), suspects)
    return Survey(target, peak, gaussians, shares, ordering.copies, ridges, is_complete, log_total)


def _is_above_rounding(rounding: Rounding, mode: Mode, points: Array, logp: Array) -> Array:
    """False where a density that would carry weight is only the rounding error of huge terms."""
    offsets = np.abs(points - mode.peak.point)
    is_far = (offsets > np.maximum(_FAR_IN_SDS * mode.gaussian.sd, _FAR_IN_UNITS)).any(axis=1)
    doubtful = np.flatnonzero(is_far & (logp > mode.peak.logp - _WEIGHTLESS - points.shape[1]))
    is_sound = np.ones(len(points), bool)
    if len(doubtful):
        is_sound[doubtful] = rounding(points[doubtful]) < _MOST_ROUNDING
    return is_sound


def _first_peak(
    bound: BoundModel, density: Density, start: Array, sketch: Density | None, rng: np.random.Generator
) -> Climb:
    """A search can run into a spike or stall on a plateau beside a good mode, so it is tried from a few starts."""
    first = climb(density, head_start(density, sketch, start), most_steps=_NEAR_STEPS) if sketch else None
    if first and first.is_maximum and first.logp > density.logp(start[None])[0]:
        return first
    first = climb(density, start)  # the whole way there is what shows a run-off
    diagnosis.refuse_if_improper(bound, density, first, np.arange(density.size))
    first = diagnosis.confirmed(bound, first, start)
    if first.is_maximum or density.is_log_concave or density.size > _MOST_RESTARTED:
        return first
    drawn = bound.prior_points(_RESTARTS, rng)
    others = np.where(np.isfinite(drawn), drawn, start + rng.uniform(-1, 1, drawn.shape))
    for other in others[np.isfinite(density.logp(others))]:
        end = climb(density, other, most_steps=TRIAL_STEPS)
        if end.is_maximum and (first.ending is Ending.RISING or end.logp > first.logp):
            return end
    return first


def _wrapped(periodic: Array, centre: Array, points: Array) -> Array:
    points = points.copy()
    points[:, periodic] = (points[:, periodic] - centre[periodic] + np.pi) % (2 * np.pi) - np.pi + centre[periodic]
    return points


def _ordering(bound: BoundModel, found: list[Mode], rng: np.random.Generator) -> Ordering:
    values = Function(bound.space, list(bound.constrained.values())).flat
    return find_ordering(values, found, rng) if len(found) > 1 and bound.density.has_mixture else Ordering(values, [])
