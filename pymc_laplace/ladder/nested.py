"""The model split for the nested method, and the search beyond its first mode."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.suspects import rank
from pymc_laplace.contracts.approximation import Refusal, Transport
from pymc_laplace.contracts.candidate import Regions
from pymc_laplace.contracts.target import Section
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.latent import MOST_HYPERPARAMETERS
from pymc_laplace.density.space import Variable
from pymc_laplace.density.split import NoDerivativeError, SplitModel
from pymc_laplace.ladder import diagnosis
from pymc_laplace.methods.gaussian.laplace import at_mode
from pymc_laplace.methods.modes.ridges import Ridge, heavy_ridges, tail_regions
from pymc_laplace.methods.modes.scan import Scan, scan
from pymc_laplace.methods.modes.search import Mode, Search, relevant
from pymc_laplace.methods.nested.approximation import Nested, nested_approximation
from pymc_laplace.methods.nested.conditional import Exact, whole
from pymc_laplace.methods.nested.marginal import Marginal
from pymc_laplace.methods.nested.peak import Peak, all_peaks, find_peak
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_HOPELESS_AT_START, _HOPELESS_AT_PEAK = 20.0, 2.5
"""The sds of log weights at which a Laplace step on the latent block is no use. The start may be far from typical."""
_COLLAPSED = 28.0
"""A log scale that fell by this much has lost twelve digits."""
_PRIOR_DRAWS, _MOST_FROM_SCAN = 200, 4
"""So many span about 99% of each prior. The second is a budget, since each start costs a factorisation."""
_CURVED_RIDGE = 0.15
"""The variance of a latent ridge that would cost an sd its limit."""
_SPREAD_DRAWS = 100
"""They give the sd of normal log weights to 7%."""
_TAIL, _TAIL_DRAWS = 0.05, 1_000
"""The promised quantile, and enough draws to place it."""


class Integrated(NamedTuple):
    """`centre` is the hyperparameters' mode with the latent mode there. `regions` are the latent block's tails."""

    model: SplitModel
    nested: Nested
    centre: Array
    regions: list[Regions]
    coupling: float
    """By what factor a typical latent's sd exceeds the one that it has given the other latents."""


def integrate_out(
    bound: BoundModel, density: Density, model: SplitModel, start: Array, rng: np.random.Generator, at_any_price: bool
) -> Integrated | Refusal:
    """`at_any_price` goes on with a latent block that is far from Gaussian."""
    progress.stage("Finding the hyperparameters' mode")
    marginal = Marginal.of(model, start[model.latent_index])
    hyper = model.chart.from_model(start[model.hyper_index])
    if not at_any_price and _weight_spread(marginal, hyper, marginal.start, rng) > _HOPELESS_AT_START:
        return Refusal("the latent block is far from Gaussian")
    if isinstance(first := _first_peak(bound, model, marginal, hyper), Refusal):
        return first
    if not at_any_price and _weight_spread(marginal, first.centre, first.top.mean, rng) > _HOPELESS_AT_PEAK:
        return Refusal("the latent block is far from Gaussian")
    if not (at_any_price or first.top.is_converged):
        return Refusal("expectation propagation did not converge")
    return _around_peaks(bound, density, model, first, rng)


def _around_peaks(
    bound: BoundModel, density: Density, model: SplitModel, first: Peak, rng: np.random.Generator
) -> Integrated | Refusal:
    prior = bound.prior_points(_PRIOR_DRAWS if len(first.centre) else 1, rng)
    scanned = _scan_hyperparameters(density, model, first, prior)
    if not scanned.is_complete:
        return Refusal("the hyperparameters have more modes than could be resolved")
    starts, drawn = (model.chart.from_model(p[:, model.hyper_index]) for p in (scanned.starts[:_MOST_FROM_SCAN], prior))
    peaks = all_peaks(first, starts, drawn)
    best = max(peaks, key=lambda peak: peak.top.logp)
    end = best.marginal.latent_mode(model.given(best.centre), best.top.mean)
    centre = whole(model, best.centre, end.point if end else best.top.mean)
    ridges: list[Ridge] = []
    if end and end.is_maximum and not model.is_log_concave:
        if isinstance(found := _latent_ridges(bound, density, model, Mode(end, at_mode(end)), centre, rng), Refusal):
            return found
        ridges = found
    if isinstance(nested := nested_approximation(peaks, rng), Refusal):
        return nested
    if any(ridge.variance > _CURVED_RIDGE and not ridge.is_straight for ridge in ridges):
        nested = nested._replace(check=nested.check.failing("the latent block has a long, curved ridge"))
    coupling = float(np.median(best.top.sd * np.sqrt(best.top.precision.diagonal())))
    return Integrated(model, nested, centre, [tail_regions(ridges, model.latent_index)], coupling)


def hyperparameter_tails(model: SplitModel, transport: Transport, rng: np.random.Generator) -> Regions:
    """Where the latent block's approximation fails, importance weights are zero, and look no less even for it."""
    drawn = model.chart.to_model(transport.conditions(_TAIL_DRAWS, rng))
    low, high = np.quantile(drawn, [_TAIL, 1 - _TAIL], axis=0)

    def contain(points: Array) -> Array:
        return np.hstack([points[:, model.hyper_index] < low, points[:, model.hyper_index] > high])

    return Regions("tails of hyperparameters", contain, np.full(2 * len(low), _TAIL))


def split_model(bound: BoundModel, latent: Sequence[Variable]) -> SplitModel | Refusal:
    outside = bound.space.size - sum(variable.size for variable in latent)
    if not latent:
        return Refusal("the model has no latent block to integrate out")
    if outside > MOST_HYPERPARAMETERS:
        return Refusal(
            f"`latent` leaves {outside} hyperparameters, and at most {MOST_HYPERPARAMETERS} can be integrated over"
        )
    if any(variable.transform_name == "circular" for variable in bound.space.variables):
        return Refusal("a variable is periodic")
    try:
        return SplitModel(bound, latent)
    except NoDerivativeError:
        return Refusal("the latent block has no second derivative")


def _weight_spread(marginal: Marginal, hyper: Array, start: Array, rng: np.random.Generator) -> float:
    """Terms that are neither Gaussian nor sites get only a Laplace step, whose log weights show how good it is."""
    if marginal.model.is_gaussian_beside_sites:
        return 0.0
    conditional = marginal.model.given(hyper)
    end = marginal.latent_mode(conditional, start)
    if not (end and end.is_maximum):
        return 0.0
    points, logq = at_mode(end).sample(_SPREAD_DRAWS, rng)
    return float(np.nan_to_num(np.std(Exact(conditional).logp(points) - logq), nan=np.inf))


def _first_peak(bound: BoundModel, model: SplitModel, marginal: Marginal, start: Array) -> Peak | Refusal:
    peak = find_peak(marginal, start)
    if peak is None:
        if end := marginal.latent_mode(model.given(start), marginal.start):
            diagnosis.refuse_if_improper(bound, Exact(model.given(start)), end, model.latent_index)
        return Refusal("the latent block has no mode for given hyperparameters")

    def logp(points: Array) -> Array:
        return np.array([node.logp if node else -np.inf for node in map(peak.marginal, points)])

    diagnosis.refuse_open_tails(bound, logp, peak.centre, peak.sd, model.hyper_index)
    has_collapsed = model.is_scale & (peak.centre < start - _COLLAPSED)
    if peak.drift is not None and has_collapsed.any():
        path = whole(model, np.array([start, peak.centre]), np.array([marginal.start] * 2))
        diagnosis.refuse_unless_funnel(bound, model.hyper, path, model.hyper_index[has_collapsed])
        return Refusal("the hyperparameters' own density is a funnel")
    return peak


def _scan_hyperparameters(density: Density, model: SplitModel, peak: Peak, prior: Array) -> Scan:
    """Along the joint density, with the latent block allowed a Newton step."""
    point, sd = whole(model, peak.centre, peak.top.mean), np.ones(density.size)
    sd[model.hyper_index] = peak.sd

    def gain(axis: int, slopes: Array) -> Array:
        factor = peak.top.precision.factor()
        if factor is None:
            return np.zeros(len(slopes))
        return (factor.whiten(np.nan_to_num(slopes[:, model.latent_index])) ** 2).sum(axis=1) / 2

    return scan(density, point, sd, model.hyper_index[model.chart.is_plain], prior, gain)


def _latent_ridges(
    bound: BoundModel, density: Density, model: SplitModel, mode: Mode, centre: Array, rng: np.random.Generator
) -> list[Ridge] | Refusal:
    """At the hyperparameters' mode. Other modes of the latent block rule the method out."""
    conditional = model.given(model.chart.from_model(centre[model.hyper_index]))
    section = Section(density, centre, model.latent_index, Exact(conditional).precision)
    suspects = rank(section, mode.gaussian, mode.gaussian.sd, model.latent.owner_numbers, rng)
    search = Search(section, mode, lambda count: bound.prior_points(count, rng)[:, model.latent_index])
    search.glance(suspects.order, rng)
    if any(other.peak is not mode.peak for other in relevant(search.modes)[0]):
        return Refusal("the latent block has several modes")
    return heavy_ridges(section, mode, suspects)
