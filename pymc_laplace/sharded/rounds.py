"""A fit to sharded rows, in a few passes over them.

A fit to a random sample says where to look. Each pass then sums the log likelihood, its gradient and its Hessian over
all blocks, and brings back the few rows whose terms are furthest from a quadratic. The ordinary ladder fits those rows
beside a quadratic for the rest. Passes go on until the sums at a fit's own draws show that the quadratic is enough.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from pymc_laplace.adapters.rebinding import set_values
from pymc_laplace.checks.stein import in_pairs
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
from pymc_laplace.sharded.verdict import EXACT, UNSETTLED, Verdict, judged
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

type InMemory = Callable[[pm.Model, Options], xr.DataTree]

SAMPLED_ROWS, _SAMPLED_BLOCKS = 50_000, 8
"""From such a start, one Newton step ends within about an sd of the mode of 50 million rows."""
FEWEST_KEPT, _KEPT_PER_COEFFICIENT, _MOST_KEPT_NUMBERS = 2_000, 20, 2**25
"""The rows that a pass brings back. They are multiplied after a failed check, up to 256 MB."""
_GROWTH, MOST_PASSES = 4, 8
MOST_COEFFICIENTS = 3_000
"""Their Hessian is held densely."""
_FEW_COEFFICIENTS = 100
_FEWEST_PAIRS, _MOST_PAIRS, _PAIRS_TIMES_ROWS = 8, 128, 5e7
"""The mirrored draws at which a pass takes gradients. With many coefficients, as many as this budget allows."""
_FEWEST_DRAWS = 4_000
"""So many draws give the covariances that the verdict needs."""


class _Effort(NamedTuple):
    """The rows that a pass brings back, their limit, and the pairs of draws at which it takes gradients."""

    kept: int
    most: int
    pairs: int

    @property
    def directions(self) -> int:
        """Along three, a rough row rarely looks smooth. More rank the rows better."""
        return max(3, self.pairs // 8)

    def raised(self, is_noisy: bool) -> _Effort:
        return _Effort(min(self.most, _GROWTH * self.kept), self.most, min(_MOST_PAIRS, self.pairs * (1 + is_noisy)))


class _Settled(NamedTuple):
    result: xr.DataTree
    summary: Summary
    quadratic: Quadratic
    verdict: Verdict


class ShardedFit:
    """`model` is a private copy, and `fit` the ordinary fit."""

    def __init__(self, model: pm.Model, given: Mapping[str, Any], fit: InMemory) -> None:
        self._model, self._fit, self._shards = model, fit, Shards(given)
        self._like = {name: model[name].get_value(borrow=True)[:TESTED_ROWS] for name in given}
        progress.stage("Sampling the rows")
        self._sample = self._sampled(_SAMPLED_BLOCKS)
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
        if self._size > _FEW_COEFFICIENTS and self._shards.count > _SAMPLED_BLOCKS:  # rows may be sorted by group
            self._sample = self._sampled(self._shards.count)

    def _sampled(self, blocks: int) -> Selection:
        """From so many evenly spaced blocks, unless those hold too few rows."""
        task, count = partial(random_rows, self._like, SAMPLED_ROWS), self._shards.count
        sample = self._shards.summed(task, np.unique(np.linspace(0, count - 1, blocks).round().astype(int)).tolist())
        if sample.total < TESTED_ROWS and blocks < count:
            return self._sampled(count)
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
        result, summary, quadratic, (check, correction) = self._settled(result, inner, rng)
        if not check.passed:
            names = quoted(list(self._terms.terms))
            message = f"A quadratic does not stand in for the sharded rows of {names}: {check.failure}."
            if options.fallback == "raise" or options.may_sample:
                raise LaplaceError(f"{message} Pass the data in memory, or fewer rows.")
            warn(message)
        result = result.isel(draw=slice(options.draws), missing_dims="ignore")
        result["laplace"]["ess"] = result["laplace"]["ess"] * options.draws / draws
        if options.store_lp:
            result["sample_stats"]["lp"] += self._missing_logp(result, summary.selection.rows, quadratic)
        return finished(result, summary, check, correction)

    def _refuse_values_by_row(self, options: Options) -> None:
        if names := [name for name in options.var_names if name in self.by_row]:
            raise LaplaceError(f"{quoted(names)} depend on the sharded rows. Leave them out of `var_names`.")
        if options.log_likelihood:
            raise LaplaceError("`log_likelihood` has a value for each draw and row, so it needs the data in memory.")

    def _settled(self, result: xr.DataTree, options: Options, rng: np.random.Generator) -> _Settled:
        effort, after, selection = self._first_effort(), flat_draws(result), self._sample
        for number in range(MOST_PASSES):
            progress.stage(f"Pass {number + 1} over the rows")
            before, chosen = after, rng.choice(len(after), effort.directions + effort.pairs, replace=False)
            mean = before[:, : self._size].mean(axis=0)
            directions, offsets = np.split(before[chosen, : self._size] - mean, [effort.directions])
            points = mean + in_pairs(offsets) if number else mean[None]  # the sample's draws are too far apart
            is_choosing = number != 1  # the first choice of rows usually serves
            task = Summarise(self._terms, points, directions, effort.kept * is_choosing)
            summary = self._shards.summed(task)
            selection = summary.selection if is_choosing else selection
            kept = Sums.of(Block(self._terms, selection.rows, points[:1]), points)
            quadratic = Quadratic.of(points, summary.sums, kept)
            if selection.total <= selection.most:
                return _Settled(self._fitted(selection.rows, None, options), summary, quadratic, EXACT)
            after = flat_draws(result := self._fitted(selection.rows, quadratic, options))
            verdict = judged(quadratic, before, after, chosen[effort.directions :]) if number else None
            if verdict and verdict.check.passed:
                break
            effort = effort.raised(is_noisy=bool(verdict)) if verdict or number > 1 else effort
        return _Settled(result, replace(summary, selection=selection), quadratic, verdict or UNSETTLED)

    def _first_effort(self) -> _Effort:
        most = _MOST_KEPT_NUMBERS // sum(rows[:1].size for rows in self._sample.rows.values())
        kept = min(most, max(FEWEST_KEPT, _KEPT_PER_COEFFICIENT * self._size))
        pairs = int(np.clip(_PAIRS_TIMES_ROWS / self._sample.total, 2 * _FEWEST_PAIRS, _MOST_PAIRS))
        return _Effort(kept, most, pairs if self._size > _FEW_COEFFICIENTS else _FEWEST_PAIRS)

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
