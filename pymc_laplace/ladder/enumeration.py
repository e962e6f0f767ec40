"""A fit for each configuration of a few discrete values, mixed by their evidence."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_laplace.checks.promise import MEAN_LIMIT
from pymc_laplace.checks.psis import resample
from pymc_laplace.checks.quantities import watched
from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.contracts.candidate import Candidate, Quantities
from pymc_laplace.contracts.fit import Check, Estimate, Fit
from pymc_laplace.density.centring import Centring
from pymc_laplace.density.discrete.summed import SummedModel
from pymc_laplace.density.latent import is_multilevel
from pymc_laplace.density.outputs import Outputs
from pymc_laplace.errors import NoStartError, UnservedError
from pymc_laplace.ladder.climb import climb_ladder
from pymc_laplace.ladder.problem import Problem, request_for
from pymc_laplace.methods.enumerated.gaussians import Gaussians, proposal_from
from pymc_laplace.methods.enumerated.indexed import Indexed, IndexedOutputs
from pymc_laplace.methods.enumerated.modes import NEGLIGIBLE, conditional_modes, work_of_modes
from pymc_laplace.methods.importance.weighting import resampled_draws
from pymc_laplace.methods.refined.chains import refined_draws
from pymc_laplace.options import Options
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_FEW, _MOST_ONE_BY_ONE = 4, 32
"""So few configurations may be different models, and each gets the whole ladder. Up to the second they do at need."""
_MOST_WORK, _MOST_NUMBERS = 6e10, 3e7
"""Budgets for the batch: about a minute, and 240 MB for its Hessians."""
_SAME_MODE = 1.0
"""In sds."""
_NO_MASS = "Every configuration of the discrete values is impossible."

type Pose = Callable[[SummedModel, Array, Options], Problem]
"""From a model without discrete variables, a guess and options."""


class Mixed(NamedTuple):
    """The draws are points of the summed model. `chances` are those of the configurations."""

    fit: Fit
    chances: Array


class Enumeration:
    def __init__(
        self,
        model: SummedModel,
        configurations: Array,
        guess: Array,
        options: Options,
        pose: Pose,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._options, self._pose, self._rng = model, options, pose, rng
        self._target = Indexed(model.density, model.space.is_discrete, configurations)
        self._start, self._count = (
            np.nan_to_num(guess[~model.space.is_discrete], posinf=0, neginf=0),
            len(configurations),
        )
        self._request = request_for(model.density, options, np.arange(self._target.size), rng)

    def fit(self) -> Mixed | Refusal:
        if not len(self._start):
            return self._exactly()
        found: Mixed | Refusal = Refusal(
            f"`method={self._options.method!r}` fits at most {_MOST_ONE_BY_ONE} configurations"
        )
        if self._count > _FEW and self._options.method == "auto":
            found = self._as_one_batch()
        return self._one_by_one() if isinstance(found, Refusal) and self._count <= _MOST_ONE_BY_ONE else found

    def _points(self, numbers: Array) -> Array:
        return self._target.to_model(np.column_stack([np.tile(self._start, (len(numbers), 1)), numbers]))

    def _exactly(self) -> Mixed:
        """There is no continuous parameter."""
        points = self._points(np.arange(self._count))
        logp = self._model.density.logp(points)
        if not np.isfinite(total := special.logsumexp(logp)):
            raise NoStartError(_NO_MASS)
        chosen = self._choose(chances := np.exp(logp - total))
        check = Check(0.0, 0.0, ess=self._request.count)
        return Mixed(Fit(points[chosen], check, Estimate(total, 0.0), {"lp": logp[chosen]}), chances)

    def _choose(self, chances: Array) -> Array:
        return self._rng.permutation(resample(chances, self._request.count, self._rng))

    def _problem(self, point: Array) -> Problem:
        options = replace(self._options, fallback="raise") if self._options.may_sample else self._options
        return self._pose(self._model.given(point), point[~self._model.space.is_discrete], options)

    def _one_by_one(self) -> Mixed | Refusal:
        points, fits = self._points(np.arange(self._count)), dict[int, Fit]()
        for number, point in enumerate(points):
            try:
                fits[number] = climb_ladder(self._problem(point)).fit
            except NoStartError:
                continue
            except UnservedError as error:
                return Refusal(f"at {self._model.describe_configuration(point)}, {error.reason}")
        if not fits:
            raise NoStartError(_NO_MASS)
        values, errors = np.full(self._count, -np.inf), np.zeros(self._count)
        values[list(fits)], errors[list(fits)] = np.array([fit.log_normalizer for fit in fits.values()]).T
        chances, errors = special.softmax(values), np.nan_to_num(errors)
        # An error in a log evidence moves the mean of its configuration's indicator by so many sds.
        if not np.linalg.norm(errors * np.sqrt(chances * (1 - chances))) < MEAN_LIMIT / 2:
            return Refusal("the configurations' evidences are too uncertain to weigh them")
        estimate = Estimate(float(special.logsumexp(values)), float(np.linalg.norm(chances * errors)) or np.nan)
        return Mixed(self._mixture(points, fits, self._choose(chances), estimate), chances)

    def _mixture(self, points: Array, fits: dict[int, Fit], chosen: Array, estimate: Estimate) -> Fit:
        draws, logp = points[chosen], np.empty(len(chosen))
        for number in np.unique(chosen):
            places, fit = np.flatnonzero(chosen == number), fits[number]
            taken = np.arange(len(places)) * len(chosen) // len(places)
            draws[np.ix_(places, ~self._model.space.is_discrete)] = fit.draws[taken]
            logp[places] = fit.stats["lp"][taken] if "lp" in fit.stats else np.nan
        check = reduce(Check.beside, (fit.check for fit in fits.values()))
        commonest = fits[int(np.bincount(chosen).argmax())]
        notes = {name: text for name, text in commonest.notes.items() if name == "least_accurate"}
        return Fit(draws, check, estimate, {} if np.isnan(logp).any() else {"lp": logp}, notes)

    def _as_one_batch(self) -> Mixed | Refusal:
        size = len(self._start)
        if work_of_modes(self._count, size, self._target.cost) > _MOST_WORK or self._count * size**2 > _MOST_NUMBERS:
            return Refusal(f"a fit for each of the {self._count:,} configurations would take too long")
        progress.stage("Fitting each configuration")
        model, last = self._model, self._points(np.array([self._count - 1]))[0]
        # A multilevel model has a mode only in coordinates without funnels. The last configuration has all switches on.
        coordinates = Centring.of(model) if is_multilevel(model.given(last)) else None
        target = Indexed(model.density, model.space.is_discrete, self._target.configurations, coordinates)
        modes = conditional_modes(target, self._start)
        if not np.isfinite(modes.log_masses.max()):
            raise NoStartError(_NO_MASS)
        if not modes.is_settled.all():
            return Refusal("the continuous parameters have no smooth mode in some configurations")
        kept = np.flatnonzero(modes.log_masses > modes.log_masses.max() - NEGLIGIBLE)
        target, gaussians = target.only(kept), Gaussians(modes.means[kept], modes.roots[kept], modes.log_masses[kept])
        fit = self._checked_draws(target, gaussians, bool(coordinates))
        if isinstance(fit, Refusal):
            return fit
        draws = target.to_model(fit.draws)
        stats = {"lp": model.density.logp(draws)} if coordinates else fit.stats
        return Mixed(replace(fit, draws=draws, stats=stats), special.softmax(modes.log_masses))

    def _checked_draws(self, target: Indexed, gaussians: Gaussians, has_funnel: bool) -> Fit | Refusal:
        """The heaviest configuration is searched for other modes. Weights would not see a funnel's neck."""
        centre = gaussians.given(gaussians.typical_conditions(1))(np.zeros((1, gaussians.width))).points
        problem = self._problem(target.to_model(centre)[0])
        has_funnel |= problem.is_multilevel
        if doubt := _doubt_about_the_mode(problem, has_funnel):
            return Refusal(doubt)
        quantities, request = self._watching(target, gaussians), replace(self._request, keeps_failures=False)
        if not has_funnel:
            fit = resampled_draws(Candidate(target, proposal_from(gaussians, target, self._rng), quantities), request)
            if isinstance(fit, Fit) and fit.check.passed:
                return fit
        return refined_draws(Candidate(target, gaussians, quantities), request)

    def _watching(self, target: Indexed, gaussians: Gaussians) -> Quantities:
        outputs = IndexedOutputs(Outputs(self._model, self._options.var_names), target)
        smooth = watched(outputs, np.zeros(target.size, int), gaussians, self._rng)
        return replace(
            smooth,
            derived=lambda points: np.hstack([smooth.derived(points), target.to_model(points)[:, target.is_discrete]]),
        )


def _doubt_about_the_mode(problem: Problem, has_funnel: bool) -> str:
    """The problem starts where the batch found it. Around a funnel there need be none."""
    found = problem.survey
    if found.unseen or len(found.gaussians) * found.copies > 1 or problem.has_mirror:
        return found.unseen or "a configuration's posterior has several modes"
    if has_funnel:
        return ""
    if not found.gaussians or (np.abs(found.peak.point - problem.start) > _SAME_MODE * found.gaussians[0].sd).any():
        return "a configuration's posterior has no single smooth mode"
    return found.complication
