"""Coordinates for the hyperparameters in which their density has a mode.

PyMC's packed Cholesky factor is a funnel: a row's entries shrink with its sd. So each row is charted by its log sd
and the Fisher transforms of its partial correlations. Other coordinates stay as they are.
"""

import math
from collections.abc import Collection

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Space, Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, Program, add, apply, constant, gather, matmul, multiply, reshape


def _rows(variable: Variable) -> Array:
    """For each element of a packed factor, its row. Empty for any other variable."""
    is_packed = variable.transform_name == "cholesky-cov-packed" and variable.node.ndim == 1
    return np.tril_indices(math.isqrt(2 * variable.size) * is_packed)[0]


def charted(variable: Variable) -> tuple[Node, Node] | None:
    """If the variable's input holds charted values: the model's own, and the elements of the log Jacobian."""
    rows, point = _rows(variable), variable.node
    if len(rows) < 2:
        return None
    index, last = np.arange(len(rows)), rows * (rows + 3) // 2
    log_cosh = add(apply(ps.softplus, multiply(2, point)), multiply(-1, point), -np.log(2))
    comes_before = constant(-1.0 * ((rows[:, None] == rows) & (index[:, None] < index)))
    # The log length of the row's entries from each one onwards.
    norms = add(gather([point], last), reshape(matmul(reshape(log_cosh, (1, len(rows))), comes_before), point.shape))
    entries = multiply(apply(ps.exp, norms), apply(ps.tanh, point))
    return gather([entries, norms], index + len(rows) * (index == last)), gather([norms], index[index != last])


class Chart:
    """Points are rows, or one vector. `is_scale` marks the coordinates that are logarithms of a scale.

    So are the logits of those in `bounded_scales`, near zero.
    """

    def __init__(self, space: Space, bounded_scales: Collection[Variable] = ()) -> None:
        self.is_scale, self._rows = np.zeros(space.size, bool), list[slice]()
        for variable, span in space.spans.items():
            self.is_scale[span] = variable.transform_name == "log" or variable in bounded_scales
            lengths = range(1, _rows(variable).max(initial=-1) + 2)
            self._rows += [slice(span.start + math.comb(n, 2), span.start + math.comb(n + 1, 2)) for n in lengths]
        self.is_scale[[row.stop - 1 for row in self._rows]] = True
        self.is_plain = np.ones(space.size, bool)
        """Marks the coordinates that are the model's own."""
        for row in self._rows:
            self.is_plain[row] = False
        found = {variable: nodes for variable in space.variables if (nodes := charted(variable))}
        self._spans, inputs = [space.spans[variable] for variable in found], [variable.node for variable in found]
        self._values = Program(inputs, [values for values, _ in found.values()])
        self._log_jacobian = Program(inputs, [sum_of([logs for _, logs in found.values()])])

    def to_model(self, points: Array) -> Array:
        values = points.copy()
        for span, found in zip(self._spans, self._values.run(self._packed(points)), strict=True):
            values[..., span] = found
        return values

    def log_jacobian(self, points: Array) -> Array:
        """That of `to_model`."""
        shape = points.shape[:-1]
        return self._log_jacobian.run(self._packed(points))[0].reshape(shape) if self._spans else np.zeros(shape)

    def _packed(self, points: Array) -> list[Array]:
        return [np.atleast_2d(points)[:, span] for span in self._spans]

    def from_model(self, values: Array) -> Array:
        points = values.copy()
        for row in self._rows:
            norm = np.exp(values[..., row.stop - 1])
            for column in reversed(range(row.start, row.stop - 1)):
                points[..., column] = np.arcsinh(values[..., column] / norm)
                norm = np.hypot(norm, values[..., column])
            points[..., row.stop - 1] = np.log(norm)
        return points
