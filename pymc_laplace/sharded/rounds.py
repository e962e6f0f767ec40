"""A fit to sharded rows, in a few passes over them.

A fit to a random sample says where to look. Each pass then sums the log likelihood, its gradient and its Hessian over
all blocks, and brings back the few rows whose terms are furthest from a quadratic. The ordinary ladder fits those rows
beside a quadratic for the rest. Passes go on until the sums at a fit's own draws show that the quadratic is enough.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_laplace.adapters.rebinding import set_values
from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.copying import private_copy
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.ladder.climb import warn
from pymc_laplace.options import Options
from pymc_laplace.sharded.independence import TESTED_ROWS, require_sum_over_rows
from pymc_laplace.sharded.likelihood import Block, Rows, RowTerms
from pymc_laplace.sharded.quadratic import Quadratic
from pymc_laplace.sharded.result import COEFFICIENTS, finished, flat_draws
from pymc_laplace.sharded.shards import Shards
from pymc_laplace.sharded.summary import Evaluate, Selection, Summarise, Summary, Sums, random_rows
from pymc_laplace.sharded.verdict import judged
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

type InMemory = Callable[[pm.Model, Options], xr.DataTree]

SAMPLED_ROWS, _SAMPLED_BLOCKS = 50_000, 8
"""From such a start, one Newton step ends within about an sd of the mode of 50 million rows."""
FEWEST_KEPT, _KEPT_PER_COEFFICIENT, _MOST_KEPT_NUMBERS = 2_000, 20, 2**25
"""The rows that a pass brings back. They are multiplied after a failed check, up to 256 MB."""
_GROWTH, MOST_PASSES = 4, 9
MOST_COEFFICIENTS = 3_000
"""Their Hessian is held densely."""
_FEWEST_PROBES, _MOST_PROBES, _FEW_COEFFICIENTS = 16, 128, 100
"""The draws at which a pass takes gradients. With more coefficients, their noise calls for twice as many."""
_DIRECTIONS, _FEWEST_DRAWS = 3, 4_000
"""Along three, a rough row rarely looks smooth. So many draws give the covariances that the verdict needs."""


class ShardedFit:
    """`model` is a private copy, and `fit` the ordinary fit."""

    def __init__(self, model: pm.Model, given: Mapping[str, Any], fit: InMemory) -> None:
        self._model, self._fit, self._shards = model, fit, Shards(given)
        self._like = {name: model[name].get_value(borrow=True)[:TESTED_ROWS] for name in given}
        progress.stage("Sampling the rows")
        self._sample = self._sampled()
        tested, graphs = np.argsort(self._sample.priorities)[:TESTED_ROWS], ModelGraphs(model)
        self.by_row = require_sum_over_rows(graphs, {name: rows[tested] for name, rows in self._sample.rows.items()})
        """The Deterministics that depend on the rows."""
        self._terms, self._coefficients = RowTerms.of(BoundModel(graphs), self._like)
        self._size = sum(map(math.prod, self._terms.coefficients.values()))
        if not 0 < self._size <= MOST_COEFFICIENTS:
            raise LaplaceError(
                f"The rows of {quoted(list(given))} meet {self._size:,} coefficients and group effects. Sharded rows "
                f"must meet between 1 and {MOST_COEFFICIENTS:,}. Pass the data in memory."
            )

    def _sampled(self) -> Selection:
        """From a few evenly spaced blocks, unless those hold too few rows."""
        task, count = partial(random_rows, self._like, SAMPLED_ROWS), self._shards.count
        sample = self._shards.summed(task, np.unique(np.linspace(0, count - 1, _SAMPLED_BLOCKS, dtype=int)).tolist())
        sample = self._shards.summed(task) if sample.total < TESTED_ROWS else sample
        if not sample.total:
            raise ValueError(f"`data` for {quoted(list(self._like))} has no rows.")
        return sample

    def run(self, options: Options, rng: np.random.Generator) -> xr.DataTree:
        self._refuse_values_by_row(options)
        draws = max(options.draws, -(-_FEWEST_DRAWS // options.chains))
        inner = replace(options, draws=draws, var_names=[COEFFICIENTS, *options.var_names], progressbar=False)
        result = self._fitted(self._sample.rows, None, replace(inner, method="auto", fallback="nuts", store_lp=False))
        _require_one_mode(result)
        inner = replace(inner, store_lp=bool(options.store_lp))
        result, summary, quadratic, check, correction = self._settled(result, inner, rng)
        if not check.passed:
            names = quoted(list(self._terms.terms))
            message = f"A quadratic does not stand in for the sharded rows of {names}: {check.failure}."
            if options.fallback == "raise" or options.may_sample:
                raise LaplaceError(f"{message} Pass the data in memory, or fewer rows.")
            warn(message)
        result = result.isel(draw=slice(options.draws), missing_dims="ignore")
        if options.store_lp:
            result["sample_stats"]["lp"] += self._missing_logp(result, summary.selection.rows, quadratic)
        return finished(result, summary, check, correction)

    def _refuse_values_by_row(self, options: Options) -> None:
        if names := [name for name in options.var_names if name in self.by_row]:
            raise LaplaceError(f"{quoted(names)} depend on the sharded rows. Leave them out of `var_names`.")
        if options.log_likelihood:
            raise LaplaceError("`log_likelihood` has a value for each draw and row, so it needs the data in memory.")

    def _settled(
        self, result: xr.DataTree, options: Options, rng: np.random.Generator
    ) -> tuple[xr.DataTree, Summary, Quadratic, Check, Estimate]:
        most = _MOST_KEPT_NUMBERS // sum(rows[:1].size for rows in self._sample.rows.values())
        kept = min(most, max(FEWEST_KEPT, _KEPT_PER_COEFFICIENT * self._size))
        probes, after = _FEWEST_PROBES * (1 + (self._size > _FEW_COEFFICIENTS)), flat_draws(result)
        for number in range(MOST_PASSES):
            progress.stage(f"Pass {number + 1} over the rows")
            before, chosen = after, rng.choice(len(after), probes + _DIRECTIONS, replace=False)
            drawn, mean = before[chosen, : self._size], before[:, : self._size].mean(axis=0)
            points = drawn[:probes] if number else mean[None]  # the sample's draws are too far apart to tell anything
            summary = self._shards.summed(Summarise(self._terms, points, drawn[probes:] - mean, kept))
            rows = summary.selection.rows
            quadratic = Quadratic.of(points, summary.sums, Sums.of(Block(self._terms, rows, points[:1]), points))
            is_whole = summary.selection.total <= kept
            after = flat_draws(result := self._fitted(rows, None if is_whole else quadratic, options))
            verdict = judged(quadratic, before, after, chosen[:probes]) if number else None
            check, correction = verdict or (Check(failure="the passes did not settle"), Estimate(0.0, np.inf))
            if is_whole or check.passed:
                return result, summary, quadratic, *((Check(), Estimate(0.0, 0.0)) if is_whole else (check, correction))
            if verdict or number > 1:
                kept, probes = min(most, _GROWTH * kept), min(_MOST_PROBES, 2 * probes if verdict else probes)
        return result, summary, quadratic, check, correction

    def _fitted(self, rows: Rows, quadratic: Quadratic | None, options: Options) -> xr.DataTree:
        model, coefficients = private_copy((self._model, self._coefficients))
        set_values(model, rows)
        flat = pt.concatenate([coefficient.astype("float64").ravel() for coefficient in coefficients])
        model.add_named_variable(named := flat.copy(COEFFICIENTS))
        model.deterministics.append(named)
        if quadratic:
            pm.Potential("the other rows", quadratic.graph(flat), model)
        return self._fit(model, options)

    def _missing_logp(self, result: xr.DataTree, kept: Rows, quadratic: Quadratic) -> Array:
        """It takes one more pass."""
        draws = result["posterior"][COEFFICIENTS].to_numpy()
        task = Evaluate(self._terms, points := draws.reshape(-1, self._size))
        return (self._shards.summed(task) - task(0, kept) - quadratic(points)).reshape(draws.shape[:2])


def _require_one_mode(result: xr.DataTree) -> None:
    if "Found " in (note := result["laplace"].attrs.get("note", "")):
        raise LaplaceError(
            f"Sharded rows need a posterior with one mode, unlike that of a sample of them. {note} "
            "Order a mixture's components, or pass the data in memory."
        )
