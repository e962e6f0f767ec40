"""The prior's total mass, by which the density's integral is divided to give the evidence."""

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.prior_mass import log_mass
from pymc_laplace.errors import quoted
from pymc_laplace.methods import importance, stein
from pymc_laplace.methods.corrected import recentred
from pymc_laplace.methods.gaussian import at_mode, rough_gaussian
from pymc_laplace.methods.mode import climb
from pymc_laplace.methods.target import Estimate, Target

_EFFECTIVE_DRAWS = 8_000


def log_prior_mass(bound: BoundModel, start: Array) -> tuple[Estimate, str]:
    """Its logarithm, or NaN and the reason. It belongs to the model, so it does not depend on the fit's seed."""
    if improper := [rv.name for rv in bound.graphs.improper]:
        return Estimate(), f"The prior of {quoted(improper)} is improper, so the evidence is undefined."
    known = {variable: log_mass(bound, variable) for variable in bound.space.variables}
    unknown = [variable for variable, mass in known.items() if mass is None]
    if not unknown:
        return Estimate(sum(mass or 0 for mass in known.values()), 0.0), ""
    prior = bound.prior_of(unknown)
    estimate = _integral(prior, start[bound.space.coordinates(prior.space.variables)])
    if not estimate.se < 0.5:
        names = quoted([variable.name for variable in unknown])
        return Estimate(), f"A transform cuts the prior of {names}, and the mass that remains could not be estimated."
    others = sum(mass or 0 for variable, mass in known.items() if variable not in prior.space.variables)
    return Estimate(estimate.value + others, estimate.se), ""


def _integral(density: Target, start: Array) -> Estimate:
    rng, end = np.random.default_rng(0), climb(density, start)
    gaussian = at_mode(end) if end.is_maximum else rough_gaussian(density, end)
    if gaussian is None or density.size > importance.MOST_DIMENSIONS:
        return Estimate()
    if density.size > 4:
        gaussian = recentred(density, stein.probe(density, gaussian, stein.first_noise(density, rng)), rng).gaussian
    weights = importance.weighted_sample(
        density, importance.mixture_of([gaussian], [1.0]), _EFFECTIVE_DRAWS, rng
    ).weights
    return weights.log_mean if weights.ess > 100 else Estimate()
