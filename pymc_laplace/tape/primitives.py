"""The table of the tape's primitives: how each is evaluated, how it is differentiated, and what is known of it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.dist_math import I0e, I1e
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from pymc_laplace.support import elementary
from pymc_laplace.tape import intervals, kernels
from pymc_laplace.tape.intervals import FINITE, Interval
from pymc_laplace.tape.kernels import Kernel


class Derivative(Enum):
    ELEMENTWISE = auto()
    """By the partial derivatives of a scalar function: `slopes` if they are fixed, and otherwise PyTensor's."""
    LINEAR = auto()
    """The map itself forwards, and its transpose backwards."""
    BILINEAR = auto()
    PYTENSOR = auto()
    """By the pullback of the Op that it calls."""
    ZERO = auto()
    MISSING = auto()
    """Asking for it raises `NoDerivativeError`."""


class Form(Enum):
    """What the proofs of degree and convexity may assume."""

    MOVE = auto()
    """Each element is one of the arguments' elements."""
    SUM = auto()
    """Each element is a sum of those."""
    LINEAR = auto()
    PRODUCT = auto()
    SQUARE = auto()
    CONVEX = auto()
    CONVEX_RISING = auto()
    CONCAVE_RISING = auto()
    GENERAL = auto()


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str
    kernel_for: Callable[[Any], Kernel] | None
    """From a node to its kernel. Inputs and constants have none."""
    derivative: Derivative
    form: Form = Form.GENERAL
    interval: Callable[..., Interval] | None = None
    """From the intervals of the arguments to that of the result."""
    slopes: tuple[float, ...] = ()
    cost: float = 1
    """The time for one element, in additions, roughly as NumPy and SciPy take it."""
    is_elementwise: bool = False
    """Whether it is the scalar Op in the node's `data`, on arguments that broadcast."""
    rounds: bool = False
    """Whether it is elementwise with a rounding error, which the audit magnifies."""

    @property
    def is_move(self) -> bool:
        return self.form is Form.MOVE

    @property
    def is_linear(self) -> bool:
        return self.form in (Form.MOVE, Form.SUM, Form.LINEAR)

    @property
    def is_product(self) -> bool:
        return self.form is Form.PRODUCT

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class IntegerOp:
    """A scalar Op in the integer or boolean arithmetic of `dtype`."""

    op: Any
    dtype: str


OF_SCALAR_OP: dict[type, Primitive] = {}
"""The elementwise primitives, by the class of their scalar Op."""
_FUNCTIONS: dict[type, Kernel] = {}


def function_of(op: Any) -> Kernel:
    """The NumPy form of a scalar Op."""
    return _FUNCTIONS[type(op.op if isinstance(op, IntegerOp) else op)]


def _scalar(cls: Any, function: Kernel | None = None, *, rounds: bool = True, **facts: Any) -> Primitive:
    """By default it is evaluated by the NumPy or SciPy function that the Op names."""
    _FUNCTIONS[cls] = kernel = function or import_func_from_string(cls.nfunc_spec[0])
    OF_SCALAR_OP[cls] = Primitive(
        cls.__name__, lambda _: kernel, Derivative.ELEMENTWISE, is_elementwise=True, rounds=rounds, **facts
    )
    return OF_SCALAR_OP[cls]


_exact = partial(_scalar, rounds=False)
_move = partial(Primitive, derivative=Derivative.LINEAR, form=Form.MOVE, interval=intervals.hull)
_sum = partial(Primitive, derivative=Derivative.LINEAR, form=Form.SUM, interval=intervals.total)

# Leaves
INPUT = Primitive("input", None, Derivative.MISSING)
CONSTANT = Primitive("constant", None, Derivative.ZERO)

# Arithmetic
ADD = _scalar(ps.Add, np.add, form=Form.SUM, interval=intervals.add, slopes=(1.0, 1.0))
SUB = _scalar(ps.Sub, form=Form.LINEAR, interval=intervals.subtract, slopes=(1.0, -1.0))
NEG = _exact(ps.Neg, form=Form.LINEAR, interval=intervals.negate, slopes=(-1.0,))
MUL = _scalar(ps.Mul, np.multiply, form=Form.PRODUCT, interval=intervals.multiply)
TRUE_DIV = _scalar(ps.TrueDiv)
RECIPROCAL = _scalar(ps.Reciprocal, interval=intervals.reciprocal)
SQR = _scalar(ps.Sqr, form=Form.SQUARE, interval=intervals.square)
SQRT = _scalar(ps.Sqrt, interval=intervals.square_root)
POW = _scalar(ps.Pow, kernels.power, interval=intervals.power, cost=8)
ABS = _exact(ps.Abs, form=Form.CONVEX, interval=intervals.absolute)
MAXIMUM = _exact(ps.Maximum, interval=intervals.maximum)
MINIMUM = _exact(ps.Minimum, interval=intervals.minimum)
SWITCH = _exact(ps.Switch, kernels.switch, interval=intervals.switch)
SIGN = _exact(ps.Sign, interval=intervals.within_one)
ROUNDINGS = tuple(map(_exact, (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven)))
INTEGER = Primitive("integer", lambda node: function_of(node.data), Derivative.ZERO, is_elementwise=True)

# Logic
COMPARISONS = LT, LE, GT, GE, EQ, NEQ = tuple(map(_exact, (ps.LT, ps.LE, ps.GT, ps.GE, ps.EQ, ps.NEQ)))
IS_NAN, IS_INF = _exact(ps.IsNan), _exact(ps.IsInf)
PREDICATES = frozenset({*COMPARISONS, IS_NAN, IS_INF})
BITWISE = AND, OR, XOR, INVERT = tuple(map(_exact, (ps.AND, ps.OR, ps.XOR, ps.Invert)))

# Functions
EXP = _scalar(ps.Exp, elementary.exp, form=Form.CONVEX_RISING, interval=intervals.exp, cost=2)
EXPM1 = _scalar(ps.Expm1, interval=intervals.expm1)
LOG = _scalar(ps.Log, elementary.log, form=Form.CONCAVE_RISING, interval=intervals.log, cost=2)
LOG1P = _scalar(ps.Log1p, elementary.log1p, form=Form.CONCAVE_RISING, interval=intervals.log1p, cost=3)
LOG1MEXP = _scalar(ps.Log1mexp, kernels.log1mexp, interval=intervals.log1mexp)
SOFTPLUS = _scalar(ps.Softplus, elementary.softplus, form=Form.CONVEX_RISING, interval=intervals.softplus, cost=5)
SIGMOID = _scalar(ps.Sigmoid, elementary.sigmoid, interval=intervals.sigmoid, cost=4)
ERF, TANH, SIN, COS = (_scalar(cls, interval=intervals.within_one) for cls in (ps.Erf, ps.Tanh, ps.Sin, ps.Cos))
ERFC = _scalar(ps.Erfc, interval=intervals.erfc)
ERFCX = _scalar(ps.Erfcx, interval=intervals.erfcx, cost=15)
GAMMALN = _scalar(ps.GammaLn, interval=intervals.finite_if_positive, cost=20)
PSI = _scalar(ps.Psi, cost=20)
TRIGAMMA = _scalar(ps.TriGamma, partial(special.zeta, 2), cost=100)
POLYGAMMA = _scalar(ps.PolyGamma, special.polygamma)
GAMMAINCC = _scalar(ps.GammaIncC, cost=100)
OTHER_FUNCTIONS = tuple(
    _scalar(cls, cost=cost)
    for cost, classes in {
        5: (ps.IntDiv, ps.Mod, ps.Exp2, ps.Log2, ps.Log10, ps.Tan, ps.ArcSin, ps.ArcCos, ps.ArcTan, ps.ArcTan2),
        10: (ps.Sinh, ps.Cosh, ps.ArcSinh, ps.ArcCosh, ps.ArcTanh),
        20: (ps.Erfinv, ps.Erfcinv, ps.NdtriExp, ps.Gamma, ps.I0, ps.I1, ps.J0, ps.J1, I0e, I1e),
        100: (ps.Owens_t, ps.GammaInc, ps.BetaInc, ps.Ive, ps.Jv, ps.Kve),
        1_000: (ps.GammaIncInv, ps.GammaIncCInv, ps.BetaIncInv, ps.Hyp2F1),
    }.items()
    for cls in classes
)

# Moves
RESHAPE = _move("reshape", kernels.reshape, cost=0)
TRANSPOSE = _move("transpose", kernels.transpose, cost=0)
BROADCAST = _move("broadcast", kernels.broadcast, cost=0)
GATHER = _move("gather", kernels.gather)
CAST = Primitive("cast", kernels.cast, Derivative.ZERO, interval=intervals.hull)

WHOLE = Primitive("whole", lambda _: np.asarray, Derivative.LINEAR)
"""Its argument, as something whose Jacobian has no compact form."""

# Along axes
SUM = _sum("sum", kernels.reduction(np.add))
CUMSUM = _sum("cumsum", kernels.cumulative_sum)
SPARSE = Primitive("sparse", kernels.sparse_map, Derivative.LINEAR, Form.LINEAR, intervals.finite_if_finite)
MATMUL = Primitive("matmul", lambda _: kernels.matmul, Derivative.BILINEAR, Form.PRODUCT, intervals.finite_if_finite)
ALL = Primitive("all", kernels.reduction(np.logical_and), Derivative.ZERO)
ANY = Primitive("any", kernels.reduction(np.logical_or), Derivative.ZERO)

# Offsets that cancel analytically, such as that of a log-sum-exp
PEAK = Primitive("peak", kernels.reduction(np.maximum), Derivative.ZERO, interval=intervals.hull)
FROZEN = Primitive("frozen", lambda _: kernels.frozen, Derivative.ZERO, interval=lambda _: FINITE)

# Calls that bring their own kernel. An item is one output of an opaque call.
OPAQUE = Primitive("opaque", attrgetter("data.kernel"), Derivative.PYTENSOR)
ITEM = Primitive("item", lambda node: itemgetter(node.data), Derivative.PYTENSOR, cost=0)
RANDOM = Primitive("random", attrgetter("data"), Derivative.MISSING)

# The parts of a Hessian
POSITIONS = Primitive("positions", kernels.positions, Derivative.MISSING)
STACK = Primitive("stack", kernels.stack, Derivative.MISSING)
GRAM = Primitive("gram", kernels.gram, Derivative.MISSING)
