"""One fit's model and request, with the approximations that several rungs share. Each is made when first needed."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_laplace.checks.quantities import watched
from pymc_laplace.contracts.approximation import Approximation, Refusal, Transport
from pymc_laplace.contracts.candidate import Candidate, Quantities
from pymc_laplace.contracts.fit import Request
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.latent import is_multilevel
from pymc_laplace.density.outputs import Outputs
from pymc_laplace.ladder import diagnosis
from pymc_laplace.ladder.nested import Integrated, integrate_out
from pymc_laplace.ladder.survey import Survey, survey
from pymc_laplace.methods.corrected.recentring import Trial, first_trial, recentred
from pymc_laplace.methods.corrected.reshaping import reshaped
from pymc_laplace.methods.gaussian.newton import Climb, Ending
from pymc_laplace.options import Options
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import require_draws

logger = logging.getLogger("pymc_laplace")
MOST_LOGP_WORK = 1e8
"""A budget: `lp` and `logq` are left out when draws × observations exceeds this."""


@dataclass(frozen=True)
class Origin:
    """What a result says about where its draws came from.

    `centre` is the point to report as the mode, and `mode` the joint mode, if the draws rest on one. The
    log normaliser leaves out `copies` relabellings of a mixture. `failure` holds whatever the draws' own check says.
    """

    method: str
    centre: Array | None = None
    mode: Climb | None = None
    copies: int = 1
    notes: dict[str, str] = field(default_factory=dict)
    failure: str = ""


@dataclass(frozen=True)
class Proposal[Kind: Approximation]:
    candidate: Candidate[Kind]
    origin: Origin


@dataclass(frozen=True)
class Problem:
    bound: BoundModel
    density: Density
    start: Array
    outputs: Outputs
    options: Options
    request: Request
    mirrors: list[Array]
    """Changes of sign that may leave the likelihood as it is."""

    @cached_property
    def is_multilevel(self) -> bool:
        return bool(self.options.latent) or is_multilevel(self.bound)

    def watching(self, transport: Transport) -> Quantities:
        return watched(self.outputs, self.bound.space.owner_numbers, transport, self.request.rng)

    @cached_property
    def survey(self) -> Survey:
        is_thorough = self.options.method != "gaussian"
        found = survey(self.bound, self.density, self.start, self.mirrors, self.request.rng, is_thorough)
        if found.note:
            logger.info(found.note)
        return found

    def surveyed(self, method: str, failure: str) -> Origin:
        found = self.survey
        centre = None if found.peak.ending is Ending.RISING else found.peak.point
        notes = {"note": found.note} if found.note else {}
        return Origin(method, centre, found.peak if found.peak.is_maximum else None, found.copies, notes, failure)

    @cached_property
    def at_mode(self) -> Proposal[Transport] | Refusal:
        found = self.survey
        if not found.gaussians:
            return Refusal(diagnosis.no_mode(self.bound, found.peak))
        require_draws(self.request.count, self.density.size)
        gaussian = found.gaussians[0]
        candidate = Candidate[Transport](found.target, gaussian, self.watching(gaussian), regions=found.regions)
        return Proposal(candidate, self.surveyed("corrected", found.complication))

    @cached_property
    def trial(self) -> Trial:
        """The target's gradients at a few draws of the main mode's Gaussian."""
        progress.stage("Checking the Gaussian")
        return first_trial(self.survey.target, self.survey.gaussians[0], self.request.rng)

    @cached_property
    def recentred(self) -> Proposal[Transport] | Refusal:
        return changed(self.at_mode, lambda candidate: recentred(candidate.target, self.trial, self.request.rng))

    @cached_property
    def reshaped(self) -> Proposal[Transport] | Refusal:
        return changed(self.recentred, lambda candidate: reshaped(candidate, self.request.rng))

    @cached_property
    def integrated(self) -> Integrated | Refusal:
        options, request = self.options, self.request
        return integrate_out(self.bound, self.density, self.start, options.latent, request.rng, request.keeps_failures)

    @cached_property
    def nested(self) -> Proposal[Transport] | Refusal:
        options, request, found = self.options, self.request, self.integrated
        if isinstance(found, Refusal):
            return found
        require_draws(request.count, self.density.size if request.with_logp else len(request.wanted))
        transport, estimate, check, note = found.nested
        candidate = Candidate(self.density, transport, self.watching(transport), estimate, check, found.regions)
        notes = {"note": note} if note else {}
        if not found.model.hyper.size and options.method == "auto" and not options.latent:
            return Proposal(candidate, Origin("corrected", found.centre, notes=notes))
        notes["latent"] = ", ".join(variable.name for variable in found.model.latent.variables)
        return Proposal(candidate, Origin("nested", found.centre, notes=notes))

    @cached_property
    def nested_reshaped(self) -> Proposal[Transport] | Refusal:
        return changed(self.nested, lambda candidate: reshaped(candidate, self.request.rng))


def changed(
    proposal: Proposal[Transport] | Refusal, change: Callable[[Candidate[Transport]], Transport | Refusal]
) -> Proposal[Transport] | Refusal:
    """The proposal with another approximation made from its own. A refusal on the way is passed on."""
    if isinstance(proposal, Refusal):
        return proposal
    transport = change(proposal.candidate)
    if isinstance(transport, Refusal):
        return transport
    return replace(proposal, candidate=replace(proposal.candidate, approximation=transport))


def request_for(bound: BoundModel, options: Options, wanted: Array, rng: np.random.Generator) -> Request:
    count = options.draws * options.chains
    keeps_failures = options.method not in ("auto", "nuts") or options.fallback == "warn"
    return Request(count, wanted, count * bound.row_count <= MOST_LOGP_WORK, rng, keeps_failures)
