"""The nested method's accuracy check, which needs no importance weights and so holds in any dimension."""

import numpy as np

from pymc_laplace.methods import stein
from pymc_laplace.methods.check import judge
from pymc_laplace.methods.conditional import Conditional, Exact
from pymc_laplace.methods.inner import Integrator, Sweep
from pymc_laplace.methods.joint import Joint, whole
from pymc_laplace.methods.leftover import leftover
from pymc_laplace.methods.outer import Peak
from pymc_laplace.methods.target import Check, Target

_MOST_CONVEXITY = 0.04
_SCORES = (-3.0, -1.5, 0.0, 1.5, 3.0)


def analytic_check(
    target: Target, integrate: Integrator, peak: Peak, joint: Joint, rng: np.random.Generator
) -> tuple[Check, float]:
    """The check, and the evidence's error. They add up interpolation, neglected dependence and skewed shapes."""
    centre, interpolation = joint.latent.centre, joint.interpolation_error
    conditional = integrate.model.given(centre.hyper)
    sweep = integrate.solve(conditional, centre.hyper) if conditional.designs else None
    neglected, noise = leftover(conditional, sweep, rng) if sweep else (0.0, 0.0)
    # What was neglected grows about as the square of a scale, so this is the bias that its slope gives.
    bias = 2 * max(abs(neglected) - 2 * noise, 0) * min(np.linalg.norm(peak.root, axis=1).max(initial=0.05), 0.3)
    skew = float(np.max(np.abs(centre.skew)))
    shape = (0.04 + 0.15 * _curving(target, joint)) * skew**2 if skew else 0.0
    check = judge(interpolation + bias + 0.02 * skew**2, interpolation + shape, slack=1.3)
    faults = {
        "the hyperparameters' density could not be interpolated": not np.isfinite(interpolation),
        "the hyperparameters have no mode": peak.drift is not None,
        "a term is neither Gaussian in the latent block nor a sum over rows": not conditional.is_quadratic,
        "expectation propagation did not converge": not all(node.is_converged for node in joint.latent.bulk)
        or bool(conditional.designs and (sweep is None or _has_strayed(conditional, sweep))),
        "the latent block is far from log-concave": bool(sweep and _convexity(conditional, sweep) > _MOST_CONVEXITY),
    }
    failure = next((text for text, is_present in faults.items() if is_present), check.failure)
    error = float(np.sqrt((interpolation / 2) ** 2 + neglected**2 + noise**2))
    return Check(check.mean_error, check.scale_error, failure=failure), error


def _curving(target: Target, joint: Joint) -> float:
    """A transform magnifies the error in a skewed marginal's shape."""
    node = joint.latent.centre
    steps = node.sd * (node.skew / np.max(np.abs(node.skew))) ** 2
    centre, *sides = (whole(joint.model, node.hyper, node.mean + sign * steps) for sign in (0, 1, -1))
    return stein.curving(target, centre, np.array(sides))


def _has_strayed(conditional: Conditional, sweep: Sweep) -> bool:
    """Whether the mean is so far from the mode that one Newton step gains more than the whole spread of ln p."""
    slope = Exact(conditional).logp_grad(sweep.mean[None])[1][0]
    return not slope @ sweep.factor.solve(slope) < 4 + conditional.size


def _convexity(conditional: Conditional, sweep: Sweep) -> float:
    """The most that a row's log density curves upwards within three sds, per sd². Heavy tails and outliers do."""
    worst = 0.0
    for site, tilt in enumerate(sweep.tilts):
        root = 1 / tilt.whitener if len(tilt.shift) == 1 else np.linalg.inv(tilt.whitener.T).T
        for predictors in (tilt.matched.centre + score * column for column in root.swapaxes(0, 1) for score in _SCORES):
            bends = np.einsum("ian,ijn,jan->an", root, conditional.site_derivatives(site, predictors)[1], root)
            worst = max(worst, -np.nanmin(bends))
    return worst
