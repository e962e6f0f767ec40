"""Every row of the table of primitives, against PyTensor's scalar Op and against its own claims."""

import itertools

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import i0e, i1e
from pytensor.tensor.elemwise import Elemwise

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.intervals import Interval
from tests.tape.graphs import by_pytensor, by_tape, lowered

VALUES = {
    "float64": [0, 0.5, -0.5, 1, -1, 2.5, -2.5, 30, np.inf, -np.inf, np.nan],
    "int64": [0, 1, -1, 3, -7, 2**53 + 1, 2**53],
    "int8": [0, 1, -3, 100, -128],
    "uint8": [0, 1, 200],
    "bool": [False, True],
}
ARITHMETIC = (
    *(ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Abs, ps.Sqr, ps.Sign, ps.Maximum, ps.Minimum, ps.TrueDiv, ps.IntDiv, ps.Mod),
    *(ps.LT, ps.LE, ps.GT, ps.GE, ps.EQ, ps.NEQ, ps.AND, ps.OR, ps.XOR, ps.Invert, ps.Switch, ps.Clip, ps.Second),
)
INSTANCES = {type(op): op for op in vars(ps).values() if isinstance(op, ps.ScalarOp)}


def scalar_op(cls):
    return (INSTANCES | {type(op.scalar_op): op.scalar_op for op in (i0e, i1e)}).get(cls) or cls()


def arity(op):
    return op.nfunc_spec[1] if isinstance(op, ps.BetaIncInv) else op.nin if op.nin > 0 else 2


def assert_equal_to_pytensor(op, dtypes):
    """On every combination of the dtypes' values."""
    leaves = [pt.vector(dtype=dtype) for dtype in dtypes]
    grids = np.meshgrid(*(np.array(VALUES[dtype], dtype) for dtype in dtypes))
    batches, graphs = [grid.reshape(1, -1) for grid in grids], [Elemwise(op)(*leaves)]
    [ours], [theirs] = by_tape(*lowered(leaves, batches, graphs), batches), by_pytensor(leaves, graphs, batches)
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, 1e-12 if theirs.dtype == float else 1e-6, err_msg=str(dtypes))
    else:
        np.testing.assert_array_equal(ours, theirs, str(dtypes), strict=True)


def accepts(op, dtypes):
    try:
        Elemwise(op)(*(pt.vector(dtype=dtype) for dtype in dtypes))
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("cls", [cls for cls, row in prim.OF_SCALAR_OP.items() if row not in prim.BITWISE])
def test_scalar_op_on_floats(cls):
    op = scalar_op(cls)
    assert_equal_to_pytensor(op, ["uint8", "float64"] if cls is ps.PolyGamma else ["float64"] * arity(op))


@pytest.mark.parametrize("cls", ARITHMETIC)
def test_arithmetic_in_every_dtype(cls):
    op = scalar_op(cls)
    pairs = itertools.product(VALUES, repeat=min(2, arity(op)))
    accepted = [dtypes for pair in pairs if accepts(op, dtypes := (pair * 2)[: arity(op)])]
    assert accepted
    for dtypes in accepted:
        assert_equal_to_pytensor(op, dtypes)


ENDS = [-np.inf, -20, -1, -0.3, 0, 0.3, 1, 20, np.inf]


@pytest.mark.parametrize("cls", [cls for cls, row in prim.OF_SCALAR_OP.items() if row.interval])
def test_interval_holds_the_values(cls):
    op, rng = scalar_op(cls), np.random.default_rng(0)
    for _ in range(1000):
        ends = np.sort(rng.integers(len(ENDS), size=(arity(op), 2)))
        operands = np.meshgrid(*(np.array(ENDS[low : high + 1], float) for low, high in ends))
        claimed = prim.OF_SCALAR_OP[cls].interval(*(Interval(ENDS[low], ENDS[high]) for low, high in ends))
        with np.errstate(all="ignore"):
            values = prim.function_of(op)(*operands)
        assert not ((values < claimed.low) | (values > claimed.high)).any(), (ends, claimed)
        assert claimed.may_be_nan or not np.isnan(values).any(), (ends, claimed)


SIGNS = {
    prim.Form.SQUARE: (None, 1),
    prim.Form.CONVEX: (None, 1),
    prim.Form.CONVEX_RISING: (1, 1),
    prim.Form.CONCAVE_RISING: (1, -1),
}


@pytest.mark.parametrize("cls", [cls for cls, row in prim.OF_SCALAR_OP.items() if row.form in SIGNS])
def test_form_is_true_of_the_function(cls):
    slope, curvature = SIGNS[prim.OF_SCALAR_OP[cls].form]
    with np.errstate(all="ignore"):
        values = prim.function_of(scalar_op(cls))(np.linspace(-5, 5, 200))
    values = values[np.isfinite(values)]
    assert (curvature * np.diff(values, 2) > -1e-12).all()
    assert slope is None or (np.diff(values) > 0).all()
