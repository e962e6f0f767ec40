"""The posterior's modes: which there are, and which are only copies of one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_laplace import diagnosis, progress
from pymc_laplace.arrays import Array
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.space import Function
from pymc_laplace.methods import modes
from pymc_laplace.methods.gaussian import Gaussian, at_mode, rough_gaussian
from pymc_laplace.methods.labels import Ordering, find_ordering
from pymc_laplace.methods.mode import Climb, Ending, climb
from pymc_laplace.methods.proposal import Component
from pymc_laplace.methods.tails import wide_components
from pymc_laplace.methods.target import Restricted, Target, describe_modes

_RESTARTS, _CHEAP = 4, 1e6


@dataclass(frozen=True)
class Survey:
    """`peak` is the main mode, or where the search for one ended. The posterior is `copies` times `target`."""

    target: Target
    peak: Climb
    gaussians: list[Gaussian]
    shares: Array
    copies: int = 1
    tails: Sequence[Component] = ()
    is_complete: bool = True

    @property
    def complication(self) -> str:
        """What rules out a single Gaussian, if anything."""
        if not self.is_complete:
            return f"the posterior has more than the {len(self.shares)} modes that were found"
        if len(self.shares) > 1:
            return f"the posterior has {len(self.shares)} modes"
        return "the posterior has a tail far heavier than a Gaussian's" if self.tails else ""

    @property
    def note(self) -> str:
        found = [describe_modes(self.shares) if self.is_complete else f"at least {len(self.shares)} modes"]
        switched = [
            f"{self.copies} relabellings of a mixture, of which the draws follow one and the evidence counts all"
        ]
        parts = found * (len(self.shares) > 1) + switched * (self.copies > 1)
        return f"Found {'; '.join(parts)}." if parts else ""


def survey(
    bound: BoundModel, density: Density, start: Array, rng: np.random.Generator, thorough: bool = True
) -> Survey:
    """Unless `thorough`, other modes are looked for only where that is cheap."""
    progress.stage("Finding the mode")
    peak = _first_peak(bound, density, start, rng)
    if peak.ending is Ending.RISING or not (
        gaussian := at_mode(peak) if peak.is_maximum else rough_gaussian(density, peak)
    ):
        return Survey(density, peak, [], np.ones(1))
    if density.is_log_concave:
        return Survey(density, peak, [gaussian], np.ones(1))
    diagnosis.refuse_open_tails(bound, density.logp, peak.point, gaussian.sd, np.arange(density.size))
    if not thorough and density.cost > _CHEAP:
        return Survey(density, peak, [gaussian], np.ones(1))
    progress.stage("Looking for other modes")
    return _with_other_modes(bound, density, (peak, gaussian), rng)


def _with_other_modes(bound: BoundModel, density: Density, first: modes.Mode, rng: np.random.Generator) -> Survey:
    periodic = bound.space.coordinates(
        variable for variable in bound.space.variables if variable.transform_name == "circular"
    )
    search = modes.Search(
        density,
        first,
        partial(bound.prior_points, rng=rng),
        partial(_wrapped, periodic, first[0].point),
        density.sketch(rng),
    )
    is_complete = search.run(rng, density.has_mixture)
    found = modes.relevant(search.modes)[0]
    ordering = _ordering(bound, found, rng)
    found, shares = modes.relevant([mode for mode in found if ordering.holds(mode[0].point[None])[0]])
    peak = found[0][0]

    def is_inside(points: Array) -> Array:
        return ordering.holds(points) & (np.abs(points - peak.point)[:, periodic] <= np.pi).all(axis=1)

    gaussians = [Gaussian(_wrapped(periodic, peak.point, g.mean[None])[0], g.factor) for _, g in found]
    target: Target = Restricted(density, is_inside) if ordering.keys or len(periodic) else density
    return Survey(target, peak, gaussians, shares, ordering.copies, wide_components(target, gaussians[0]), is_complete)


def _first_peak(bound: BoundModel, density: Density, start: Array, rng: np.random.Generator) -> Climb:
    """A search can run into a spike or stall on a plateau beside a good mode, so it is tried from a few starts."""
    first = climb(density, start)
    diagnosis.refuse_if_improper(bound, density, first, np.arange(density.size))
    first = diagnosis.confirmed(bound, first, start)
    if first.is_maximum or density.is_log_concave or density.size > 100:
        return first
    drawn = bound.prior_points(_RESTARTS, rng)
    others = np.where(np.isfinite(drawn), drawn, start + rng.uniform(-1, 1, drawn.shape))
    for other in others[np.isfinite(density.logp(others))]:
        end = climb(density, other, most_steps=50)
        if end.is_maximum and (first.ending is Ending.RISING or end.logp > first.logp):
            return end
    return first


def _wrapped(periodic: Array, centre: Array, points: Array) -> Array:
    points = points.copy()
    points[:, periodic] = (points[:, periodic] - centre[periodic] + np.pi) % (2 * np.pi) - np.pi + centre[periodic]
    return points


def _ordering(bound: BoundModel, found: list[modes.Mode], rng: np.random.Generator) -> Ordering:
    values = Function(bound.space, list(bound.constrained.values())).flat
    return find_ordering(values, found, rng) if len(found) > 1 and bound.density.has_mixture else Ordering(values, [])
