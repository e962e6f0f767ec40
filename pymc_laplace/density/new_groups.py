"""Groups that the fit did not have, drawn from their prior at each posterior draw of its parameters."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor

from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.predictive import Lowered, Predictand
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, Program, flip, placeholder


class NewGroups:
    """`places` has, for each dim that has grown, the positions that its fitted groups have now."""

    def __init__(self, graphs: ModelGraphs, target: Predictand, places: Mapping[str, Array]) -> None:
        self._model, self._target, self._places = graphs.model, target, places
        self.free, self.data, priors = set(target.free), set(target.data), {}
        for rv in reversed(self._model.free_RVs):  # parents come before their children
            if rv in self.free and self._grown_axes(rv):
                self._require_prior(graphs, rv)
                priors[rv] = prior = Predictand(graphs, rv.name, is_prior=True)
                self.free, self.data = self.free.union(prior.free), self.data.union(prior.data)
        self._priors = dict(reversed(priors.items()))

    def _grown_axes(self, rv: Any) -> dict[int, str]:
        dims = self._model.named_vars_to_dims.get(rv.name, ())
        return {axis: dim for axis, dim in enumerate(dims) if dim in self._places}

    def _require_prior(self, graphs: ModelGraphs, rv: Any) -> None:
        op, transform = rv.owner.op, self._model.rvs_to_transforms[rv]
        joined = max(getattr(each, "ndim_supp", 0) or 0 for each in (op, transform))
        core = {dim for dims in getattr(op, "core_dims", ())[-1:] for dim in dims}.union(getattr(transform, "dims", ()))
        for axis, dim in self._grown_axes(rv).items():
            causes = {
                "its prior is one joint distribution over the fitted groups": axis >= rv.ndim - joined or dim in core,
                "its prior is improper": rv in graphs.improper,
                "a Potential is part of its prior": self._is_in_a_potential(rv),
            }
            if cause := next((text for text, holds in causes.items() if holds), ""):
                raise ValueError(_undefined(dim, f"`{rv.name}`", cause))

    def _is_in_a_potential(self, rv: Any) -> bool:
        """Without an observed variable, the Potentials are the likelihood."""
        model = self._model
        return bool(model.observed_RVs) and rv in set(ancestors(model.potentials, model.basic_RVs))

    def extended(
        self,
        posterior: Mapping[str, Array],
        data: Mapping[str, Any],
        lengths: Mapping[str, int],
        rng: np.random.Generator,
    ) -> dict[str, Array]:
        """The draws, with the new groups among the fitted ones."""
        draws, noise = dict(posterior), placeholder(np.array(rng))
        for rv, prior in self._priors.items():
            fitted, axes = draws[rv.name], self._grown_axes(rv)
            quantity = prior.lowered(draws, data, lengths, noise).quantity
            program = Program([noise, *quantity.inputs], [quantity.output])
            drawn = flip(program(np.full(len(fitted), rng), *quantity.draws)[0]).astype(fitted.dtype)
            for axis, dim in axes.items():
                if drawn.shape[1 + axis] != lengths[dim]:
                    raise ValueError(
                        _undefined(dim, f"`{rv.name}`", "its shape is fixed, and does not follow its dims")
                    )
            index = [self._places[axes[k]] if k in axes else np.arange(n) for k, n in enumerate(fitted.shape[1:])]
            drawn[np.ix_(np.arange(len(fitted)), *index)] = fitted
            draws[rv.name] = drawn
        return draws

    def require_fitted_unchanged(self, lowered: Lowered) -> None:
        """A graph that centres its effects, or adds them up, would let the new groups move the fitted ones."""
        quantity, rvs = lowered.quantity, list(self._target.free)
        for slot, rv in enumerate(rvs):
            for axis, dim in self._grown_axes(rv).items():
                batches = [values[:1] for values in quantity.draws]
                pair = flip(batches[slot].repeat(2, axis=0))
                own = np.moveaxis(pair[1], axis, 0)
                own[np.setdiff1d(np.arange(len(own)), self._places[dim])] += 1
                batches[slot] = np.ascontiguousarray(flip(pair))
                nodes = list(_by_group(lowered, self._target.free[rv]))
                if any(_has_moved(x, len(own), self._places[dim]) for x in Program(quantity.inputs, nodes)(*batches)):
                    cause = f"`{self._target.name}` mixes its elements, so that a new one would change the fitted ones"
                    raise ValueError(_undefined(dim, f"`{rv.name}`", cause))


def _undefined(dim: str, name: str, cause: str) -> str:
    return (
        f"A new level of {dim!r} has no defined prior for {name}: {cause}. Give the level a place in the model's "
        "coords before the fit, with no rows."
    )


def _by_group(lowered: Lowered, effect: Any) -> Iterator[Node]:
    """What is computed from an effect before it is handed out to rows."""
    derived = {effect}
    for node in toposort([lowered.graph]):
        is_to_rows = isinstance(getattr(node.op, "core_op", node.op), AdvancedSubtensor | Dot)
        if not is_to_rows and not derived.isdisjoint(node.inputs):
            derived.update(node.outputs)
    return (node for node in map(lowered.known.get, derived) if isinstance(node, Node) and node.dtype == float)


def _has_moved(pair: Array, length: int, fitted: Array) -> bool:
    """Whether the fitted groups differ between the two members, whichever axis of that length is theirs."""
    axes = [axis for axis in range(1, pair.ndim) if pair.shape[axis] == length]
    parts = (pair.take(fitted, axis) for axis in axes)
    return bool(axes) and not any(np.allclose(part[0], part[-1], equal_nan=True) for part in parts)
