"""A model with discrete variables: they are summed out or enumerated, and then drawn."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.discrete.arrangement import arrangements
from pymc_laplace.density.discrete.summed import SummedModel
from pymc_laplace.density.discrete.windows import MOST_CONFIGURATIONS, Windows, configurations, first_windows
from pymc_laplace.density.space import flatten
from pymc_laplace.density.start import valid_start
from pymc_laplace.errors import NoStartError, UnservedError, quoted
from pymc_laplace.ladder.climb import climb_ladder
from pymc_laplace.ladder.compound import by_compound_steps
from pymc_laplace.ladder.enumeration import Enumeration
from pymc_laplace.ladder.explanation import FOR_DISCRETE
from pymc_laplace.ladder.problem import Origin, Outcome, Problem, problem_for
from pymc_laplace.options import Options
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array


class Solved(NamedTuple):
    """The outcome's draws and mode are points of `model`."""

    outcome: Outcome
    model: BoundModel


@dataclass(frozen=True)
class DiscreteFit:
    joint: BoundModel
    options: Options
    rng: np.random.Generator

    def solve(self, guess: Array) -> Solved:
        try:
            found = self._in_growing_windows(guess)
        except NoStartError:  # the joint model names what is impossible, or has a better start
            found = self._in_growing_windows(valid_start(self.joint, guess, self.rng))
        if isinstance(found, Solved):
            return found
        if not self.options.may_sample:
            raise UnservedError(found.reason, FOR_DISCRETE)
        return Solved(by_compound_steps(self.joint, self.options, found.reason, self.rng), self.joint)

    def _in_growing_windows(self, guess: Array) -> Solved | Refusal:
        progress.stage("Summing out the discrete values")
        windows = first_windows(self.joint, guess, self.rng)
        while not isinstance(found := self._by_any_arrangement(windows, guess), Refusal):
            solved, wider = found
            if all(wider[variable] is window for variable, window in windows.items()):
                return solved
            windows = wider
        return found

    def _by_any_arrangement(self, windows: Windows, guess: Array) -> tuple[Solved, Windows] | Refusal:
        reasons = list[str]()
        for arrangement in arrangements(self.joint, windows):
            model = SummedModel(self.joint, arrangement)
            if model.enumerated or not model.space.size:
                found = self._enumerated(model, windows, guess[model.columns])
            else:
                found = self._summed(model, windows, guess[model.columns], is_first=not reasons)
            if not isinstance(found, Refusal):
                return Solved(_with_note(found[0], model), model), model.widened(found[1], found[0].fit.draws)
            reasons.append(found.reason)
        names = quoted([variable.name for variable in windows])
        too_many = f"{names} can take over {MOST_CONFIGURATIONS:,} configurations, and form no small rows or chain"
        return Refusal(f"{'; '.join(reasons)} (discrete variables {names})" if reasons else too_many)

    def _pose(self, model: SummedModel, guess: Array, options: Options) -> Problem:
        return problem_for(
            model, model.density_on(options.compile_kwargs), guess, options, np.arange(model.space.size), self.rng
        )

    def _summed(
        self, model: SummedModel, windows: Windows, guess: Array, is_first: bool
    ) -> tuple[Outcome, Windows] | Refusal:
        """A sum that stands in for an enumeration is too dear for NUTS."""
        is_last_resort = is_first or self.options.method == "nuts"
        options = (
            self.options if is_last_resort or not self.options.may_sample else replace(self.options, fallback="raise")
        )
        try:
            return climb_ladder(self._pose(model, guess, options)), windows
        except UnservedError as error:
            return Refusal(error.reason)

    def _enumerated(self, model: SummedModel, windows: Windows, guess: Array) -> tuple[Outcome, Windows] | Refusal:
        if self.options.method == "nuts":
            return Refusal("it was asked for")
        values = configurations(windows, model.enumerated)
        found = Enumeration(model, flatten(values), guess, self.options, self._pose, self.rng).fit()
        if isinstance(found, Refusal):
            return found
        wider = {
            variable: windows[variable].widened(own.reshape(len(own), -1), found.chances[:, None])
            for variable, own in zip(model.enumerated, values, strict=True)
        }
        return Outcome(found.fit, Origin("enumerated")), {**windows, **wider}


def _with_note(outcome: Outcome, model: SummedModel) -> Outcome:
    fit, done = outcome.fit, {"Summed out": model.graph.variables, "Enumerated": model.enumerated}
    parts = [f"{verb} {quoted([v.name for v in variables])}." for verb, variables in done.items() if variables]
    note = " ".join(filter(None, [*parts, fit.notes.get("note")]))
    return outcome._replace(fit=replace(fit, notes=fit.notes | ({"note": note} if note else {})))
