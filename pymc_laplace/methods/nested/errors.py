"""The error of the hyperparameters' marginal, which needs no importance weights and so holds in any dimension.

It has three parts: interpolation between nodes, the quadrature within rows and clusters, and the dependence that
the inner step neglects. An error ε(θ) of the log density moves a mean by the change of ε over one sd of θ.
"""

import math

import numpy as np

from pymc_laplace.checks.promise import MARGIN, Error, Errors
from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.methods.nested.conditional import Conditional
from pymc_laplace.methods.nested.latent import Latent, typical
from pymc_laplace.methods.nested.marginal import Marginal
from pymc_laplace.methods.nested.peak import Peak
from pymc_laplace.methods.nested.propagation import Sweep
from pymc_laplace.methods.nested.remainder import remainder
from pymc_laplace.support.arrays import TINY, Array

_MOST_CONVEXITY = 0.04
"""Per sd². Beyond this, a row's tilted tails may outreach its quadrature rule."""
_SCORES = (-3.0, -1.5, 0.0, 1.5, 3.0)
"""In sds: where a row's curvature is looked at, evenly across the bulk of its predictor."""
_STEEPEST, _SLIGHT = 6, 0.01
"""Errors grow with at most this power of a scale. Where even that gives a bias below `_SLIGHT`, it is not measured."""
_BEYOND_NODES = 0.005
"""The error of the mass where the surrogate extrapolates, as found in the calibration study."""
_HIGHER_ORDERS = 0.5
"""What a correction of lowest order leaves, as a share of itself."""


def marginal_check(
    peak: Peak, latent: Latent, interpolation: float, rng: np.random.Generator
) -> tuple[Check, Estimate]:
    """The check, and a correction to the log normaliser."""
    marginal, hyper = peak.marginal, latent.centre.hyper
    conditional = marginal.model.given(hyper)
    sweep = marginal.solve(conditional) if conditional.designs else None
    faults = {
        "the hyperparameters have no mode": peak.drift is not None,
        "a term is neither Gaussian in the latent block nor a sum over rows": not conditional.is_quadratic,
        "expectation propagation did not converge": not all(node.is_converged for node in typical(latent.nodes))
        or bool(conditional.designs and sweep is None),
        "the latent block is far from log-concave": bool(sweep and _convexity(conditional, sweep) > _MOST_CONVEXITY),
    }
    if fault := next((text for text, is_present in faults.items() if is_present), ""):
        return Check(failure=fault), Estimate(0.0, np.inf)
    seed = int(rng.integers(2**31))
    error = _log_error(marginal, hyper, conditional, sweep, seed) if sweep else Estimate(0.0, 0.0)
    bias = _bias(peak, hyper, error, seed)
    errors = Errors(Error(interpolation + bias.size, bias.se), Error(interpolation + bias.size / 2, bias.se / 2))
    se = math.hypot(interpolation, _BEYOND_NODES * bool(len(hyper)), _HIGHER_ORDERS * error.value, error.se)
    return errors.check(), Estimate(np.nan_to_num(error.value), float(np.nan_to_num(se, nan=np.inf)))


def _log_error(marginal: Marginal, hyper: Array, conditional: Conditional, sweep: Sweep | None, seed: int) -> Estimate:
    """The true log density less the marginal's. The same seed picks the same rows, so that differences are precise."""
    node, finer = marginal.node_of(conditional, hyper, sweep), marginal.finer()(hyper)
    if node is None or finer is None or sweep is None:
        return Estimate()
    neglected = remainder(conditional, sweep, np.random.default_rng(seed))
    return Estimate(finer.logp - node.logp + neglected.value, neglected.se)


def _bias(peak: Peak, hyper: Array, error: Estimate, seed: int) -> Error:
    """The errors grow with the latent block's scales, so their change is measured where those all grow."""
    is_scale = peak.marginal.model.is_scale
    direction = peak.root.T @ (is_scale | ~is_scale.any())
    step = peak.root @ direction / (np.linalg.norm(direction) + TINY)
    growth = _STEEPEST * np.abs(step[is_scale]).max(initial=0) if is_scale.any() else float(len(step) > 0)
    if (bound := growth * (abs(error.value) + MARGIN * error.se)) < _SLIGHT:
        return Error(bound)
    conditional = peak.marginal.model.given(hyper + step)
    beyond = _log_error(peak.marginal, hyper + step, conditional, peak.marginal.solve(conditional), seed)
    return Error(abs(beyond.value - error.value), abs(beyond.se - error.se))


def _convexity(conditional: Conditional, sweep: Sweep) -> float:
    """The most that a row's log density curves upwards within three sds, per sd². Heavy tails and outliers do."""
    worst = 0.0
    for site, tilt in enumerate(sweep.tilts):
        root = 1 / tilt.whitener if len(tilt.shift) == 1 else np.linalg.inv(tilt.whitener.T).T
        for predictors in (tilt.matched.centre + score * column for column in root.swapaxes(0, 1) for score in _SCORES):
            bends = np.einsum("ian,ijn,jan->an", root, conditional.site_derivatives(site, predictors)[1], root)
            worst = max(worst, -np.nanmin(bends))
    return worst
