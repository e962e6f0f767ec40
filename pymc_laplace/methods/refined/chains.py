"""Draws from many short Markov chains that start at an approximation's draws, with their evidence."""

import math

import numpy as np

from pymc_laplace.checks.monte_carlo import FEWEST_EFFECTIVE
from pymc_laplace.checks.promise import IMPOSSIBLE_DRAWS
from pymc_laplace.contracts.approximation import Refusal, Transport, columns
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.coordinates import Coordinates, Unchanged
from pymc_laplace.contracts.fit import Check, Fit, Request
from pymc_laplace.contracts.target import DRAW_COST, Target
from pymc_laplace.methods.refined.annealing import log_normalizer
from pymc_laplace.methods.refined.hamiltonian import MOST_STEPS, Kernel, State
from pymc_laplace.methods.refined.preconditioning import Detail, Rescaled, Standard
from pymc_laplace.methods.refined.refitting import refitted
from pymc_laplace.methods.refined.runs import Run, checked_run
from pymc_laplace.methods.refined.warmup import warm_up
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.memory import require_draws

_FEWEST_CHAINS, _MOST_CHAINS = 32, 64
"""Fewer would not measure the error. With more, each would be too short to forget its start."""
_ASSURED_GRADIENTS, _SPARE_WORK = 400_000, 1.2e10
"""NUTS takes about so many gradients on a target that defeats the approximations, after compiling for this long."""
_TRAJECTORIES_OF_NUTS = 24_000
"""Where ours are long, so are those of NUTS, which takes 8,000 of about three times the length."""
_GUIDING_EVALUATIONS, _GUIDING_TRANSITIONS, _GUIDING_STEPS = 400, 30, 16
"""Budgets for the draws that guide NUTS: about a tenth of the gradients that it then takes."""
_SHRINKAGES, _ENOUGH_POSSIBLE = (1.0, 0.3, 0.1, 0.01), 1 / 4
"""Starts are drawn ever closer in, until this share is possible: eight chains or more, for the rest to copy."""
_WILD = 1e3
"""A start that lies so far below the centre, for each parameter, has overflowed some exponential."""
_NO_EVIDENCE = "The evidence was not estimated: annealing would have taken far longer than the draws."
_KERNEL_OVERHEAD, _USUAL_STEPS = 5e4, 5
"""Rough allowances: for a step's own calls, and for the length of a trajectory."""
_COPIES = 3
"""Of the draws in memory: up to two before thinning, and the one that is returned."""
_WARM_UP_SHARE = 1 / 4
"""Of the budget. It leaves most for the draws."""


def refined_draws(candidate: Candidate[Transport], request: Request) -> Fit | Refusal:
    progress.stage("Refining the draws")
    coordinates, chains = _coordinates_and_chains(candidate)
    length = math.ceil(max(request.count, 2 * FEWEST_EFFECTIVE) / chains)
    require_draws(_COPIES * chains * length, candidate.target.size)
    overhead, each = _work_of_a_step(candidate.target, coordinates)
    spare = _SPARE_WORK / (overhead + chains * each)
    most = max(_ASSURED_GRADIENTS / chains, spare)
    if (first := _first_state(candidate, coordinates, chains, request.rng)) is None:
        return Refusal(IMPOSSIBLE_DRAWS)
    warm = warm_up(*first, _WARM_UP_SHARE * most, candidate.is_rough)
    most = max(most, _TRAJECTORIES_OF_NUTS * warm.tuning.steps / chains)
    if warm.tuning.steps == MOST_STEPS and not request.keeps_failures:
        return Refusal(f"the chains need {warm.tuning.steps} steps or more for each draw")
    ambition = max(1, request.count / (2 * FEWEST_EFFECTIVE))
    if isinstance(ended := checked_run(candidate, warm, length, most, ambition, not request.keeps_failures), Refusal):
        return ended
    run, draws, check = ended
    check = check.beside(Check(ess=request.count))
    if not (check.passed or request.keeps_failures):
        return check.refusal
    estimate = log_normalizer(run.warm, *run.unfitted_draws(), max(run.warm.evaluations, spare))
    chosen = np.arange(request.count) * (chains * length) // request.count
    stats = {"lp": draws.logp.ravel()[chosen]}
    notes = {"evidence_note": _NO_EVIDENCE} if np.isnan(estimate.value) else {}
    return Fit(columns(draws.flat_points[chosen], request.wanted), check, estimate, stats, notes)


def warm_draws(candidate: Candidate[Transport], rng: np.random.Generator) -> Array | None:
    """Unchecked draws after a short warm-up, which show the target's scales."""
    progress.stage("Finding coordinates for NUTS")
    if (first := _first_state(candidate, *_coordinates_and_chains(candidate), rng)) is None:
        return None
    warm = warm_up(*first, _GUIDING_EVALUATIONS, candidate.is_rough)
    tuning = warm.tuning._replace(duration=min(warm.tuning.duration, _GUIDING_STEPS * warm.tuning.step))
    run = Run(warm._replace(tuning=tuning), _GUIDING_TRANSITIONS)
    run.advance(_GUIDING_TRANSITIONS)
    return run.draws().flat_points


def _coordinates_and_chains(candidate: Candidate[Transport]) -> tuple[Coordinates, int]:
    coordinates = candidate.coordinates or Unchanged(candidate.target)
    overhead, each = _work_of_a_step(candidate.target, coordinates)
    return coordinates, _MOST_CHAINS if overhead > _MOST_CHAINS * each else _FEWEST_CHAINS


def _work_of_a_step(target: Target, coordinates: Coordinates) -> tuple[float, float]:
    """For any number of chains, and for each. A trajectory's end takes the exact density."""
    overhead = coordinates.overhead + _KERNEL_OVERHEAD + target.overhead / _USUAL_STEPS
    return overhead, coordinates.cost + DRAW_COST * target.size + target.cost / _USUAL_STEPS


def _first_state(
    candidate: Candidate[Transport], coordinates: Coordinates, chains: int, rng: np.random.Generator
) -> tuple[Kernel, State] | None:
    """Starts are drawn ever closer in, until enough are possible."""
    base = candidate.approximation
    centre = base.given(base.typical_conditions(1))(np.zeros((1, base.width))).points
    floor = candidate.target.logp(centre)[0] - _WILD * base.size
    for shrinkage in _SHRINKAGES:
        points = base.given(base.conditions(chains, rng))(shrinkage * rng.standard_normal((chains, base.width))).points
        is_possible = candidate.target.logp(points) > floor
        if is_possible.mean() > _ENOUGH_POSSIBLE:
            break
    if not is_possible.any():
        return None
    points = np.resize(points[is_possible], points.shape)
    base = Standard(base.size) if candidate.is_rough else base
    transport = Rescaled(base, np.zeros(base.width), np.ones(base.width))
    kernel = Kernel(candidate.target, coordinates, coordinates.forces, transport, rng)
    kernel = refitted(kernel, points, Detail.SCALES)[0] if candidate.is_rough else kernel
    state = kernel.at_points(points)
    return (kernel, state) if state.is_possible.any() else None
