"""Weighted means of a quantity's rows within each label, draw by draw: poststratification.

A large table has too many cells to compute at every draw. A weighted sample of its cells is computed instead. What the
sample misses is nearly linear in the parameters, and is found from all cells at one point for each parameter. Some
draws are computed in full, to show that the rest is negligible.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_laplace.analysis.rows import Rows
from pymc_laplace.checks.psis import resample
from pymc_laplace.density.quantity import Quantity
from pymc_laplace.support.arrays import Array, blocks

_BLOCK_ELEMENTS, _QUICK_ELEMENTS = 2**19, 3e7
"""A block of rows at all draws; and as many values as take a tenth of a second."""
_CELLS = (32, 128, 512)
"""For each label, in ever larger samples."""
_TRIED_DRAWS, _MOST_NOISE = 32, 0.06
"""In posterior sds. Such noise widens an sd by 0.2%, and its mean over these draws is known to 0.01."""
_LEAST_GAIN = 3


@dataclass(frozen=True)
class Strata:
    """`shares` has a row for each label, which sums to 1. Without `labels` there is one mean of all rows."""

    shares: sparse.csc_array
    labels: pd.Index | None

    @classmethod
    def of(cls, rows: Rows, weights: Any, by: Any) -> Strata:
        numbers, labels = (np.zeros(rows.length, int), None) if by is None else rows.groups("by", by)
        amounts = np.ones(rows.length) if weights is None else _amounts(rows.series("weights", weights))
        totals = np.bincount(numbers, amounts, 1 if labels is None else len(labels))
        if not totals.all():
            where = "" if labels is None else f" for the label {labels[totals.argmin()]!r}"
            raise ValueError(f"`weights` add up to zero{where}, so there is no mean.")
        entries = amounts / totals[numbers], (numbers, np.arange(rows.length))
        shares = sparse.csc_array(entries, (len(totals), rows.length))
        shares.eliminate_zeros()
        return cls(shares, labels)

    def means(self, at_rows: Callable[[Array], Array], depth: int) -> Array:
        """`at_rows` gives `depth` values for each row, with the rows last. So has the result its labels."""
        used, total = np.flatnonzero(np.diff(self.shares.indptr)), np.zeros(())
        for block in blocks(len(used), max(2, _BLOCK_ELEMENTS // depth)):
            total = total + self.weighed(at_rows(used[block]), used[block])
        return total

    def weighed(self, values: Array, rows: Array | slice) -> Array:
        shares = self.shares[:, rows]
        flat = np.broadcast_to(values, (*values.shape[:-1], shares.shape[1])).reshape(-1, shares.shape[1])
        return (shares @ flat.T).T.reshape(*values.shape[:-1], -1)

    def sampled(self, count: int, rng: np.random.Generator) -> Strata:
        """With at most `count` cells for each label, drawn in proportion to their weights."""
        shares = self.shares.tocsr()
        for own in map(slice, shares.indptr, shares.indptr[1:]):
            if (length := own.stop - own.start) > count:
                order = rng.permutation(length)  # a table's columns repeat, as would a systematic sample's steps
                picks = order[resample(shares.data[own][order], count, rng)]
                shares.data[own] = np.bincount(picks, minlength=length) / count
        shares.eliminate_zeros()
        return replace(self, shares=shares.tocsc())


def _amounts(weights: pd.Series) -> Array:
    if not pd.api.types.is_numeric_dtype(weights := weights.infer_objects()):
        raise ValueError(f"`weights` must be numbers, not {weights.dtype} values such as {weights.iloc[0]!r}.")
    amounts = weights.to_numpy(float)
    if not (is_valid := np.isfinite(amounts) & (amounts >= 0)).all():
        raise ValueError(f"`weights` must be finite and not negative, unlike that at position {is_valid.argmin()}.")
    return amounts


def exact_means(found: Quantity, strata: Strata) -> Array:
    return strata.means(found.at_draws, found.draw_count * _width(found))


def _width(found: Quantity) -> int:
    return found.width * math.prod(found.shape[:-1])


def sampled_means(found: Quantity, strata: Strata, rng: np.random.Generator) -> Array | None:
    """None where the sample would save little, or is not accurate enough."""
    is_continuous = all(node.dtype == float for node in found.inputs)
    if not is_continuous or found.draw_count * math.prod(found.shape) < _QUICK_ELEMENTS:
        return None
    found = replace(found.predictor() or found, output=found.output)
    draws = found.flat_draws()
    if _LEAST_GAIN * (draws.shape[1] + _TRIED_DRAWS) > len(draws):
        return None

    def means(cells: Strata, points: Array) -> Array:
        return cells.means(found.at_points(points), len(points) * _width(found))

    centre, tried = draws.mean(axis=0), rng.choice(len(draws), _TRIED_DRAWS, replace=False)
    scores, root = np.linalg.qr(draws - centre)
    points = np.vstack([draws[tried], centre, centre + root / np.sqrt(len(draws))])
    exact = means(strata, points)
    for count in _CELLS:
        if _LEAST_GAIN * (sample := strata.sampled(count, rng)).shares.nnz > strata.shares.nnz:
            break
        rough = means(sample, np.vstack([points, draws]))
        missed = (exact - rough[: len(points)])[_TRIED_DRAWS:]
        estimates = rough[len(points) :] + np.tensordot(scores, missed[1:] - missed[0], 1) * np.sqrt(len(draws))
        errors = exact[:_TRIED_DRAWS] - estimates[tried]
        if (errors.std(axis=0) <= _MOST_NOISE * estimates.std(axis=0) + 1e-12 * np.abs(exact[0])).all():
            return estimates + errors.mean(axis=0)
    return None
