"""Vectorised NumPy forms of PyTensor's scalar Ops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.dist_math import I0e, I1e
from pytensor.tensor.utils import import_func_from_string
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
    if condition.size and chosen.size and otherwise.size:
        shape = tuple(map(max, condition.shape, chosen.shape, otherwise.shape))
        if chosen.shape == shape and condition.all():
            return chosen
        if otherwise.shape == shape and not condition.any():
            return otherwise
    return np.where(condition, chosen, otherwise)


def absorbing_multiply(left: Array, right: Array) -> Array:
    """A product in which zero wins over NaN and infinity, as a branch that was not taken requires."""
    product = left * right
    invalid = np.isnan(product)
    if invalid.any():
        product[invalid & ((left == 0) | (right == 0))] = 0
    return product


@dataclass(frozen=True)
class IntegerOp:
    """A scalar Op in the integer or boolean arithmetic of `dtype`."""

    op: Any
    dtype: str


_BY_OWN_FUNCTION = (
    *(ps.Sub, ps.Neg, ps.TrueDiv, ps.Reciprocal, ps.Sqr, ps.Sqrt, ps.Pow, ps.Abs, ps.Sign, ps.Maximum, ps.Minimum),
    *(ps.LT, ps.LE, ps.GT, ps.GE, ps.EQ, ps.NEQ, ps.IsNan, ps.IsInf, ps.AND, ps.OR, ps.XOR, ps.Invert),
    *(ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.IntDiv, ps.Mod),
    *(ps.Exp, ps.Exp2, ps.Expm1, ps.Log, ps.Log2, ps.Log10, ps.Log1p),
    *(ps.Sin, ps.Cos, ps.Tan, ps.ArcSin, ps.ArcCos, ps.ArcTan, ps.ArcTan2),
    *(ps.Sinh, ps.Cosh, ps.Tanh, ps.ArcSinh, ps.ArcCosh, ps.ArcTanh),
    *(ps.Erf, ps.Erfc, ps.Erfcx, ps.Erfinv, ps.Erfcinv, ps.NdtriExp, ps.Owens_t),
    *(ps.Gamma, ps.GammaLn, ps.Psi, ps.GammaInc, ps.GammaIncC, ps.GammaIncInv, ps.GammaIncCInv),
    *(ps.BetaInc, ps.BetaIncInv, ps.Hyp2F1, ps.I0, ps.I1, ps.Ive, ps.J0, ps.J1, ps.Jv, ps.Kve, I0e, I1e),
)
KERNELS: dict[type, Callable[..., Array]] = {
    **{cls: import_func_from_string(cls.nfunc_spec[0]) for cls in _BY_OWN_FUNCTION},
    ps.Add: np.add,
    ps.Mul: np.multiply,
    ps.Softplus: softplus,
    ps.Sigmoid: sigmoid,
    ps.Log1mexp: log1mexp,
    ps.Switch: switch,
    ps.TriGamma: lambda x: special.zeta(2, x),
    ps.PolyGamma: special.polygamma,
}


def kernel_of(op: Any) -> Callable[..., Array]:
    return KERNELS[type(op.op if isinstance(op, IntegerOp) else op)]
