"""Draws from a true posterior, and the test that a finer and wider quadrature would give the same."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice, pairwise
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.random import Generator
from pytensor.graph import vectorize_graph

from benchmarks.calibration.case import Problem, Views
from benchmarks.calibration.truth import Truth, UnreliableTruthError
from benchmarks.promise import CORRELATION_LIMIT, EVIDENCE_LIMIT, LIMITS, judge

type Draws = dict[str, np.ndarray]  # draw × ...
type Completion = Callable[..., Draws]  # from a generator and draws by name, to draws of the model's variables
type Elements = Mapping[str, np.ndarray]  # for each variable that is drawn only in part, the flat indices drawn

CHUNK = 256
MAX_SAMPLES = 4  # each costs two to four times as much as the last
MIN_ESS = 30_000  # about twice the draws of a fit, and several draws in the exempt tail
AGREEMENT = 0.1  # between successive samples, as a share of the promise's limits


class Sample(NamedTuple):
    """Equally weighted draws, what they are worth, and the integral that they came from."""

    draws: Draws
    ess: float
    log_evidence: float
    log_evidence_se: float = 0.0

    @property
    def chain(self) -> Draws:
        return {name: values[None] for name, values in self.draws.items()}

    def truth(self) -> Truth:
        evidence = {"log_evidence": float(self.log_evidence), "log_evidence_se": float(self.log_evidence_se)}
        return Truth.from_draws(self.chain, self.ess, **evidence)

    def where(self, kept: np.ndarray) -> Self:
        """Restricted to a region."""
        share = kept.mean()
        se = np.hypot(self.log_evidence_se, np.sqrt((1 - share) / (share * len(kept))))
        draws = {name: values[kept] for name, values in self.draws.items()}
        return type(self)(draws, share * self.ess, self.log_evidence + np.log(share), se)


def converged(
    model: pm.Model,
    samples: Callable[[], Iterator[Sample]],
    complete: Completion = lambda rng, **draws: draws,
    elements: Elements = MappingProxyType({}),
    views: Views = MappingProxyType({}),
) -> Problem:
    """The truth is the first of the samples to agree with the one before it, in all that the promise covers."""

    def finished(level: int, sample: Sample) -> Sample:
        draws = complete(np.random.default_rng(level), **sample.draws)
        draws |= deterministics(model, draws)
        return sample._replace(draws=draws | {name: view(draws[name]) for name, view in views.items()})

    def find_truth() -> Truth:
        truth = first_agreement(finished(*each) for each in enumerate(samples()))
        for name, index in elements.items():
            truth.marginals[name]["index"] = index
        return truth

    return Problem(model, find_truth, views)


def first_agreement(samples: Iterator[Sample]) -> Truth:
    for coarse, fine in pairwise(islice(samples, MAX_SAMPLES)):
        truth = fine.truth()
        gaps = judge(coarse.chain, truth.marginals, coarse.ess, truth.correlations).excess
        noise = np.hypot(coarse.log_evidence_se, fine.log_evidence_se)
        gaps["evidence"] = abs(coarse.log_evidence - fine.log_evidence) - 3 * noise
        limits = LIMITS | {"correlation": CORRELATION_LIMIT, "evidence": EVIDENCE_LIMIT}
        if fine.ess >= MIN_ESS and all(gap <= AGREEMENT * limits[name] for name, gap in gaps.items()):
            return truth
    raise UnreliableTruthError(f"quadrature ended with ESS {fine.ess:.0f}, and still changed by {gaps}")


def deterministics(model: pm.Model, draws: Draws) -> Draws:
    """The model's Deterministics at each draw, by PyTensor. Of a variable drawn in part, only those elements."""
    if not model.deterministics:
        return {}
    given = {variable: pt.as_tensor(draws[variable.name]) for variable in model.free_RVs}
    values = pytensor.function([], vectorize_graph(model.deterministics, given), mode="FAST_COMPILE")()
    return {variable.name: value for variable, value in zip(model.deterministics, values, strict=True)}


def resample(weights: np.ndarray, size: int, rng: Generator) -> tuple[np.ndarray, float]:
    """Systematic resampling, shuffled so that its stride cannot resonate with the nodes' order, and its worth."""
    order = rng.permutation(len(weights))
    kept = order[np.searchsorted(weights[order].cumsum(), (np.arange(size) + 0.5) / size)]
    return kept, size**2 / np.sum(np.bincount(kept) ** 2)


def map_chunks(function: Callable[..., np.ndarray], parameters: Mapping[str, np.ndarray]) -> np.ndarray:
    """Apply a function of the parameters to a few nodes at a time, to bound its memory."""
    starts = range(0, len(next(iter(parameters.values()))), CHUNK)
    chunks = ({name: values[start : start + CHUNK] for name, values in parameters.items()} for start in starts)
    return np.concatenate([function(**chunk) for chunk in chunks])
