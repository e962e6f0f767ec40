"""The ladder. A rung is an approximation, and a way to turn it into checked draws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pymc_laplace.checks.direct import direct_draws
from pymc_laplace.checks.spot import spot_checked_draws
from pymc_laplace.contracts.approximation import Refusal, Transport
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.fit import Estimate, Fit, Request
from pymc_laplace.density.centring import Centring
from pymc_laplace.errors import LaplaceError
from pymc_laplace.ladder import diagnosis
from pymc_laplace.ladder.collapsed import collapsed
from pymc_laplace.ladder.explanation import FOR_CHAINS, FOR_HYPERPARAMETERS, FOR_SHAPES
from pymc_laplace.ladder.levels import in_levels
from pymc_laplace.ladder.nested import hyperparameter_tails
from pymc_laplace.ladder.parts import by_parts
from pymc_laplace.ladder.problem import FEW_PARAMETERS, Origin, Outcome, Problem, Proposal, changed
from pymc_laplace.ladder.work import work_of_nodes
from pymc_laplace.methods.corrected.recentring import looks_exact
from pymc_laplace.methods.corrected.reshaping import NOTHING_TO_RESHAPE
from pymc_laplace.methods.gaussian.laplace import Gaussian, textbook_log_normalizer
from pymc_laplace.methods.importance.adaptation import MOST_DIMENSIONS, adaptive_draws
from pymc_laplace.methods.importance.mixture import Mixture
from pymc_laplace.methods.importance.weighting import resampled_draws
from pymc_laplace.methods.modes.ridges import gaussians_along
from pymc_laplace.methods.refined.chains import refined_draws

_CHEAP = 3e4
"""At this cost, adaptive importance sampling of a few parameters is sooner than anything else."""
_TINY, _MODERATE = 10, 2e5
"""With so few, adaptation takes about as many evaluations as the chains, and so goes first up to this cost."""
_EVALUATIONS_FOR_CHECKS = 4_000
"""What the rungs that draw from a Gaussian spend at least, counting a gradient as three."""
_SOON_LEARNT = 300
"""A warm-up's draws resolve all the correlations of so many parameters."""
_WEAK_COUPLING = 1.3
"""Group effects are below this, and smooth fields above."""
_LATE_NESTED = 3
"""After the chains have failed, the nested method gets its turn unless it would cost so many times as much."""

type Propose = Callable[[Problem], Proposal[Any] | Refusal]


class Rung(NamedTuple):
    """`name` introduces its failure. `method`, if given, is the result's in place of the approximation's own."""

    name: str
    propose: Propose
    draw: Callable[[Candidate[Any], Request], Fit | Refusal]
    method: str = ""
    advice: str = FOR_SHAPES
    applies: Callable[[Problem], bool] = lambda problem: True


class Detour(NamedTuple):
    """`solve` poses other problems, which it has solved by these `rungs`, and makes a checked outcome of theirs."""

    solve: Callable[[Problem, Callable[[Problem], Outcome]], Outcome | Refusal]
    rungs: Sequence[Rung | Detour]
    applies: Callable[[Problem], bool] = lambda problem: True


def _textbook(problem: Problem) -> Proposal[Transport] | Refusal:
    peak, proposal = problem.survey.peak, problem.at_mode
    if not peak.is_maximum or isinstance(proposal, Refusal):
        raise LaplaceError(
            f"There is no Gaussian approximation: {diagnosis.no_mode(problem.bound, peak)}. "
            'The default, `method="auto"`, does not need one.'
        )
    formula = Estimate(textbook_log_normalizer(peak))
    return replace(proposal, candidate=replace(proposal.candidate, log_normalizer=formula))


def _textbook_if_exact(problem: Problem) -> Proposal[Transport] | Refusal:
    peak = problem.survey.peak
    is_worth_checking = peak.is_maximum and looks_exact(problem.trial, textbook_log_normalizer(peak))
    return _textbook(problem) if is_worth_checking else Refusal("")


def _recentred_if_simple(problem: Problem) -> Proposal[Transport] | Refusal:
    complication = problem.survey.complication
    return Refusal(complication) if complication and not problem.request.keeps_failures else problem.recentred


def _reshaped_if_dear(problem: Problem) -> Proposal[Transport] | Refusal:
    is_cheap = problem.density.size <= FEW_PARAMETERS and problem.density.cost < _CHEAP
    return Refusal("") if is_cheap or _lacks_gradients(problem) or problem.survey.complication else problem.reshaped


def _mixture(problem: Problem) -> Proposal[Mixture] | Refusal:
    """Of every mode, and of Gaussians along the main one's heavy ridges."""
    found = problem.survey
    if problem.density.size > MOST_DIMENSIONS:
        return Refusal("")
    proposal = problem.at_mode if len(found.gaussians) > 1 else problem.recentred
    if isinstance(proposal, Refusal):
        return proposal
    main = proposal.candidate.approximation
    assert isinstance(main, Gaussian)
    tails = [gaussians_along(ridge, found.gaussians[0]) for ridge in found.ridges]
    mixture = Mixture.of([main, *found.gaussians[1:]], list(found.shares), tails)
    candidate = Candidate(found.target, mixture, proposal.candidate.quantities, regions=[found.modes])
    return Proposal(candidate, problem.surveyed("corrected", found.unseen))


def _start_of_chains(problem: Problem) -> Proposal[Transport] | Refusal:
    """In a Gaussian's own coordinates, unless there is a funnel to remove or the chains soon learn as good ones."""
    if _is_nested_first(problem) and _centring_suffices(problem):
        return Refusal("")  # they have run already
    origin = problem.surveyed("refined", problem.survey.unseen) if problem.is_surveyed else Origin("refined")
    is_wide = problem.is_surveyed and problem.density.size > _SOON_LEARNT
    if is_wide and problem.centring.is_plain and not problem.is_multilevel:
        for proposal in (problem.reshaped, problem.recentred):
            if isinstance(proposal, Proposal):
                return Proposal(replace(proposal.candidate, coordinates=problem.centring), origin)
    return Proposal(problem.rough_start, origin)


def _centring_suffices(problem: Problem) -> bool:
    """Its steps cost a fraction of the nested approximation's, which alone knows long correlations and other peaks."""
    found = problem.integrated
    if isinstance(found, Refusal) or found.nested.note or _saves_factorisations(problem):
        return False
    is_local = problem.density.size <= _SOON_LEARNT or found.coupling < _WEAK_COUPLING
    return is_local and not problem.coordinates.is_plain


def _saves_factorisations(problem: Problem) -> bool:
    """Whether the density is far cheaper with the hyperparameters held, as the nested approximation's chains do."""
    return isinstance(problem.nested, Proposal) and problem.nested.candidate.target is not problem.density


def _nested_reshaped(problem: Problem) -> Proposal[Transport] | Refusal:
    """Other shapes mend only the latent block."""
    nested = problem.nested
    return problem.nested_reshaped if isinstance(nested, Proposal) and nested.candidate.check.passed else Refusal("")


def _nested_with_right_shapes(problem: Problem) -> Proposal[Transport] | Refusal:
    proposal = problem.nested if problem.nested_reshaped is NOTHING_TO_RESHAPE else problem.nested_reshaped
    return _for_exact_draws(problem, proposal, target=problem.density)


def _for_exact_draws(
    problem: Problem, proposal: Proposal[Transport] | Refusal, **changes: Any
) -> Proposal[Transport] | Refusal:
    """Neither weights nor chains go where the nested approximation's latent block is far off, so they must show both
    tails of each hyperparameter."""
    if isinstance(proposal, Refusal) or isinstance(found := problem.integrated, Refusal):
        return proposal
    tails = hyperparameter_tails(found.model, found.nested.transport, problem.request.rng)
    candidate = replace(proposal.candidate, regions=[*proposal.candidate.regions, tails], **changes)
    return _defensive(replace(proposal, candidate=candidate))


def _best_nested(problem: Problem) -> Proposal[Transport] | Refusal:
    if isinstance(proposal := problem.nested, Refusal):
        return proposal
    if _centring_suffices(problem):
        rough = replace(proposal.candidate, coordinates=problem.coordinates, is_rough=True)
        return replace(proposal, candidate=rough)
    best = problem.nested_reshaped if isinstance(problem.nested_reshaped, Proposal) else proposal
    coordinates = None if _saves_factorisations(problem) else Centring.of(problem.bound, is_plain=True)
    return _for_exact_draws(problem, best, coordinates=coordinates)


def _defensive(proposal: Proposal[Any] | Refusal) -> Proposal[Any] | Refusal:
    return changed(proposal, lambda candidate: candidate.approximation.defensive())


def _after_survey(rung: Rung) -> Rung:
    """A nested rung for a single-level model, whose joint modes and long tails are known by then."""

    def propose(problem: Problem) -> Proposal[Any] | Refusal:
        found = problem.survey
        if (count := len(found.gaussians) * found.copies) > 1 or found.unseen:
            return Refusal(found.unseen or f"the posterior has {count} modes")
        proposal = rung.propose(problem)
        if isinstance(proposal, Refusal):
            return proposal
        candidate, method = proposal.candidate, proposal.origin.method
        origin = proposal.origin if method == "nested" else problem.surveyed(method, "")
        return Proposal(replace(candidate, regions=[*candidate.regions, *found.regions]), origin)

    return rung._replace(
        propose=propose, applies=lambda problem: not problem.is_multilevel and problem.is_nested_within(1)
    )


def _is_nested_first(problem: Problem) -> bool:
    return problem.is_multilevel and problem.is_nested_within(1)


def _is_nested_last(problem: Problem) -> bool:
    return problem.is_multilevel and not problem.is_nested_within(1) and problem.is_nested_within(_LATE_NESTED)


def _is_adaptive_first(problem: Problem) -> bool:
    """Chains take fewer evaluations than adaptation does, but more calls, and they do not cross between modes."""
    is_tiny = problem.density.size <= _TINY and problem.density.cost < _MODERATE
    return is_tiny or _lacks_gradients(problem) or problem.density.cost < _CHEAP or len(problem.survey.gaussians) > 1


def _lacks_gradients(problem: Problem) -> bool:
    """Weights need none, so they then serve a few parameters sooner than anything else."""
    return problem.density.size <= FEW_PARAMETERS and problem.density.is_differenced


def _may_be_divided(problem: Problem) -> bool:
    """Relabellings and mirror images are counted for the whole posterior, and weights would miss a funnel's neck."""
    if problem.density.size <= FEW_PARAMETERS or problem.is_multilevel:
        return False
    return not problem.may_have_copies


def _is_dear(problem: Problem) -> bool:
    density = problem.density
    return work_of_nodes(density.size, density.cost + density.overhead) < _EVALUATIONS_FOR_CHECKS * density.cost


def _only(applies: Callable[[Problem], bool], *rungs: Rung | Detour) -> list[Rung | Detour]:
    def narrowed(rung: Rung | Detour) -> Rung | Detour:
        return rung._replace(applies=lambda problem: applies(problem) and rung.applies(problem))

    return list(map(narrowed, rungs))


def _first_in_levels(rungs: Sequence[Rung | Detour]) -> list[Rung | Detour]:
    """The detour comes first among its own rungs, so that each of a model's walks has its turn."""
    ladder = list(rungs)
    ladder.insert(0, Detour(in_levels, ladder))
    return ladder


TEXTBOOK = Rung("the Gaussian at the mode", _textbook, direct_draws, "gaussian")
EXACT = TEXTBOOK._replace(propose=_textbook_if_exact)
RECENTRED = Rung("the corrected Gaussian", _recentred_if_simple, direct_draws)
RESHAPED = Rung("the Gaussian with reshaped marginals", _reshaped_if_dear, direct_draws)
ADAPTIVE = Rung("an adaptive mixture", _mixture, adaptive_draws)
REFINED = Rung("Markov chains", _start_of_chains, refined_draws, "refined", FOR_CHAINS)
NESTED = [
    rung._replace(advice=FOR_HYPERPARAMETERS)
    for rung in (
        Rung("the nested approximation", lambda problem: problem.nested, direct_draws),
        Rung("the nested approximation with reshaped marginals", _nested_reshaped, direct_draws),
        Rung("the weighted nested approximation", _nested_with_right_shapes, resampled_draws),
    )
]
NESTED_REFINED = Rung("Markov chains from the nested approximation", _best_nested, refined_draws, "refined", FOR_CHAINS)

EXACT_IN_THE_LIMIT = [
    *_only(lambda problem: problem.is_surveyed and problem.density.size <= FEW_PARAMETERS, ADAPTIVE),
    REFINED,
]
BY_PARTS, COLLAPSED = Detour(by_parts, EXACT_IN_THE_LIMIT), Detour(collapsed, EXACT_IN_THE_LIMIT)
INTERPOLATED = [
    Rung("the interpolated density", lambda problem: problem.interpolated, spot_checked_draws),
    Rung("the weighted interpolated density", lambda problem: _defensive(problem.interpolated), resampled_draws),
]

LADDER = [
    *_only(lambda problem: problem.is_multilevel, COLLAPSED),
    *_only(_is_nested_first, *NESTED, NESTED_REFINED),
    *_only(
        lambda problem: problem.is_surveyed,
        EXACT,
        *_only(_is_dear, *INTERPOLATED),
        RECENTRED,
        RESHAPED,
        *_only(lambda problem: _is_adaptive_first(problem) and problem.density.size <= FEW_PARAMETERS, ADAPTIVE),
        *_only(lambda problem: not problem.is_multilevel, COLLAPSED),
        *map(_after_survey, NESTED),
        *_only(_may_be_divided, BY_PARTS),
        *_only(lambda problem: _is_adaptive_first(problem) and problem.density.size > FEW_PARAMETERS, ADAPTIVE),
        _after_survey(NESTED_REFINED),
    ),
    REFINED,
    *_only(lambda problem: problem.is_surveyed and not _is_adaptive_first(problem), ADAPTIVE),
    *_only(_is_nested_last, *NESTED),
]
BY_METHOD: dict[str, Sequence[Rung | Detour]] = {
    "auto": _first_in_levels(LADDER),
    "gaussian": [TEXTBOOK],
    "corrected": [RECENTRED, RESHAPED, ADAPTIVE],
    "nested": _first_in_levels([*NESTED, COLLAPSED._replace(rungs=EXACT_IN_THE_LIMIT[:1])]),
    "refined": [rung for rung in LADDER if isinstance(rung, Rung) and rung.method == "refined"],
    "nuts": [],
}
