"""Nested Laplace: a mixture of conditional distributions of the latent block over the hyperparameters."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_laplace import progress
from pymc_laplace.arrays import Array
from pymc_laplace.methods import importance, stein
from pymc_laplace.methods.check import FEWEST_EFFECTIVE, judge, resample, resampled_check
from pymc_laplace.methods.conditional import Split
from pymc_laplace.methods.inner import Integrator, Node
from pymc_laplace.methods.latent_draws import LatentDraws
from pymc_laplace.methods.leftover import leftover
from pymc_laplace.methods.outer import Peak
from pymc_laplace.methods.psis import smoothed
from pymc_laplace.methods.surrogate import Marginal, explore
from pymc_laplace.methods.target import Check, Estimate, Fit, Request, Target

_WEIGHTS_WORK, _MOST_NUMBERS = 1.5e9, 5e7
_LEAST_EFFICIENCY = 0.04


@dataclass(frozen=True)
class _Mixture:
    """The approximate joint posterior. With no hyperparameters, `marginal` is None."""

    model: Split
    marginal: Marginal | None
    latent: LatentDraws

    def sample(
        self, count: int, rng: np.random.Generator, wanted: Array | None = None
    ) -> tuple[Array, Array, Estimate, float]:
        """Draws of the `wanted` coordinates, their log density, the log normaliser, and their effective size."""
        if self.marginal is None:
            hyper, logq, normalizer, ess = (
                np.zeros((count, 0)),
                np.zeros(count),
                Estimate(self.latent.centre.logp, 0),
                np.inf,
            )
        else:
            sample = importance.weighted_sample(
                self.marginal.surrogate, self.marginal.proposal, max(1.5 * count, 3 * FEWEST_EFFECTIVE), rng
            )
            chosen = resample(sample.weights.values, count, rng)
            normalizer, ess = sample.weights.log_mean, sample.weights.ess
            hyper, logq = sample.points[chosen], sample.logp[chosen] - normalizer.value
        size = len(self.model.latent_index) + len(self.model.hyper_index)
        wanted = np.arange(size) if wanted is None else wanted
        points, is_latent = np.empty((count, len(wanted))), np.isin(wanted, self.model.latent_index)
        points[:, ~is_latent] = hyper[:, np.searchsorted(self.model.hyper_index, wanted[~is_latent])]
        own = np.searchsorted(self.model.latent_index, wanted[is_latent])
        return points, logq + self.latent.fill(points, np.flatnonzero(is_latent), own, hyper, rng), normalizer, ess


def nested_fit(target: Target, integrate: Integrator, peak: Peak, request: Request, wanted: Array | None = None) -> Fit:
    """Only the coordinates in `wanted` are drawn. The analytic check comes first; if it fails, weights decide."""
    model, rng = integrate.model, request.rng
    progress.stage("Integrating over the hyperparameters")
    marginal = explore(integrate, peak, rng) if len(peak.centre) else None
    mixture = _Mixture(
        model, marginal, LatentDraws(marginal.nodes if marginal else peak.nodes, marginal and marginal.surrogate)
    )
    progress.stage("Drawing")
    check, evidence_error = _analytic_check(target, integrate, peak, mixture, rng)
    can_weigh = target.size * max(request.count, 2 * FEWEST_EFFECTIVE) < _MOST_NUMBERS
    if not check.passed and can_weigh and (weighed := _weighed_fit(target, mixture, request)):
        fit = replace(weighed, draws=weighed.draws if wanted is None else weighed.draws[:, wanted])
    else:
        points, logq, normalizer, ess = mixture.sample(request.count, rng, None if request.with_logp else wanted)
        estimate = Estimate(normalizer.value, float(np.hypot(normalizer.se, evidence_error)))
        check = replace(check, ess=min(ess, request.count))
        if ess < FEWEST_EFFECTIVE:
            check = check.failing(f"the hyperparameters reached only {ess:.0f} effective draws")
        fit = Fit("nested", points, check, estimate)
        if request.with_logp:
            fit = _with_logp(target, fit, logq, wanted)
    return replace(fit, centre=_centre(integrate, peak, mixture.latent.centre))


def _with_logp(target: Target, fit: Fit, logq: Array, wanted: Array | None) -> Fit:
    """The weights come free with the log density, and may give a better evidence."""
    logp = target.logp(fit.draws)
    weights = smoothed(logp - logq)
    estimate = Estimate(weights.log_mean.value, float(np.hypot(weights.log_mean.se, 0.005)))
    is_better = (
        weights.efficiency > 0.2
        and weights.ess > 500
        and weights.pareto_k < 0.6
        and estimate.se < fit.log_normalizer.se
    )
    check = replace(fit.check, pareto_k=weights.pareto_k)
    if not np.isfinite(logp).all():
        check = check.failing("some draws are impossible under the model")
    draws = fit.draws if wanted is None else fit.draws[:, wanted]
    return Fit("nested", draws, check, estimate if is_better else fit.log_normalizer, {"lp": logp, "logq": logq})


def _analytic_check(
    target: Target, integrate: Integrator, peak: Peak, mixture: _Mixture, rng: np.random.Generator
) -> tuple[Check, float]:
    """The figures that hold in any dimension, and the evidence's error."""
    interpolation = mixture.marginal.error if mixture.marginal else 0.0
    centre, bulk = mixture.latent.centre, mixture.latent.bulk
    neglected, noise = leftover(integrate, centre, rng)
    # What was neglected grows about as the square of a scale, so this is the bias that its slope gives.
    bias = 2 * max(abs(neglected) - 2 * noise, 0) * min(np.linalg.norm(peak.root, axis=1).max(initial=0.05), 0.3)
    skew = float(np.abs(centre.skew).max()) if np.ndim(centre.skew) else 0.0
    check = judge(interpolation + bias + 0.02 * skew**2, interpolation + (0.04 + 0.15 * _curving(target, integrate.model, centre)) * skew**2, slack=1.3)
    if not all(node.is_converged for node in bulk):
        check = check.failing("expectation propagation did not converge")
    if not integrate.model.is_gaussian_beside_sites:
        check = check.failing("a term is neither Gaussian in the latent block nor a sum over rows")
    if peak.drift is not None:
        check = check.failing("the hyperparameters have no mode")
    return check, float(np.sqrt((interpolation / 2) ** 2 + neglected**2 + noise**2))


def _curving(target: Target, model: Split, node: Node) -> float:
    """A transform magnifies the error in a skewed marginal's shape."""
    skew = np.abs(node.skew)
    steps = node.sd * (skew / max(np.max(skew), 1e-9)) ** 2
    centre, *sides = (_whole(model, node.hyper, node.mean + sign * steps) for sign in (0, 1, -1))
    return stein.curving(target, centre, np.array(sides))


def _whole(model: Split, hyper: Array, latent: Array) -> Array:
    point = np.empty(len(hyper) + len(latent))
    point[model.hyper_index], point[model.latent_index] = hyper, latent
    return point


def _weighed_fit(target: Target, mixture: _Mixture, request: Request) -> Fit | None:
    """The mixture as a proposal for importance sampling; None if its weights collapse."""
    rng, goal = request.rng, max(request.count, 1.5 * FEWEST_EFFECTIVE)
    most = int(
        min(max(_WEIGHTS_WORK / (target.cost + 40 * target.size), 5 * goal), _MOST_NUMBERS / target.size, 60 * goal)
    )
    points, logq = mixture.sample(1_000, rng)[:2]
    efficiency = smoothed(target.logp(points) - logq).efficiency
    if efficiency < _LEAST_EFFICIENCY or efficiency * most < FEWEST_EFFECTIVE:
        return None
    points, logq = mixture.sample(int(min(most, 1.4 * goal / efficiency)), rng)[:2]
    logp = target.logp(points)
    weights = smoothed(logp - logq)
    chosen = resample(weights.values, request.count, rng)
    estimate = Estimate(weights.log_mean.value, float(np.hypot(1.3 * weights.log_mean.se, 0.005)))
    return Fit(
        "nested",
        points[chosen],
        resampled_check(weights, request.count),
        estimate,
        {"lp": logp[chosen]} if request.with_logp else {},
    )


def _centre(integrate: Integrator, peak: Peak, near: Node) -> Array:
    """The hyperparameters' mode, with the latent mode there."""
    model = integrate.model
    with np.errstate(all="ignore"):
        end = integrate.latent_mode(model.given(peak.centre), near.mean)
    return _whole(model, peak.centre, end.point if end else near.mean)
