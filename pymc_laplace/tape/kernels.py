"""Vectorised NumPy forms of PyTensor's scalar Ops."""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np
from scipy import special

from pymc_laplace.arrays import Array


def softplus(x: Array) -> Array:
    result = np.exp(x)
    np.log1p(result, out=result)
    return result if result.max(initial=0) < np.inf else np.where(x > 700, x, result)


def sigmoid(x: Array) -> Array:
    result = np.negative(x)
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


def log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def switch(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """`np.where`, skipped for the usual guard that changes nothing."""
    shape = tuple(map(max, condition.shape, chosen.shape, otherwise.shape))
    if chosen.shape == shape and condition.all():
        return chosen
    if otherwise.shape == shape and not condition.any():
        return otherwise
    return np.where(condition, chosen, otherwise)


_KERNELS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Softplus": softplus,
    "Sigmoid": sigmoid,
    "Log1mexp": log1mexp,
    "Switch": switch,
    "Clip": np.clip,
    "TriGamma": lambda x: special.zeta(2, x),
    "PolyGamma": special.polygamma,
}


@cache
def kernel_of(op: Any) -> Callable[..., Array]:
    if type(op).__name__ in _KERNELS:
        return _KERNELS[type(op).__name__]
    if spec := getattr(op, "nfunc_spec", None):
        return resolve_name(spec[0] if "." in spec[0] else f"numpy.{spec[0]}")
    return np.vectorize(op.impl, otypes=[float])
