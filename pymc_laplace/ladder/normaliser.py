"""The prior's total mass, by which the density's integral is divided to give the evidence."""

import math

import numpy as np

from pymc_laplace.contracts.fit import Estimate
from pymc_laplace.contracts.target import Target
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.prior_mass import is_written_by_hand, log_mass, ordered_mass
from pymc_laplace.density.space import Variable
from pymc_laplace.errors import quoted
from pymc_laplace.methods.corrected.recentring import first_trial, recentred
from pymc_laplace.methods.gaussian.laplace import at_mode, rough_gaussian
from pymc_laplace.methods.gaussian.newton import climb
from pymc_laplace.methods.importance.adaptation import MOST_DIMENSIONS, adaptive_sample
from pymc_laplace.methods.importance.mixture import Mixture
from pymc_laplace.support.arrays import Array

_EFFECTIVE_DRAWS, _FEWEST_EFFECTIVE_DRAWS = 8_000, 100
"""Those aimed for and those needed, which bound the log mass's se by about 0.01 and 0.1."""
_MOST_INTEGRATED = 20
"""A hand-written prior on more parameters than this is taken to be normalised."""
_SIGNIFICANT = 3
"""A log mass within so many standard errors of zero does not show that a prior is unnormalised."""
_LARGEST_SE, _LARGEST_ORDERED_SE = 0.5, 0.02
"""Beyond the first, the integral may not exist. The second leaves room within the evidence's limit of 0.05."""
_FEW_DIMENSIONS = 4
"""In so few, adaptation finds the mass without recentring first."""


def log_prior_mass(bound: BoundModel, start: Array) -> tuple[Estimate, str]:
    """Its logarithm, or NaN and the reason. It belongs to the model, so it does not depend on the fit's seed."""
    if improper := [rv.name for rv in bound.graphs.improper]:
        return Estimate(), f"The prior of {quoted(improper)} is improper, so the evidence is undefined."
    known = {variable: _own_mass(bound, variable) for variable in bound.space.variables if not variable.is_discrete}
    parts, unknown = [], [variable for variable, mass in known.items() if mass is None]
    if unknown:
        prior = bound.prior_of(unknown)
        own = bound.space.coordinates(prior.space.variables)
        estimate = Estimate() if prior.space.is_discrete.any() else _integral(prior, start[own])
        is_taken_on_trust = prior.size > _MOST_INTEGRATED or abs(estimate.value) < _SIGNIFICANT * estimate.se
        if not (all(map(is_written_by_hand, unknown)) and is_taken_on_trust):
            known, parts = {v: mass for v, mass in known.items() if v not in prior.space.variables}, [estimate]
        if parts and not estimate.se < _LARGEST_SE:
            names = quoted([variable.name for variable in unknown])
            return Estimate(), f"The total mass of the prior of {names} could not be estimated. It may be improper."
    parts += filter(None, known.values())
    return Estimate(sum(part.value for part in parts), math.hypot(*(part.se for part in parts))), ""


def _own_mass(bound: BoundModel, variable: Variable) -> Estimate | None:
    if (exact := log_mass(bound, variable)) is not None:
        return Estimate(exact, 0.0)
    chances = ordered_mass(bound, variable, np.random.default_rng(0))
    if chances is None:
        return None
    se = chances.std(ddof=1) / chances.mean() / np.sqrt(len(chances))
    return Estimate(float(np.log(chances.mean())), float(se)) if se < _LARGEST_ORDERED_SE else None


def _integral(density: Target, start: Array) -> Estimate:
    rng, end = np.random.default_rng(0), climb(density, start)
    gaussian = at_mode(end) if end.is_maximum else rough_gaussian(density, end)
    if gaussian is None or density.size > MOST_DIMENSIONS:
        return Estimate()
    if density.size > _FEW_DIMENSIONS:
        gaussian = recentred(density, first_trial(density, gaussian, rng), rng)
    weights = adaptive_sample(density, Mixture.of([gaussian], [1.0], []), _EFFECTIVE_DRAWS, rng).sample.weights
    return weights.log_mean if weights.ess > _FEWEST_EFFECTIVE_DRAWS else Estimate()
