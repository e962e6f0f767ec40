"""A starting point with a finite density and gradient, or the reason why there is none."""

from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors as graph_ancestors

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.labels import element_label
from pymc_laplace.density.space import Function
from pymc_laplace.errors import LaplaceError, NoStartError, quoted
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, ancestors, watching
from pymc_laplace.tape import primitives as prim

_SPREADS = (1e-6, 0.1, 1, 2, 4, 8, 30, 100, 1e3, 1e4, 1e6, 1, 3, 10)
_SHIFTS = np.append(0, np.outer(2 ** np.arange(21), [1, -1]))


def possible_values(bound: BoundModel, start: Array) -> Array:
    """The start with each discrete variable shifted as little as leaves the fewest terms impossible."""
    point, terms = np.where(np.isfinite(start), start, 0.0), Function(bound.space, list(bound.terms.values()))
    for variable in [variable for variable in bound.space.variables if variable.is_discrete] * 2:
        if np.isfinite(terms.flat(point[None])).all():
            break
        candidates = np.tile(point, (len(_SHIFTS), 1))
        candidates[:, bound.space.spans[variable]] += _SHIFTS[:, None]
        with watching():  # an index may be out of range there
            point = candidates[(~np.isfinite(terms.flat(candidates))).sum(axis=1).argmin()]
    return point


def valid_start(bound: BoundModel, start: Array, rng: np.random.Generator) -> Array:
    point = possible_values(bound, start) if bound.space.is_discrete.any() else np.where(np.isfinite(start), start, 0.0)
    if _best_valid(bound, point[None]) is not None:
        return point
    terms = Function(bound.space, list(bound.terms.values()))
    _refuse_bad_data(
        bound,
        [
            factor
            for factor, values in zip(bound.terms, terms(point[None]), strict=True)
            if not np.isfinite(values).all()
        ],
    )
    count = int(np.clip(2e7 // bound.density.cost, 4, 64))
    for spread in _SPREADS:
        noise = rng.standard_normal((count, len(point))) * (
            rng.random((count, len(point))) < rng.random((count, 1)) + 0.3
        )
        candidates = np.vstack([point, 0 * point, point + spread, point - spread, point + spread * noise])
        candidates = np.where(bound.space.is_discrete, candidates.round(), candidates)
        if (best := _best_valid(bound, candidates)) is not None:
            return best
        point = candidates[(~np.isfinite(terms.flat(candidates))).sum(axis=1).argmin()]
    raise _explain(bound, point, terms)


def _best_valid(bound: BoundModel, points: Array) -> Array | None:
    logp = bound.density.logp(points)
    for index in np.argsort(-logp)[: np.isfinite(logp).sum() + np.isposinf(logp).sum()][:8]:
        if np.isfinite(logp[index]) and np.isfinite(bound.density.logp_grad(points[index, None])[1]).all():
            return points[index]
    return None


def _has_bad_predictor(term: Node) -> bool:
    products = (
        node for node in ancestors([term]) if node.primitive in (prim.MUL, prim.MATMUL, prim.ADD, prim.SUB, prim.SPARSE)
    )
    return any(
        arg.is_constant and arg.size > 1 and not np.isfinite(arg.value).all() for node in products for arg in node.args
    )


def _bad_data(bound: BoundModel, factor: Any, kinds: Any) -> str | None:
    """Where the data that feed `factor` hold a value for which `kinds` is true."""
    for leaf in graph_ancestors(
        [factor, bound.model.rvs_to_values.get(factor, factor)], set(bound.graphs.free) - {factor}
    ):
        value = leaf.get_value(borrow=True) if hasattr(leaf, "get_value") else getattr(leaf, "data", None)
        value = np.ma.getdata(value) if isinstance(value, np.ndarray) else None
        if value is not None and value.dtype.kind == "f" and value.size > 1 and kinds(value).any():
            first = int(np.flatnonzero(kinds(value))[0])
            what = "NaN" if np.isnan(value.flat[first]) else "infinity"
            label = element_label(bound.model, leaf.name or "", value.shape, first)
            return f"{what} at `{label}`" if leaf.name else f"{what} at position {label}"
    return None


def _refuse_bad_data(bound: BoundModel, factors: list[Any]) -> None:
    for factor in factors:
        place = _bad_data(bound, factor, np.isnan)
        if not place and _has_bad_predictor(bound.terms[factor]):
            place = _bad_data(bound, factor, np.isinf)
        if place and (_has_bad_predictor(bound.terms[factor]) or bound.terms[factor].is_constant):
            raise LaplaceError(
                f"The data that feed `{factor.name}` hold {place}, so its log density is not finite. "
                "Drop or fill in those rows."
            )


def _explain(bound: BoundModel, point: Array, terms: Function) -> LaplaceError:
    for factor, values in zip(bound.terms, terms(point[None]), strict=True):
        invalid = np.flatnonzero(~np.isfinite(values))
        if not len(invalid):
            continue
        if place := _bad_data(bound, factor, np.isnan):
            return NoStartError(f"The data that feed `{factor.name}` hold {place}. Drop or fill in those rows.")
        labels = [element_label(bound.model, factor.name, values.shape[1:], element) for element in invalid[:100]]
        if factor in bound.model.observed_RVs:
            return NoStartError(
                f"The observations {quoted(labels, 5)} are impossible at every parameter value tried (log density "
                f"{values.flat[invalid[0]]}). Check that they lie in the likelihood's support and that its arguments "
                "are valid, or pass `initvals` under which they are possible."
            )
        return NoStartError(
            f"The log density of {quoted(labels, 5)} is {values.flat[invalid[0]]} at every point tried. "
            "Check its arguments, or pass `initvals` at which it is finite."
        )
    slopes = bound.density.logp_grad(point[None])[1][0]
    names = list(
        dict.fromkeys(variable.name for variable, _ in bound.space.owners(np.flatnonzero(~np.isfinite(slopes))))
    )
    return NoStartError(
        f"The gradient with respect to {quoted(names)} is not finite at any point tried. "
        "Look for a square root, logarithm or power of zero, or for infinite data."
    )
