"""The Laplace approximation of a logistic regression, hand-written in NumPy: a floor for a general tool's time."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit

MOST_STEPS = 50


def newton_draws(predictors: np.ndarray, outcome: np.ndarray, prior_sd: float, draws: int = 4_000) -> np.ndarray:
    design = np.column_stack([np.ones(len(outcome)), predictors])
    mode, factor = newton_mode(design, outcome, prior_sd**-2)
    return mode + solve_triangular(factor, np.random.default_rng(1).standard_normal((len(mode), draws))).T


def newton_mode(design: np.ndarray, outcome: np.ndarray, prior_precision: float) -> tuple[np.ndarray, np.ndarray]:
    """The mode, and the upper Cholesky factor of the Hessian there."""
    weights = np.zeros(design.shape[1])
    for _ in range(MOST_STEPS):
        probability = expit(design @ weights)
        gradient = (outcome - probability) @ design - prior_precision * weights
        scaled = design * np.sqrt(probability * (1 - probability))[:, None]
        factor = cholesky(scaled.T @ scaled + prior_precision * np.eye(len(weights)))
        step = cho_solve((factor, False), gradient)
        weights += step
        if gradient @ step < 1e-8:
            return weights, factor
    raise RuntimeError("Newton's method did not converge")
