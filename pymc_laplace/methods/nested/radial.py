"""Interpolation by cubic radial basis functions and a polynomial (Fasshauer 2007, Meshfree Approximation Methods).

SciPy has this too, but importing it takes a third of a small nested fit.
"""

import numpy as np

from pymc_laplace.support.arrays import Array

_SMOOTHING = 1e-4
"""It keeps the equations regular where nodes coincide."""


def distances(points: Array, places: Array) -> Array:
    """Euclidean, from each point to each place."""
    squares = points @ (-2 * places.T)
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    squares += np.einsum("ij,ij->i", places, places)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


class Interpolant:
    """Of `values` at `places`, with a polynomial of degree 1 or 2. Places in a plane raise `LinAlgError`."""

    def __init__(self, places: Array, values: Array, degree: int) -> None:
        self._places, self._pairs = places, np.triu_indices(places.shape[1] * (degree - 1))
        self._middle, self._reach = places.mean(axis=0), np.ptp(places, axis=0) + _SMOOTHING
        polynomial, count = self._polynomial(places), len(places)
        terms = polynomial.shape[1]
        if np.linalg.matrix_rank(polynomial[:, : 1 + places.shape[1]]) <= places.shape[1]:
            raise np.linalg.LinAlgError("the places lie in a plane")
        basis = _cubed(distances(places, places)) + _SMOOTHING * np.eye(count)
        equations = np.block([[basis, polynomial], [polynomial.T, np.zeros((terms, terms))]])
        self.coefficients = np.linalg.solve(equations, np.concatenate([values, np.zeros((terms, *values.shape[1:]))]))

    def _polynomial(self, points: Array) -> Array:
        scaled = (points - self._middle) / self._reach
        return np.column_stack([np.ones(len(points)), scaled, scaled[:, self._pairs[0]] * scaled[:, self._pairs[1]]])

    def features(self, points: Array) -> Array:
        """What the `coefficients` multiply."""
        return np.hstack([_cubed(distances(points, self._places)), self._polynomial(points)])

    def __call__(self, points: Array, lengths: Array | None = None) -> Array:
        """`lengths` are the points' `distances` to the places, if known."""
        cubes, count = _cubed(distances(points, self._places) if lengths is None else lengths), len(self._places)
        return cubes @ self.coefficients[:count] + self._polynomial(points) @ self.coefficients[count:]


def _cubed(lengths: Array) -> Array:
    cubes = np.square(lengths)
    cubes *= lengths
    return cubes
