"""The nested rung: split the model, and integrate the latent block out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_laplace import diagnosis, progress
from pymc_laplace.arrays import Array
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.latent import MOST_HYPERPARAMETERS, find_latent
from pymc_laplace.density.split import SplitModel
from pymc_laplace.memory import require_draws
from pymc_laplace.methods import modes
from pymc_laplace.methods.conditional import Exact
from pymc_laplace.methods.gaussian import at_mode
from pymc_laplace.methods.inner import Integrator
from pymc_laplace.methods.joint import whole
from pymc_laplace.methods.nested import nested_fit
from pymc_laplace.methods.outer import Peak, find_peak
from pymc_laplace.methods.target import Fit, Request, Section, Unsuited
from pymc_laplace.options import Options
from pymc_laplace.tape import NoDerivativeError


def integrate_out(
    bound: BoundModel, density: Density, start: Array, wanted: Array, options: Options, request: Request
) -> Fit:
    progress.stage("Finding the hyperparameters' mode")
    model = _split(bound, options)
    require_draws(request.count, density.size if request.with_logp else len(wanted))
    integrate, hyper = Integrator(model, start[model.latent_index]), model.chart.from_model(start[model.hyper_index])
    _require_even_weights(integrate, hyper, start[model.latent_index], 20, request)
    peak = _peak(bound, model, integrate, hyper)
    _require_even_weights(integrate, peak.centre, peak.top.mean, 2.5, request)

    def latent_prior(count: int) -> Array:
        return bound.prior_points(count, request.rng)[:, model.latent_index]

    def hyper_prior(count: int) -> Array:
        return model.chart.from_model(bound.prior_points(count, request.rng)[:, model.hyper_index])

    if not model.is_log_concave and _has_other_latent_modes(density, integrate, peak, latent_prior, request.rng):
        raise Unsuited("the latent block has several modes")
    try:
        fit = nested_fit(
            density, integrate, peak, hyper_prior, request, None if len(wanted) == density.size else wanted
        )
    except np.linalg.LinAlgError as error:
        raise Unsuited("the hyperparameters' density could not be interpolated") from error
    if not model.hyper.size and options.method == "auto" and not options.latent:
        return replace(fit, method="corrected")
    return replace(fit, notes=fit.notes | {"latent": ", ".join(variable.name for variable in model.latent.variables)})


def _split(bound: BoundModel, options: Options) -> SplitModel:
    latent = [v for v in bound.space.variables if v.name in options.latent] if options.latent else find_latent(bound)
    outside = bound.space.size - sum(variable.size for variable in latent)
    if not latent:
        raise Unsuited("the model has no latent block to integrate out")
    if outside > MOST_HYPERPARAMETERS:
        raise Unsuited(
            f"`latent` leaves {outside} hyperparameters, and at most {MOST_HYPERPARAMETERS} can be integrated over"
        )
    if any(variable.transform_name == "circular" for variable in bound.space.variables):
        raise Unsuited("a variable is periodic")
    try:
        return SplitModel(bound, latent)
    except NoDerivativeError as error:
        raise Unsuited("the latent block has no second derivative") from error


def _require_even_weights(integrate: Integrator, hyper: Array, start: Array, most: float, request: Request) -> None:
    """Terms that are neither Gaussian nor sites pass only by weights. Spare the work where those would collapse."""
    if integrate.model.is_gaussian_beside_sites or request.keeps_failures:
        return
    conditional = integrate.model.given(hyper)
    end = integrate.latent_mode(conditional, start)
    if end and end.is_maximum:
        points, logq = at_mode(end).sample(100, request.rng)
        if not np.std(Exact(conditional).logp(points) - logq) < most:
            raise Unsuited("the latent block is far from Gaussian")


def _peak(bound: BoundModel, model: SplitModel, integrate: Integrator, start: Array) -> Peak:
    peak = find_peak(integrate, start)
    if peak is None:
        if integrate.failure:
            diagnosis.refuse_if_improper(bound, Exact(model.given(start)), integrate.failure, model.latent_index)
        raise Unsuited("the latent block has no mode for given hyperparameters")

    def logp(points: Array) -> Array:
        return np.array([node.logp if node else -np.inf for node in map(integrate, points)])

    diagnosis.refuse_open_tails(bound, logp, peak.centre, np.linalg.norm(peak.root, axis=1), model.hyper_index)
    if peak.drift is not None and (has_collapsed := model.is_scale & (peak.centre < start - 28)).any():
        if np.diff(model.hyper_prior(np.array([start, peak.centre])))[0] > -10:
            raise Unsuited("the hyperparameters' own prior is a funnel")
        raise diagnosis.unbounded(bound, model.hyper_index[has_collapsed])
    return peak


def _has_other_latent_modes(
    density: Density, integrate: Integrator, peak: Peak, prior: Callable[[int], Array], rng: np.random.Generator
) -> bool:
    model = integrate.model
    conditional = model.given(peak.centre)
    end = integrate.latent_mode(conditional, peak.top.mean)
    if end is None or not end.is_maximum:
        return False
    section = Section(density, whole(model, peak.centre, end.point), model.latent_index, Exact(conditional).precision)
    search = modes.Search(section, (end, at_mode(end)), prior)
    search.send(4 if density.cost > 1e5 else 12, rng)
    return any(mode is not end for mode, _ in modes.relevant(search.modes)[0])
