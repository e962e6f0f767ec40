"""Pieces of simulated data that several families share."""

import numpy as np
from numpy.random import Generator


def predictors(rng: Generator, rows: int, columns: int, correlation: float = 0.3) -> np.ndarray:
    """An intercept, then equicorrelated standard normal columns."""
    own, shared = rng.normal(size=(rows, columns)), rng.normal(size=(rows, 1))
    x = np.sqrt(1 - correlation) * own + np.sqrt(correlation) * shared
    x[:, 0] = 1
    return x


def regression(rng: Generator, rows: int, columns: int, signal: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Predictors and a linear predictor whose size is about `signal`."""
    x = predictors(rng, rows, columns)
    return x, x @ rng.normal(0, signal / np.sqrt(columns), columns)


def grouping(rng: Generator, rows: int, groups: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, in groups of unequal size, and that group's effect."""
    group = rng.integers(groups, size=rows)
    return group, rng.normal(0, scale, groups)[group]


def lattice(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The adjacency matrix of a square grid, and a smooth field on it."""
    row, column = np.divmod(np.arange(side**2), side)
    distance = np.abs(row[:, None] - row) + np.abs(column[:, None] - column)
    return (distance == 1).astype(int), np.sin(4 * row / side) * np.cos(3 * column / side)


def some_elements(size: int, *hard: int, others: int = 4) -> np.ndarray:
    """The indices whose truth is kept: the hard ones, and others spread over the variable."""
    return np.unique([*hard, *np.linspace(0, size - 1, others, dtype=int)])
