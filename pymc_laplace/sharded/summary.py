"""What a pass brings back from the workers. Summaries of consecutive blocks add up."""

import operator
from dataclasses import dataclass, field
from functools import reduce
from itertools import batched
from typing import Any

import cloudpickle
import numpy as np
from scipy import sparse

from pymc_laplace.density.density import Density
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Function
from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.result.fingerprint import RunningDigest
from pymc_laplace.sharded.likelihood import Block, Rows, RowTerms, in_dtypes_of, row_count
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.support.memory import keep_freed_memory
from pymc_laplace.tape import pieces

_MOST_ROWS, _AT_ONCE = 2**19, 3
"""Longer blocks are cut, and so many directions taken together, so that a worker's temporary arrays stay small."""
_STEPS, _THIRD_DIFFERENCE = np.array([-1.5, -0.5, 0.5, 1.5]), np.array([-1.0, 3.0, -3.0, 1.0])


@dataclass(frozen=True)
class Selection:
    """The `most` rows of highest priority, among `total`."""

    rows: Rows
    priorities: Array
    most: int
    total: int

    @classmethod
    def of(cls, rows: Rows, priorities: Array, most: int, total: int) -> Selection:
        kept = np.sort(np.argpartition(-priorities, most)[:most]) if most < len(priorities) else slice(None)
        return cls({name: np.array(value[kept]) for name, value in rows.items()}, priorities[kept], most, total)

    def __add__(self, other: Selection) -> Selection:
        rows = {name: np.concatenate([value, other.rows[name]]) for name, value in self.rows.items()}
        return Selection.of(rows, np.append(self.priorities, other.priorities), self.most, self.total + other.total)


def random_rows(like: Rows, most: int, number: int, rows: Rows) -> Selection:
    count = row_count(rows)
    return Selection.of(in_dtypes_of(rows, like), np.random.default_rng(number).random(count), most, count)


@dataclass(frozen=True)
class Sums:
    """The rows' log likelihood and its gradient at some points, and its negative Hessian at their mean."""

    logp: Array
    slopes: Array
    precision: Any

    @classmethod
    def of(cls, block: Block, points: Array) -> Sums:
        density = Density(block.space, list(block.terms.values()))
        logp, slopes = density.logp_grad(points)
        if not np.isfinite(logp + slopes.sum(axis=1)).all():
            raise _impossible(block, points)
        entries, basis, core = density.precision(points.mean(axis=0)).parts()
        return cls(logp, slopes, sparse.csr_array(entries + basis.T @ core @ basis if len(basis) else entries))

    def __add__(self, other: Sums) -> Sums:
        return Sums(self.logp + other.logp, self.slopes + other.slopes, self.precision + other.precision)


def _impossible(block: Block, points: Array) -> LaplaceError:
    totals = Function(block.space, [sum_of([term]) for term in block.terms.values()])(points)
    names = [name for name, total in zip(block.terms, totals, strict=True) if not np.isfinite(total).all()]
    return LaplaceError(
        f"Some rows of {quoted(names or list(block.terms))} are impossible at parameters that the other rows favour. "
        "Check that they lie in the likelihood's support. If that depends on the parameters, pass the data in memory."
    )


@dataclass(frozen=True)
class Summary:
    """`selection` has the rows whose terms are furthest from a quadratic."""

    sums: Sums
    selection: Selection
    outcomes: dict[str, RunningDigest] = field(default_factory=dict)

    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        outcomes = {name: digest + other.outcomes[name] for name, digest in self.outcomes.items()}
        return Summary(self.sums + other.sums, self.selection + other.selection, outcomes)


class _Task:
    """The graphs travel pickled, so that no two threads share any."""

    def __init__(self, terms: RowTerms, points: Array) -> None:
        self._terms, self.points = cloudpickle.dumps(terms), points

    def on(self, block: Block, rows: Rows) -> Any:
        raise NotImplementedError

    def __call__(self, number: int, rows: Rows) -> Any:
        keep_freed_memory()
        terms, count = cloudpickle.loads(self._terms), row_count(rows)
        spans = blocks(count, -(-count // -(-count // _MOST_ROWS))) if count else ()
        parts = (in_dtypes_of({name: value[span] for name, value in rows.items()}, terms.like) for span in spans)
        with np.errstate(all="ignore"):
            return reduce(operator.add, (self.on(Block(terms, x, self.points[:1]), x) for x in parts), _Nothing())


class _Nothing:
    """The result of an empty block."""

    def __add__[T](self, other: T) -> T:
        return other

    __radd__ = __add__
    __array_ufunc__ = None


class Summarise(_Task):
    """`directions` are typical deviations of the coefficients, along which each row's third difference is taken."""

    def __init__(self, terms: RowTerms, points: Array, directions: Array, most: int) -> None:
        super().__init__(terms, points)
        self._directions, self._most = directions, most

    def on(self, block: Block, rows: Rows) -> Summary:
        roughness = self._roughness(block) if self._most else np.zeros(block.length)
        selection = Selection.of(rows, roughness, self._most, block.length)
        digests = {name: RunningDigest.of(values) for name, values in block.outcomes().items()}
        return Summary(Sums.of(block, self.points), selection, digests)

    def _roughness(self, block: Block) -> Array:
        by_row, roughness = (block.length,), np.zeros(block.length)
        parts = ([x] if x.shape[-1:] == by_row else pieces(x, block.space.nodes) for x in block.terms.values())
        function = Function(block.space, [node for own in parts for node in own if node.shape[-1:] == by_row])
        for some in batched(self._directions, _AT_ONCE, strict=False):
            for values in function(self.points.mean(axis=0) + np.kron(some, _STEPS[:, None])):
                differences = _THIRD_DIFFERENCE @ values.reshape(len(some), len(_STEPS), -1)
                roughness += np.abs(differences).sum(axis=0).reshape(block.length, -1).sum(axis=1)
        return np.nan_to_num(roughness, nan=np.inf)


class Evaluate(_Task):
    def on(self, block: Block, rows: Rows) -> Array:
        return Density(block.space, list(block.terms.values())).logp(self.points)
