"""Expectation propagation for the latent block at one value of the hyperparameters (Minka 2001).

Each row's term is stood in for by a Gaussian factor. A sweep forms the Gaussian that all stand-ins give, and then
matches each one to the moments of that Gaussian with its row's exact term put back.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_laplace.contracts.approximation import LOG_2PI
from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.linalg.design import Values
from pymc_laplace.methods.nested import sites
from pymc_laplace.methods.nested.conditional import Conditional
from pymc_laplace.methods.nested.sites import StandIn, Tilt
from pymc_laplace.support.arrays import Array

CONVERGED = 0.01
"""The mismatch at which sweeps stop. The log density is stationary at the fixed point, so it is off by less."""
_MOST_SWEEPS = 25
"""A budget. Sweeps that each leave `_SLOW` of the mismatch still cut it 7,000 times."""
_SLOW, _DAMPING, _LEAST_STEP = 0.7, 0.6, 0.05
"""A sweep that leaves more than `_SLOW` of the mismatch may be oscillating, and shortens the step by `_DAMPING`."""
_STEP_PER_GAIN, _MOST_SETBACK = 3, 2
"""A damped sweep need only remove a third of its step's share. One that doubles the mismatch is taken back."""


@dataclass(frozen=True)
class Sweep:
    """One pass: the Gaussian that `stand_ins` give, and the sites' tilts under it."""

    stand_ins: list[StandIn]
    mean: Array
    precision: Precision
    factor: Factor
    logp: float
    tilts: list[Tilt]
    covariances: list[Values]
    mismatch: float


def converge(conditional: Conditional, start: Array, stand_ins: list[StandIn], orders: tuple[int, ...]) -> Sweep | None:
    """`orders` holds each site's number of quadrature nodes along a predictor."""
    best, step = _sweep(conditional, start, stand_ins, orders), 1.0
    for _ in range(_MOST_SWEEPS):
        if best is None or best.mismatch < CONVERGED or step < _LEAST_STEP:
            break
        moved = [old.towards(tilt.matched, step) for old, tilt in zip(best.stand_ins, best.tilts, strict=True)]
        trial = _sweep(conditional, best.mean, moved, orders)
        if trial is None or trial.mismatch > best.mismatch * max(_SLOW, 1 - step / _STEP_PER_GAIN):
            step *= _DAMPING
        best = trial if trial and trial.mismatch < _MOST_SETBACK * best.mismatch else best
    return best


def _sweep(conditional: Conditional, start: Array, stand_ins: list[StandIn], orders: tuple[int, ...]) -> Sweep | None:
    precision = conditional.precision(start, [stand_in.precision for stand_in in stand_ins])
    factor = precision.factor()
    if factor is None:
        return None
    predictors = conditional.state(start[None])[1] if stand_ins else []
    slope = conditional.slope(start, [s.slope_at(eta[:, 0]) for s, eta in zip(stand_ins, predictors, strict=True)])
    step = factor.solve(slope)
    rest, predictors = conditional.state((start + step)[None])
    logp = float(rest[0]) + 0.5 * (conditional.size * LOG_2PI - factor.log_det)
    try:
        tilts, covariances = _tilts(conditional, factor, stand_ins, predictors, orders) if stand_ins else ([], [])
    except np.linalg.LinAlgError:
        return None
    logp += sum(float(tilt.log_mass.sum()) for tilt in tilts)
    mismatch = sum(tilt.mismatch for tilt in tilts) + (0 if conditional.is_quadratic else float(slope @ step))
    if tilts and mismatch < CONVERGED:
        mismatch = max(mismatch, _joint_mismatch(conditional, factor, start + step, tilts))
    if not np.isfinite(logp + mismatch):
        return None
    return Sweep(stand_ins, start + step, precision, factor, logp, tilts, covariances, mismatch)


def _joint_mismatch(conditional: Conditional, factor: Factor, mean: Array, tilts: list[Tilt]) -> float:
    """Thousands of rows that each hardly pull may all pull one way."""
    slope = conditional.slope(mean, [tilt.slopes(tilt.shift) for tilt in tilts], with_rest=False)
    return float(slope @ factor.solve(slope)) / 2


def _tilts(
    conditional: Conditional, factor: Factor, stand_ins: list[StandIn], predictors: list[Array], orders: tuple[int, ...]
) -> tuple[list[Tilt], list[Values]]:
    """Each site's tilt, and the covariances of its parameters with its predictors."""
    tilts, covariances = [], []
    for site, entries in enumerate(conditional.covariances(factor)):
        covariance, by_block = conditional.designs[site].covariances(conditional.jacobians[site], entries)
        term = partial(conditional.site_value, site)
        tilts.append(sites.tilt(term, stand_ins[site], predictors[site][:, 0], covariance, orders[site]))
        covariances.append(by_block)
    return tilts, covariances
