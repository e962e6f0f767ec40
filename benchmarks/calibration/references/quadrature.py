"""Truth for a few parameters, by quadrature on scrambled Sobol nodes spread over a heavy-tailed frame."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy.special import expit, logsumexp, softmax
from scipy.stats import qmc

from benchmarks.calibration.case import Problem
from benchmarks.calibration.references.sample import Sample, deterministics, map_chunks, resample
from benchmarks.calibration.truth import MIN_ESS, Distribution, Truth, UnreliableTruthError

type Priors = Mapping[str, Distribution]
# Takes each parameter by name as a nodes × size array (size 1 for a scalar) and returns nodes × terms.
type LogLikelihood = Callable[..., np.ndarray]

REPLICATES = 8  # independent scramblings, whose spread gives the evidence's error
FRAME_ROUNDS = 8
FRAME_ELITE = 48
MAX_NODES = 2**20
MAX_EVIDENCE_SE = 0.003
WIDENING = 1.2  # of the frame, from one sample to the next


class Integral(NamedTuple):
    """Equally weighted nodes, each parameter as nodes × size, and what they integrate to."""

    nodes: dict[str, np.ndarray]
    priors: Priors
    ess: float
    log_evidence: float
    log_evidence_se: float

    def sample(self, **latent: np.ndarray) -> Sample:
        """`latent` adds or replaces variables, with one draw for each node."""
        shaped = {name: self.nodes[name].reshape(-1, *np.shape(prior.median())) for name, prior in self.priors.items()}
        return Sample(shaped | latent, self.ess, self.log_evidence, self.log_evidence_se)

    def truth(self, **latent: np.ndarray) -> Truth:
        return self.sample(**latent).truth()


class _Integrand(NamedTuple):
    """Prior times likelihood on the unconstrained scale."""

    priors: Priors
    log_likelihood: LogLikelihood

    @property
    def sizes(self) -> list[int]:
        return [np.size(prior.median()) for prior in self.priors.values()]

    def constrain(self, points: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The parameters, and their log prior with its Jacobian."""
        parameters, log_prior = {}, np.zeros(len(points))
        blocks = np.split(points, np.cumsum(self.sizes)[:-1], axis=1)
        for (name, prior), block in zip(self.priors.items(), blocks, strict=True):
            parameters[name], log_jacobian = _onto_support(block, prior)
            log_prior += (prior.logpdf(parameters[name]) + log_jacobian).sum(axis=1)
        return parameters, log_prior

    def log_density(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # the farthest nodes overflow, and carry no weight
            parameters, log_prior = self.constrain(points)
            total = log_prior + map_chunks(lambda **chunk: self.log_likelihood(**chunk).sum(axis=1), parameters)
        return np.where(np.isfinite(total), total, -np.inf)


class _Frame(NamedTuple):
    centre: np.ndarray
    cholesky: np.ndarray


def integrated(model: pm.Model, log_likelihood: LogLikelihood, **priors: Distribution) -> Problem:
    def find_truth() -> Truth:
        integral = integrate(priors, log_likelihood, nodes=2**16)
        return integral.truth(**deterministics(model, integral.sample().draws))

    return Problem(model, find_truth)


def integrate(priors: Priors, log_likelihood: LogLikelihood, nodes: int = 2**14) -> Integral:
    """Double the nodes until the effective size and the evidence's error suffice."""
    rng, integrand = np.random.default_rng(0), _Integrand(priors, log_likelihood)
    while nodes <= MAX_NODES:
        integral = _integrate_over(_fit_frame(integrand, nodes // 16, rng), integrand, nodes, rng)
        if integral.ess >= MIN_ESS and integral.log_evidence_se <= MAX_EVIDENCE_SE:
            return integral
        nodes *= 2
    raise UnreliableTruthError(f"quadrature ended with ESS {integral.ess:.0f}, error {integral.log_evidence_se:.2g}")


def sobol_samples(priors: Priors, log_likelihood: LogLikelihood) -> Iterator[Sample]:
    """Ever more nodes on an ever wider frame. For one mode with straight ridges, in too many dimensions for a grid."""
    rng, integrand = np.random.default_rng(0), _Integrand(priors, log_likelihood)
    centre, cholesky = _fit_frame(integrand, 2**13, rng)
    for level in count():
        yield _integrate_over(_Frame(centre, WIDENING**level * cholesky), integrand, 2 ** (17 + level), rng).sample()


def _onto_support(block: np.ndarray, prior: Distribution) -> tuple[np.ndarray, np.ndarray | float]:
    lower, upper = prior.support()
    if np.all(np.isinf(lower)):
        return block, 0.0
    if np.all(np.isinf(upper)):
        return lower + np.exp(block), block
    return lower + (upper - lower) * expit(block), np.log((upper - lower) * expit(block) * expit(-block))


def _fit_frame(integrand: _Integrand, nodes: int, rng: Generator) -> _Frame:
    """Match moments repeatedly from a wide start. Clipping the largest weights keeps the frame from collapsing."""
    size = sum(integrand.sizes)
    frame = _Frame(np.zeros(size), 2 * np.eye(size))
    for _ in range(FRAME_ROUNDS):
        points, log_weights = _weighted_nodes(frame, integrand, nodes, rng)
        weights = softmax(np.minimum(log_weights, np.sort(log_weights)[-FRAME_ELITE]))
        covariance = np.atleast_2d(np.cov(points.T, aweights=weights))
        frame = _Frame(weights @ points, np.linalg.cholesky(covariance))
    return frame


def _weighted_nodes(frame: _Frame, integrand: _Integrand, nodes: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Nodes that follow Student's t with 2 degrees of freedom along each axis of the frame."""
    unit = qmc.Sobol(len(frame.centre), rng=rng).random(nodes).clip(1e-12)
    standard = (2 * unit - 1) / np.sqrt(2 * unit * (1 - unit))
    log_spacing = 1.5 * np.log(2 + standard**2).sum(axis=1) + np.log(np.diag(frame.cholesky)).sum() - np.log(nodes)
    points = frame.centre + standard @ frame.cholesky.T
    return points, integrand.log_density(points) + log_spacing


def _integrate_over(frame: _Frame, integrand: _Integrand, nodes: int, rng: Generator) -> Integral:
    replicate = partial(_weighted_nodes, frame, integrand, nodes // REPLICATES, rng)
    points, log_weights = zip(*(replicate() for _ in range(REPLICATES)), strict=True)
    estimates, weights = logsumexp(log_weights, axis=1), softmax(np.concatenate(log_weights))
    kept, ess = resample(weights, len(weights), rng)
    return Integral(
        nodes=integrand.constrain(np.concatenate(points)[kept])[0],
        priors=integrand.priors,
        ess=ess,
        log_evidence=float(logsumexp(estimates) - np.log(REPLICATES)),
        log_evidence_se=float(estimates.std(ddof=1) / np.sqrt(REPLICATES)),
    )
