"""A kernel whose coordinates, map and forces suit the draws that the chains have reached."""

import itertools
from dataclasses import replace

import numpy as np

from pymc_laplace.contracts.approximation import Transport
from pymc_laplace.methods.refined.bending import Bent, bent
from pymc_laplace.methods.refined.hamiltonian import Kernel, State
from pymc_laplace.methods.refined.preconditioning import Detail, Rescaled, Standard, fitted, widest_sd
from pymc_laplace.support.arrays import TINY, Array

_MOST_FOR_COORDINATES, _MOST_FOR_FORCES = 256, 32
"""Budgets of draws, each of which costs two or three gradients."""
_FORCE_ERROR = 0.02
"""The squared length of an error in the forces, which is about the variance that it adds to a trajectory's energy."""
_POWER_ITERATIONS, _DIFFERENCE, _STIFF_QUANTILE = 3, 1e-2, 0.84
"""The step is adapted afterwards, so a rough curvature at one of the stiffer chains will do."""


def refitted(kernel: Kernel, points: Array, detail: Detail) -> tuple[Kernel, float]:
    """Also the widest sd of the noise behind the points."""
    base, coordinates = _base_of(kernel.transport), kernel.coordinates
    coordinates = coordinates.refitted(points[-_MOST_FOR_COORDINATES:], kernel.rng)
    exact = Kernel(kernel.target, coordinates, coordinates.forces, base, kernel.rng)
    conditions, noise = base.invert(coordinates.from_model(points))
    slopes = exact.residuals(base.given(conditions)(noise), noise) - noise
    if detail is Detail.SHAPES:
        base, noise, slopes = bent(base, noise, slopes)
    transport = fitted(base, noise, slopes, detail)
    noise = transport.unmove(noise)
    outermost = np.abs(noise).max(axis=1).argsort()[-_MOST_FOR_FORCES:]  # where rough forces would hold a chain up
    widest = widest_sd(noise, transport.move(noise).pull(slopes))
    is_plain = isinstance(exact.transport, Standard)
    return _quickest(replace(exact, transport=transport), conditions[outermost], noise[outermost], is_plain), widest


def _base_of(transport: Transport) -> Transport:
    """Without the layers of an earlier refit. A kernel's transport always has the first."""
    assert isinstance(transport, Rescaled)
    return transport.base.base if isinstance(transport.base, Bent) else transport.base


def _quickest(kernel: Kernel, conditions: Array, noise: Array, is_plain: bool) -> Kernel:
    """With the roughest forces and steps that are good enough. Only a plain transport has single precision."""
    place = kernel.transport.given(conditions)
    exact = kernel.residuals(place(noise), noise)
    for forces, dtype in itertools.product(kernel.coordinates.quicker_forces(), [np.float32] * is_plain + [np.float64]):
        rough, rounded = replace(kernel, forces=forces, dtype=dtype), noise.astype(dtype)
        if ((rough.residuals(place(rounded), rounded) - exact) ** 2).sum(axis=1).mean() < _FORCE_ERROR:
            return rough
    return kernel


def stable_step(kernel: Kernel, state: State) -> float:
    """From the largest curvature at each chain, which a few power iterations on differences of forces find."""
    place, direction = kernel.transport.given(state.conditions), kernel.rng.standard_normal(state.noise.shape)
    exact = replace(kernel, forces=kernel.coordinates.forces)
    centre = exact.residuals(place(state.noise), state.noise)
    for _ in range(_POWER_ITERATIONS):
        moved = state.noise + _DIFFERENCE * direction / (np.linalg.norm(direction, axis=1, keepdims=True) + TINY)
        direction = (exact.residuals(place(moved), moved) - centre) / _DIFFERENCE
    stiffest = np.quantile(np.nan_to_num(np.linalg.norm(direction, axis=1)), _STIFF_QUANTILE)
    return float(1 / np.sqrt(1 + stiffest))
