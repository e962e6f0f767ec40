"""Mirror images: the posterior under a change of signs that leaves a product of parameters as it is.

Any method may find one half and never meet the other. If R is the reflection and the draws x follow the posterior on
their half, the other half has the relative mass E[p(Rx) / p(x)]. Weighting each draw by 1 + p(Rx) / p(x), and
reflecting it with the odds p(Rx) / p(x), gives draws of the whole.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from pymc_laplace.checks.psis import resample, smoothed
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.methods.gaussian.laplace import Gaussian
from pymc_laplace.methods.modes.search import Mode, describe
from pymc_laplace.support.arrays import Array

_PILOT, _NEGLIGIBLE = 16, -14.0
"""A mirror image this far down at each of so many draws holds much less than the exempt mass."""
_APART = 0.25
"""Halves count as apart when hardly a draw is nearer the mirror than this share of the typical distance."""
_EVEN = 0.5
"""The efficiency of the weights at which half of the draws stay distinct."""
_ALIKE, _FAR = 1.0, 12.0
"""In sds. A mode within the first of another's image gives even weights. Beyond the second, no draws lie between."""


def without_mirror_images(modes: list[Mode], mirrors: list[Array]) -> list[Mode]:
    """Of modes that are images of one another, and far apart, only the first."""
    kept: list[Mode] = []
    for mode in modes:
        if not any(_is_image(mode.gaussian.mean, other.gaussian, mirrors) for other in kept):
            kept.append(mode)
    return kept


def _is_image(point: Array, gaussian: Gaussian, mirrors: list[Array]) -> bool:
    def distance(point: Array) -> float:
        return float(np.linalg.norm(gaussian.invert(point[None])[1]))

    image = point
    for signs in mirrors:
        image = min(image, image * signs, key=distance)
    return distance(image) < _ALIKE and distance(point) > _FAR


def with_mirror_image(target: Integrand, fit: Fit, signs: Array, rng: np.random.Generator) -> Fit:
    """`fit` holds all coordinates. It is returned as it is unless a separate mirror image matters."""
    flipped, pilot = fit.draws[:, signs < 0], fit.draws[:: -(-len(fit.draws) // _PILOT)]
    side = _side(flipped)
    if side is None or not (target.logp(pilot * signs) - target.logp(pilot)).max() > _NEGLIGIBLE:
        return fit
    folded = np.where(side[:, None], fit.draws, fit.draws * signs)
    logp, mirrored = target.logp(folded), target.logp(folded * signs)
    chance = special.expit(mirrored - logp)
    if not side.all():  # both halves were reached, so a Gibbs step mends their shares
        return _reflected(fit, folded, signs, np.arange(len(folded)), chance, (logp, mirrored), rng)
    weights = smoothed(np.logaddexp(0, mirrored - logp))
    whole = _reflected(fit, folded, signs, resample(weights.values, len(folded), rng), chance, (logp, mirrored), rng)
    half, share = fit.log_normalizer, float(weights.values @ chance)
    check = replace(fit.check, ess=fit.check.ess * weights.efficiency)
    return replace(
        whole,
        check=check.failing("" if weights.efficiency > _EVEN else "the posterior's mirror image has another shape"),
        log_normalizer=Estimate(half.value + weights.log_mean.value, float(np.hypot(half.se, weights.log_mean.se))),
        notes=fit.notes | {"note": f"{fit.notes.get('note', '')} {_note(share)}".strip()},
    )


def _note(share: float) -> str:
    return f"Found a mirror image, which makes {describe(np.array([1 - share, share]))}."


def _side(flipped: Array) -> Array | None:
    """Whether each draw is in the half of the first, or None if the halves merge."""
    scaled = flipped / np.sqrt((flipped**2).mean(axis=0) + 1e-300)
    position = scaled @ scaled[0]
    for _ in range(3):
        position = scaled @ (np.sign(position) @ scaled)
    is_apart = np.quantile(np.abs(position), 0.002) > _APART * np.median(np.abs(position))
    return position * position[0] > 0 if is_apart else None


def _reflected(
    fit: Fit,
    folded: Array,
    signs: Array,
    chosen: Array,
    chance: Array,
    logp: tuple[Array, Array],
    rng: np.random.Generator,
) -> Fit:
    is_reflected = rng.random(len(chosen)) < chance[chosen]
    draws = np.where(is_reflected[:, None], folded[chosen] * signs, folded[chosen])
    stats = {name: values[chosen] for name, values in fit.stats.items() if name != "logq"}
    if "lp" in stats:
        stats["lp"] = np.where(is_reflected, logp[1][chosen], logp[0][chosen])
    return replace(fit, draws=draws, stats=stats)
