"""Errors of a Gaussian, and corrections to it, from the target's gradients at antithetic draws.

For a Gaussian target, the residual r = Σ ∇ ln p(x) + (x - m) is zero. To first order, E[r] is the error of the
mean and E[r (x - m)ᵀ] that of the covariance (Stein's identity). What is left is of the order of Var r. Each
marginal has its own residual, so this works where importance weights collapse.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.linalg.dense import DenseFactor, cholesky
from pymc_laplace.methods.check import IMPOSSIBLE_DRAWS, judge
from pymc_laplace.methods.gaussian import Gaussian
from pymc_laplace.methods.target import Check, Target

SLACK = 1.3
"""The errors here include a bound on the second order, so they need less room than those from weights."""
_FIRST_PAIRS, _MOST_PAIRS = 16, 4_096
_QUICK_WORK, _MOST_WORK, _MOST_ELEMENTS = 2e6, 1e9, 2e7


@dataclass(frozen=True)
class Probe:
    """`noise` holds antithetic pairs in consecutive rows; `slopes` are the target's gradients there."""

    gaussian: Gaussian
    noise: Array
    log_ratios: Array
    slopes: Array
    curving: float

    @property
    def pairs(self) -> int:
        return len(self.noise) // 2

    @property
    def is_valid(self) -> bool:
        return bool(np.isfinite(self.log_ratios).all() and np.abs(self.slopes).max() < 1e100)

    @cached_property
    def white_residuals(self) -> Array:
        return self.gaussian.factor.whiten(self.slopes) + self.noise

    @cached_property
    def _parts(self) -> tuple[Array, Array, Array]:
        """Each marginal's standard score, and the even and odd parts of its residual."""
        factor, sd = self.gaussian.factor, self.gaussian.sd
        residuals = factor.root(self.white_residuals) / sd
        return (
            factor.root(self.noise[::2]) / sd,
            (residuals[::2] + residuals[1::2]) / 2,
            (residuals[::2] - residuals[1::2]) / 2,
        )

    @property
    def shift(self) -> Array:
        """The first-order error of each mean, in sds."""
        return self._parts[1].mean(axis=0)

    @property
    def stretch(self) -> Array:
        """The first-order relative error of each sd."""
        scores, _, odd = self._parts
        return (scores * odd).sum(axis=0) / (scores**2).sum(axis=0) / 2

    @property
    def roughness(self) -> Array:
        """The variance of each residual."""
        _, even, odd = self._parts
        return even.var(axis=0) + (odd**2).mean(axis=0)

    def check(self, margin: float = 0.0, slack: float = 1.0) -> Check:
        """`margin` adds that many standard errors to each estimate."""
        if not self.is_valid:
            return Check(np.inf, np.inf, failure=IMPOSSIBLE_DRAWS)
        scores, even, odd = self._parts
        skew = np.abs(((scores**2 - 1) * (even - self.shift)).mean(axis=0))
        second_order = self.roughness / 2
        mean = np.abs(self.shift) + margin * even.std(axis=0) / np.sqrt(self.pairs) + second_order / 2
        scale = np.abs(self.stretch) + margin * odd.std(axis=0) / np.sqrt(self.pairs) / 2 + second_order
        scale = scale + self.curving * (skew / 2 + np.abs(self.shift))
        quantile = mean + 1.65 * scale + 0.3 * skew
        return judge(float(mean.max()), float(scale.max()), float(quantile.max()), slack=slack)

    def shifted(self) -> "Probe":
        """The probe after a correction of the mean so small that the residuals do not change."""
        pull = self.slopes.mean(axis=0)
        gaussian = Gaussian(self.gaussian.mean + self.gaussian.factor.solve(pull), self.gaussian.factor)
        return replace(self, gaussian=gaussian, slopes=self.slopes - pull)

    def is_open(self) -> bool:
        """Whether more draws could change the verdict."""
        return self.is_valid and not self.check(3, SLACK).passed and self.check(-3, SLACK).passed


def affordable_pairs(target: Target, work: float = _MOST_WORK) -> int:
    most = min(work / (6 * target.cost), _MOST_ELEMENTS / target.size, _MOST_PAIRS)
    return int(max(most, _FIRST_PAIRS if work < _MOST_WORK else 8 * _FIRST_PAIRS))


def first_noise(target: Target, rng: np.random.Generator) -> Array:
    pairs = _FIRST_PAIRS // 2 if target.cost > _QUICK_WORK else min(affordable_pairs(target, _QUICK_WORK), 128)
    return antithetic(pairs, target.size, rng)


def antithetic(pairs: int, size: int, rng: np.random.Generator) -> Array:
    """Pairs ±ε, with exactly unit covariance where there are enough of them, and unit variances otherwise."""
    half = rng.standard_normal((pairs, size))
    if pairs >= 2 * size:
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
    else:
        half /= np.sqrt((half**2).mean(axis=0))
    return np.stack([half, -half], axis=1).reshape(2 * pairs, size)


def probe(target: Target, gaussian: Gaussian, noise: Array) -> Probe:
    points = gaussian.at(noise)
    logp, slopes = target.logp_grad(points)
    return Probe(gaussian, noise, logp - gaussian.logq(noise), slopes, curving(target, gaussian.mean, points[:64]))


def curving(target: Target, centre: Array, points: Array) -> float:
    """From antithetic `points`, how far the map to the user's scale bends within one sd: σ, for a log-normal."""
    values = target.constrain(np.vstack([centre, points]))
    even, odd = (values[1::2] + values[2::2]) / 2 - values[0], (values[1::2] - values[2::2]) / 2
    ratios = 2 * np.abs(even.mean(axis=0)) / np.sqrt((odd**2).mean(axis=0))
    return float(np.nan_to_num(ratios, posinf=0).max(initial=0))


def settle(target: Target, found: Probe, rng: np.random.Generator, is_thorough: bool) -> Probe:
    """Add draws while the verdict is open and the budget lasts."""
    most = min(affordable_pairs(target), np.inf if is_thorough else _MOST_WORK / (60 * target.cost))
    while found.is_open() and 2 * found.pairs <= most:
        more = probe(target, found.gaussian, antithetic(found.pairs, target.size, rng))
        noise, slopes = np.vstack([found.noise, more.noise]), np.vstack([found.slopes, more.slopes])
        found = replace(found, noise=noise, slopes=slopes, log_ratios=np.append(found.log_ratios, more.log_ratios))
    return found


def corrected(target: Target, found: Probe) -> Gaussian:
    """One step towards the Gaussian under which the mean gradient is zero and the mean Hessian is its precision."""
    gaussian, factor = found.gaussian, found.gaussian.factor
    if np.abs(found.stretch).max() > 0.01 and found.pairs >= 2 * target.size and isinstance(factor, DenseFactor):
        factor = _rescaled(found, factor)
    elif np.abs(found.shift).max() > 0.3:
        factor = target.precision(gaussian.mean + _step(found, gaussian)).factor() or factor
        return Gaussian(gaussian.mean + _step(found, gaussian), factor)
    return Gaussian(gaussian.mean + _step(found, Gaussian(gaussian.mean, factor)), factor)


def _step(found: Probe, gaussian: Gaussian) -> Array:
    return gaussian.factor.solve(found.slopes.mean(axis=0))


def _rescaled(found: Probe, factor: DenseFactor) -> DenseFactor:
    """Regress the gradients on the draws."""
    excess = found.white_residuals.T @ found.noise / len(found.noise)
    values, vectors = np.linalg.eigh(np.eye(factor.size) - (excess + excess.T) / 2)
    root = factor.lower @ vectors * np.sqrt(np.clip(values, 0.3, 10))
    return cholesky(root @ root.T) or factor
