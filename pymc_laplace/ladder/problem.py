"""One fit's model and request, with the approximations that several rungs share. Each is made when first needed."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.quantities import watched
from pymc_laplace.contracts.approximation import Approximation, Refusal, Transport
from pymc_laplace.contracts.candidate import Candidate, Quantities
from pymc_laplace.contracts.coordinates import Coordinates, Unchanged
from pymc_laplace.contracts.fit import Fit, Request
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.centring import Centring
from pymc_laplace.density.decoupling import Decoupling
from pymc_laplace.density.density import Density
from pymc_laplace.density.latent import find_latent, has_many_scales, is_multilevel
from pymc_laplace.density.outputs import Outputs
from pymc_laplace.density.space import Variable
from pymc_laplace.density.split import OuterModel, SplitModel
from pymc_laplace.density.start import valid_start
from pymc_laplace.density.symmetry import reflections
from pymc_laplace.ladder import diagnosis
from pymc_laplace.ladder.nested import Integrated, integrate_out, split_model
from pymc_laplace.ladder.survey import Survey, survey
from pymc_laplace.ladder.work import affordable_factor, budget_for, work_of_chains, work_of_nodes
from pymc_laplace.methods.corrected.recentring import Trial, first_trial, recentred
from pymc_laplace.methods.corrected.reshaping import reshaped
from pymc_laplace.methods.gaussian.newton import Climb, Ending
from pymc_laplace.methods.nested.interpolated import Interpolated, interpolated
from pymc_laplace.methods.refined.preconditioning import around_point, curvatures
from pymc_laplace.options import Options
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import require_draws

logger = logging.getLogger("pymc_laplace")
_MOST_SURVEYED, _DEAR_HESSIAN = 300, 1e7
"""Beyond this many parameters, or this cost times their number, the search for modes takes as long as the chains."""
_OFF_CENTRE, _SAME = 0.3, 1e-10
"""A point this far from the start has no symmetry by chance, and a true one holds up to rounding."""
_FACTOR_IN_CACHE = 6e4
"""The gradient through a dearer factor takes over 10 MB for a batch of chains, and several times as long a product."""
FEW_PARAMETERS = 25
"""With so few, adaptive importance sampling almost always passes."""
_MOST_LOGP_WORK, _MOST_IN_A_REFIT = 4e7, 6e6
"""About a fifth of a small fit. Beyond it, `lp` and `logq` are by default not computed for their own sake."""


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


class Outcome(NamedTuple):
    fit: Fit
    origin: Origin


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

    @cached_property
    def is_surveyed(self) -> bool:
        """A large multilevel model needs its joint modes only if it may be improper, or has copies of a mode."""
        if not (self.is_multilevel and self.is_large) or self.options.method in ("gaussian", "corrected"):
            return True
        return bool(self.bound.graphs.improper) or self.may_have_copies or self.centring.is_plain

    @property
    def is_large(self) -> bool:
        size = self.density.size
        return size > _MOST_SURVEYED or size * self.density.cost > _DEAR_HESSIAN or self._has_many_scales

    @property
    def may_have_copies(self) -> bool:
        return self.density.has_mixture or self.has_mirror

    @cached_property
    def has_mirror(self) -> bool:
        point = self.start + np.random.default_rng(0).uniform(0, _OFF_CENTRE, len(self.start))
        own = self.bound.log_likelihood(point)
        return any(np.isclose(self.bound.log_likelihood(point * signs), own, rtol=_SAME) for signs in self.mirrors)

    @cached_property
    def _has_many_scales(self) -> bool:
        return has_many_scales(self.bound)

    def watching(self, transport: Transport) -> Quantities:
        return watched(self.outputs, self.bound.space.owner_numbers, transport, self.request.rng)

    @cached_property
    def centring(self) -> Coordinates:
        return Centring.of(self.bound) or Unchanged(self.density)

    @cached_property
    def decoupling(self) -> Coordinates | None:
        if not self.is_multilevel or self._has_many_scales or self.density.is_differenced:
            return None
        budget = budget_for(self.density, min(affordable_factor(self.density), _FACTOR_IN_CACHE))
        found = Decoupling.of(self.bound, find_latent(self.bound, np.inf), budget)
        return found and found.refitted(self.start[None], self.request.rng)

    @property
    def coordinates(self) -> Coordinates:
        """For the chains."""
        return self.decoupling or self.centring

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
    def rough_start(self) -> Candidate[Transport]:
        """Markov chains need no more than a place to start. A funnel's tip is a bad one, unless it picks a mode."""
        at_mode = self.at_mode if self.is_surveyed else None
        if not isinstance(at_mode, Proposal):
            transport = self._around_start()
            candidate = Candidate[Transport](self.density, transport, self.watching(transport))
        elif self.is_multilevel:
            # Around a multilevel model's joint mode, a ridge is a funnel, and Laplace's formula misjudges its mass.
            candidate, found = replace(at_mode.candidate, regions=[self.survey.modes]), self.survey
            if not (self.coordinates.is_plain or len(found.shares) * found.copies > 1 or self.has_mirror):
                candidate = replace(candidate, approximation=self._around_start())
        else:
            candidate = at_mode.candidate
        return replace(candidate, coordinates=self.coordinates, is_rough=True)

    def _around_start(self) -> Transport:
        return around_point(self.start, curvatures(self.density.logp_grad, self.start, self.request.rng))

    @cached_property
    def interpolated(self) -> Proposal[Interpolated] | Refusal:
        found, proposal = self.survey, self.at_mode
        if isinstance(proposal, Refusal) or len(found.gaussians) > 1 or found.unseen:
            return Refusal("")
        model = OuterModel(self.bound, self.bound.space.variables)
        if isinstance(fitted := interpolated(found.target, model, found.peak.point, self.request.rng), Refusal):
            return fitted
        candidate = Candidate(found.target, fitted, proposal.candidate.quantities, None, fitted.check, found.regions)
        return Proposal(candidate, self.surveyed("corrected", ""))

    @cached_property
    def latent(self) -> list[Variable]:
        names = self.options.latent
        return [v for v in self.bound.space.variables if v.name in names] if names else find_latent(self.bound)

    @cached_property
    def _split(self) -> SplitModel | Refusal:
        return split_model(self.bound, self.latent)

    def is_nested_within(self, factor: float) -> bool:
        """Whether the nested method is likely to cost less than this many runs of Markov chains, or was asked for."""
        if self.options.latent or self.options.method == "nested":
            return True
        if self._has_many_scales:
            return False
        outside = self.density.size - sum(variable.size for variable in self.latent)
        affordable = factor * work_of_chains(self.density)
        if work_of_nodes(outside, self.density.cost) > affordable:  # even splitting the model takes time
            return False
        split = self._split
        return isinstance(split, Refusal) or work_of_nodes(outside, split.cost + split.overhead) < affordable

    @cached_property
    def integrated(self) -> Integrated | Refusal:
        if isinstance(model := self._split, Refusal):
            return model
        start = self.survey.peak.point if self._has_joint_mode else self.start
        return integrate_out(self.bound, self.density, model, start, self.request.rng, self.request.keeps_failures)

    @property
    def _has_joint_mode(self) -> bool:
        """One that is known already, and is no funnel's tip."""
        return self.options.method == "auto" and not self.is_multilevel and self.survey.peak.is_maximum

    @cached_property
    def nested(self) -> Proposal[Transport] | Refusal:
        options, request, found = self.options, self.request, self.integrated
        if isinstance(found, Refusal):
            return found
        require_draws(request.count, self.density.size if request.with_logp else len(request.wanted))
        (transport, estimate, check, note), target = found.nested, self.density.holding(found.model.hyper.variables)
        candidate = Candidate(target, transport, self.watching(transport), estimate, check, found.regions)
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


def problem_for(
    bound: BoundModel, density: Density, guess: Array, options: Options, wanted: Array, rng: np.random.Generator
) -> Problem:
    start, request = valid_start(bound, guess, rng), request_for(density, options, wanted, rng)
    return Problem(bound, density, start, Outputs(bound, options.var_names), options, request, reflections(bound))


def request_for(density: Density, options: Options, wanted: Array, rng: np.random.Generator) -> Request:
    count = options.draws * options.chains
    keeps_failures = options.method not in ("auto", "nuts") or options.fallback == "warn"
    is_cheap = count * density.cost <= (_MOST_IN_A_REFIT if options.is_refit else _MOST_LOGP_WORK)
    with_logp = is_cheap if options.store_lp is None else bool(options.store_lp)
    return Request(count, wanted, with_logp, rng, keeps_failures)
