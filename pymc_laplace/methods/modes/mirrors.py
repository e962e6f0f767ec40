"""Mirror images: the posterior under a change of signs that leaves a product of parameters as it is.

Any method may find one half and never meet the other. If R is the reflection and the draws x follow the posterior on
their half, the other half has the relative mass E[p(Rx) / p(x)]. Weighting each draw by 1 + p(Rx) / p(x), and
reflecting it with the odds p(Rx) / p(x), gives draws of the whole.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from pymc_laplace.checks.promise import EXEMPT_MASS, MARGIN
from pymc_laplace.checks.psis import EVEN_WEIGHTS, resample, smoothed
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.methods.gaussian.laplace import Gaussian
from pymc_laplace.methods.modes.search import Mode, describe
from pymc_laplace.support.arrays import TINY, Array

_PILOT, _NEGLIGIBLE = 16, -14.0
"""A mirror image this far down at each of so many draws holds much less than the exempt mass."""
_ITERATIONS = 3
"""Any plane through the origin is valid, so the axis need only be roughly right."""
_SHARE_ERROR = 0.04
"""A share that is off by this fraction moves the evidence by less than its limit."""
_ALIKE, _FAR = 1.0, 12.0
"""In sds. A mode within the first of another's image gives even weights. Beyond the second, no draws lie between."""
_IGNORED_SHARE = EXEMPT_MASS / 10
"""Well below the exempt mass, since draws of one half can understate the other's."""


def without_mirror_images(modes: list[Mode], mirrors: list[Array]) -> list[Mode]:
    """Of modes that are images of one another, and far apart, only the first."""
    kept: list[Mode] = []
    for mode in modes:
        if not any(_is_image(mode.gaussian.mean, other.gaussian, mirrors) for other in kept):
            kept.append(mode)
    return kept


def parting_planes(target: Integrand, modes: list[Mode], mirrors: list[Array]) -> Array:
    """As rows, the normals of the planes between all the modes and their far images, where those have mass.

    A proposal that strayed across one would count a part of the image, which `with_mirror_image` then adds again.
    """
    (peak, main), normals = modes[0], []
    for signs in mirrors:
        normal = (signs < 0) * main.mean / main.sd**2
        gaps = (normal @ g.mean / (np.linalg.norm(g.factor.whiten(normal[None])) + TINY) for _, g in modes)
        if min(gaps) > _FAR / 2 and target.logp((signs * peak.point)[None])[0] > peak.logp + _NEGLIGIBLE:
            normals.append(normal)
    return np.reshape(normals, (-1, target.size))


def _is_image(point: Array, gaussian: Gaussian, mirrors: list[Array]) -> bool:
    def distance(point: Array) -> float:
        return float(np.linalg.norm(gaussian.invert(point[None])[1]))

    image = point
    for signs in mirrors:
        image = min(image, image * signs, key=distance)
    return distance(image) < _ALIKE and distance(point) > _FAR


def with_mirror_image(target: Integrand, fit: Fit, signs: Array, rng: np.random.Generator) -> Fit:
    """`fit` holds all coordinates. It is returned as it is if its draws give both halves their due."""
    pilot = fit.draws[:: math.ceil(len(fit.draws) / _PILOT)]
    if not (target.logp(pilot * signs) - target.logp(pilot)).max() > _NEGLIGIBLE:
        return fit
    is_near = _in_fuller_half(fit.draws[:, signs < 0])
    folded = np.where(is_near[:, None], fit.draws, fit.draws * signs)
    logp, mirrored = target.logp(folded), target.logp(folded * signs)
    chance = np.nan_to_num(special.expit(mirrored - logp))
    if _has_due_share(~is_near, chance, fit.check.ess):
        return fit
    weights = smoothed(np.logaddexp(0, mirrored - logp)[is_near])
    chosen = np.flatnonzero(is_near)[resample(weights.values, len(folded), rng)]
    is_reflected = rng.random(len(chosen)) < chance[chosen]
    draws = np.where(is_reflected[:, None], folded[chosen] * signs, folded[chosen])
    stats = {name: values[chosen] for name, values in fit.stats.items() if name != "logq"}
    stats |= {"lp": np.where(is_reflected, mirrored[chosen], logp[chosen])} if "lp" in stats else {}
    share, kept = weights.values @ chance[is_near], is_near.mean()
    note = f"Found a mirror image, which makes {describe(np.array([1 - share, share]))}."
    check = replace(fit.check, ess=fit.check.ess * kept * weights.efficiency)
    se = math.hypot(fit.log_normalizer.se, weights.log_mean.se, np.sqrt((1 - kept) / kept / fit.check.ess))
    return Fit(
        draws,
        check.failing("" if weights.efficiency > EVEN_WEIGHTS else "the posterior's mirror image has another shape"),
        Estimate(fit.log_normalizer.value + np.log(kept) + weights.log_mean.value, se),
        stats,
        fit.notes | {"note": f"{fit.notes.get('note', '')} {note}".strip()},
    )


def _in_fuller_half(flipped: Array) -> Array:
    """The halves meet at the plane across the draws' principal axis, which a few power iterations find."""
    scaled = flipped / np.sqrt((flipped**2).mean(axis=0) + TINY)
    position = scaled @ scaled[0]
    for _ in range(_ITERATIONS):
        position = scaled @ (np.sign(position) @ scaled)
    return position * np.median(position) > 0


def _has_due_share(is_far: Array, chance: Array, ess: float) -> bool:
    """Whether as many draws lie in the other half as a Gibbs step would leave there."""
    due, noise = chance.mean(), np.sqrt((chance * (1 - chance)).mean() / ess)
    if not is_far.any():
        return bool(due < _IGNORED_SHARE)
    return bool(abs(is_far.mean() - due) < 2 * MARGIN * noise + _SHARE_ERROR * due)
