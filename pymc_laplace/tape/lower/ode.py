"""Lowering of `pm.ode.DifferentialEquation`: one call of the solver that PyMC uses serves the whole batch.

The members' states are stacked into one system with a banded Jacobian. LSODA bounds the largest error of any state,
so each member is held to the tolerance that it would have alone.
"""

import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.ode import DifferentialEquation
from pytensor.gradient import NullTypeGradError, pushforward
from pytensor.graph.basic import Apply
from pytensor.graph.replace import vectorize_graph
from scipy import integrate

from pymc_laplace.support.arrays import Array
from pymc_laplace.support.waiting import LONG, interruptibly
from pymc_laplace.tape.lower.opaque import Call, Outputs, Performer, one_at_a_time, opaque
from pymc_laplace.tape.node import Node
from pymc_laplace.tape.program import examples

_CALLS, _STATE_COST = 25, 200
"""One evaluation of the slopes, with the solver's own work: in NumPy calls, and for each state."""
_FEWEST_EVALUATIONS = 200
"""A typical solve. At the start the system may be at rest, which takes a handful."""
_UNSOLVED = FloatingPointError, integrate.ODEintWarning


class _System:
    """The states beside their change along one direction of the inputs, which are the start and the parameters."""

    def __init__(self, op: Any) -> None:
        time, self._times = pt.dscalar(), np.append(op.t0, op.times)
        states, parameters = (pt.tensor(dtype="float64", shape=(2, size)) for size in (op.n_states, op.n_theta))
        slopes = op.func(own := states[0], time, settings := parameters[0])
        slopes = pt.atleast_1d(pt.stack(slopes) if isinstance(slopes, list | tuple) else slopes).astype("float64")
        both = pt.stack([slopes, pushforward(slopes, [own, settings], [states[1], parameters[1]], "ignore")])
        batched = {x: pt.tensor(dtype="float64", shape=(None, *x.type.shape)) for x in (states, parameters)}
        graph = vectorize_graph(both, batched).ravel()
        self._slopes = pytensor.function([time, *batched.values()], graph, on_unused_input="ignore", trust_input=True)

    def solve(self, starts: Array, parameters: Array, directions: Array) -> tuple[Array, int]:
        """The paths by member, direction, half, state and time; and the evaluations that they took."""
        pairs = np.stack(np.broadcast_arrays(np.hstack([starts, parameters])[:, None], directions), axis=2)
        first, settings = (x.reshape(-1, *x.shape[2:]).copy() for x in np.split(pairs, [starts.shape[1]], axis=3))

        def slopes(flat: Array, time: float) -> Array:
            found = self._slopes(np.array(time), flat.reshape(first.shape), settings)
            if not np.isfinite(found.sum()):  # the solver's test of its error would pass a NaN
                raise FloatingPointError
            return found

        band = first[0].size - 1
        with warnings.catch_warnings(action="error", category=integrate.ODEintWarning), np.errstate(all="ignore"):
            paths, report = integrate.odeint(slopes, first.ravel(), self._times, ml=band, mu=band, full_output=True)
        return paths[1:].T.reshape(*pairs.shape[:3], starts.shape[1], -1), int(report["nfe"][-1])


_system_of = lru_cache(maxsize=8)(_System)


def differential_equation(apply: Apply, *operands: Node) -> list[Any]:
    """The states and their sensitivities are separate calls, since most evaluations need only the states."""
    op: Any = apply.op
    if type(op) is not DifferentialEquation:  # a subclass may have a solver of its own
        return one_at_a_time(apply, operands)
    nowhere, start = np.zeros((1, op.n_p)), [value[None] for value in examples(operands)]
    try:
        system = _system_of(op)
        evaluations = interruptibly(LONG, lambda: system.solve(start[0], start[1], nowhere))[1]  # which compiles
    except (NotImplementedError, NullTypeGradError, *_UNSOLVED):
        return one_at_a_time(apply, operands)
    evaluations = max(evaluations, _FEWEST_EVALUATIONS)
    outputs = [((op.n_states, op.n_times), float), ((op.n_p, op.n_states, op.n_times), float)]
    own = Performer(apply, operands)

    def last_output(count: int, directions: Array) -> Node:
        def solve(starts: Array, parameters: Array) -> list[Array]:
            paths = system.solve(starts, parameters, directions)[0]
            return [paths[:, 0, 0], paths[:, :, 1]][:count]

        cost = evaluations * len(directions) * op.n_states * _STATE_COST
        kernel = partial(_by_halves, solve, own, outputs)
        return opaque(Call(apply, operands, cost, evaluations * _CALLS), kernel, outputs[:count])[-1]

    return [last_output(1, nowhere), last_output(2, np.eye(op.n_p))]


def _by_halves(solve: Callable[..., list[Array]], own: Performer, outputs: Outputs, *given: Array) -> list[Array]:
    """A member that the solver fails on is left to the Op itself."""
    count = max(map(len, given))
    arrays = [np.broadcast_to(array, (count, array.shape[1])) for array in given]

    def solved(first: int, end: int) -> list[Array]:
        try:
            return solve(*(array[first:end] for array in arrays))
        except _UNSOLVED:
            if end - first > 1:
                halves = solved(first, middle := (first + end) // 2), solved(middle, end)
                return [np.concatenate(pair) for pair in zip(*halves, strict=False)]
        found = own.attempt([array[first] for array in arrays], first, outputs)
        return [array[None] for array in found or [np.full(shape, np.nan) for shape, _ in outputs]]

    return solved(0, count)
