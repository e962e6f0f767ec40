"""Simulated ingredients that several topics share."""

import numpy as np
from scipy.signal import lfilter


def predictors(seed: int, rows: int, columns: int = 4) -> tuple[np.random.Generator, np.ndarray, np.ndarray]:
    """A generator, mildly correlated predictors, and a linear signal in them with an sd of about 0.6."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(0, 0.4, (rows, 1))
    return rng, x, x @ (np.linspace(1, -0.8, columns) / np.sqrt(columns))


def autoregression(shocks: np.ndarray, *coefficients: float) -> np.ndarray:
    return lfilter([1], [1, *np.negative(coefficients)], shocks)
