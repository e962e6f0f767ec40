"""Seeded random graphs over the tape's rules, and PyTensor's own values of them."""

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.assumptions import assume
from pytensor.compile.mode import Mode
from pytensor.compile.ops import deep_copy_op, view_op
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.vm import VMLinker
from pytensor.raise_op import Assert, CheckAndRaise
from pytensor.tensor.shape import Shape_i
from scipy import sparse

from pymc_laplace.tape.intervals import FINITE, UNKNOWN
from pymc_laplace.tape.lower.graph import lower_or_seal
from pymc_laplace.tape.lower.opaque import flip
from pymc_laplace.tape.node import placeholder
from pymc_laplace.tape.program import Program

AS_WRITTEN = Mode(VMLinker(use_cloop=False, c_thunks=False), None).register(
    (in2out(local_check_parameter_to_ninf_switch), 1)
)
SPECIAL = np.array([0.0, 0.0, 1.0, 1.0, -1.0, 0.5, 2.0, -2.5, np.inf, -np.inf, np.nan])
SHAPE = (3, 3)


def by_pytensor(inputs, outputs, batches, mode=AS_WRITTEN):
    """Each output, stacked over the members of the batches."""
    with pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        function = pytensor.function(inputs, outputs, mode, on_unused_input="ignore")
        return [np.stack(values) for values in zip(*map(function, *batches), strict=True)]


def inputs_for(variables, batches):
    within = [FINITE if np.isfinite(batch).all() else UNKNOWN for batch in batches]
    return {x: placeholder(batch[0, ...].T, ends) for x, batch, ends in zip(variables, batches, within, strict=True)}


def by_tape(inputs, nodes, batches):
    arrays = Program(list(inputs), nodes)(*map(flip, batches))
    assert [(array.shape[1:], array.dtype) for array in arrays] == [(node.shape, node.dtype) for node in nodes]
    return [np.broadcast_to(flip(array), (len(batches[0]), *array.shape[:0:-1])) for array in arrays]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def axis(rng):
    return pick(rng, None, 0, 1, -1, (0, 1), ())


def index(rng):
    rows, mask = rng.integers(-3, 3, 4), rng.random(SHAPE) < 0.5
    cut = slice(*(pick(rng, None, -4, -1, 1, 2, 5) for _ in range(2)), pick(rng, None, 2, -1))
    return pick(rng, rows, (cut, rows), (rows, rows[::-1]), (rows[:, None], rows), mask, (mask[0], cut), cut, (1, cut))


def number(rng):
    """A constant that a simplification may act on, as data of the model or as a literal."""
    value = pick(
        rng, 0.0, 1.0, -1.0, 0.5, 2.0, -2.0, -0.5, 3.0, rng.choice(SPECIAL, SHAPE), rng.choice(SPECIAL, (3, 1))
    )
    return pick(
        rng, pt.constant(np.asarray(value, float)), pytensor.shared(np.asarray(value, float), shape=np.shape(value))
    )


def sparse_matrix(rng):
    matrix = pick(rng, sparse.csr_matrix, sparse.csc_matrix)(rng.integers(-1, 2, SHAPE) * rng.choice([1, 1.5]))
    return pytensor.sparse.as_sparse_variable(matrix)


def definite(a):
    """With triangles that differ, so that it matters which one is read."""
    return pt.tanh(a) + 4 * pt.eye(3)


def update(rng, a, b):
    where = a[index(rng)]
    value = pick(rng, b[0, 0], where * b[1, 2] + pt.arange(where.size).reshape(where.shape).astype(a.dtype))
    return pt.inc_subtensor(where, value, **pick(rng, {}, {"set_instead_of_inc": True}, {"ignore_duplicates": True}))


def solve(rng, a, b):
    """PyTensor's rewrites read a definite matrix's lower triangle even if told otherwise, so none is told so."""
    a = pick(rng, definite(a), pt.stack([definite(a), definite(-a)]))
    b, lower = pick(rng, b, b[0], pt.stack([b, b.T])), pick(rng, True, False)
    options = {"lower": lower, "b_ndim": min(b.ndim, 2)}
    return pick(
        rng,
        pt.linalg.solve(a, b, assume_a=pick(rng, "gen", "sym", "tridiagonal"), **options),
        pt.linalg.solve(a, b, assume_a="pos", **options | {"lower": True}),
        pt.linalg.solve_triangular(a, b, unit_diagonal=pick(rng, True, False), trans=pick(rng, 0, 1), **options),
        pt.linalg.cho_solve((a, lower), b, b_ndim=options["b_ndim"]),
    )


def softmax(rng, a, b):
    """Beside +inf the tape has the limit, and PyTensor NaN."""
    return pick(rng, pt.special.softmax, pt.special.log_softmax)(pt.minimum(a, 50), pick(rng, None, 0, -1))


def annotation(rng, a, b):
    """Ops that hand their input on, or only read its shape."""
    return pick(
        rng,
        lambda: Assert()(a, pt.eq(b.ndim, 2)) + CheckAndRaise(ValueError)(b, pt.gt(a.size, 0)),
        lambda: assume(a.T + a, symmetric=True),
        lambda: view_op(a) - deep_copy_op(b) * Shape_i(1)(a[:, :2]),
        lambda: (
            pt.specify_shape(a[:, : b.shape[0] + pytensor.shared(0)], SHAPE)
            * pt.tensor_from_scalar(pt.scalar_from_tensor(b[0, 1]))
        ),
        lambda: pt.split_dims(pt.join_dims(pt.stack([a, b]), 0, 2), shape=(3, 2), axis=0),
    )()


def smallest(a, axis):
    """`pt.min` of floats makes a `Max`."""
    return pt.math.Min(axis=axis)(a)


def scan(rng, a, b):
    step = pick(
        rng,
        lambda row, t, last: pt.switch(pt.isnan(row), last, last * row),
        lambda row, t, last: last + b[t + 1] * 2**t,
        lambda row, t, last: pt.exp(row) * (pt.exp(last) > 0) + t // 2,
    )
    sequences = [a[:2], pt.arange(2)]
    return pytensor.scan(step, sequences, b[0], go_backwards=pick(rng, True, False), return_updates=False)


def as_integers(rng, a):
    whole = pt.clip(pt.switch(pt.isnan(a), 0, 3 * a), -9, 9).astype("int64")
    return pick(rng, whole, whole.astype("int8") * np.int8(40), whole + 2**60, a > 0, abs(whole).astype("uint8"))


def on_integers(rng, a, b):
    i, j = as_integers(rng, a), as_integers(rng, b)
    result = pick(
        rng,
        *(lambda: i + j, lambda: i * j, lambda: pt.maximum(i, j), lambda: pt.switch(b > 0, i, j), lambda: i | ~i.T),
        *(lambda: pt.clip(i, j, j.T), lambda: i.sum(axis(rng)), lambda: i.max(axis(rng)), lambda: i.prod(axis(rng))),
        *(
            lambda: i.astype("int64").cumsum(0),
            lambda: i @ j,
            lambda: pt.eq(i, j + 1),
            lambda: i // 3 - j % 4,
            lambda: i[[0, 0]].inc(i[0]),
        ),
    )()
    return result % 7 if result.dtype != "bool" else result


UNARY = (
    *(pt.exp, pt.exp, pt.log, pt.log, pt.log1p, pt.expm1, pt.sigmoid, pt.softplus, pt.log1mexp, pt.erf, pt.erfc),
    *(pt.neg, pt.abs, pt.sqr, pt.sqrt, pt.reciprocal, pt.gammaln, pt.tanh, pt.sin, pt.sign, pt.isnan, pt.isinf),
    *(lambda a: 1 - a, lambda a: 1 + a, lambda a: 0.5 * pt.erfc(a), lambda a: pt.gammaincc(1.0, a)),
)
BINARY = (
    pt.add,
    pt.sub,
    pt.mul,
    pt.true_div,
    pt.maximum,
    pt.minimum,
    pt.logaddexp,
    pt.special.xlogy,
    pt.special.xlog1py,
)
COMPARISONS = (pt.lt, pt.le, pt.gt, pt.ge, pt.eq, pt.neq)
ELEMENTWISE = {
    "function": lambda rng, a, b: pick(rng, *UNARY)(a),
    "two functions": lambda rng, a, b: pick(rng, *UNARY)(pick(rng, *UNARY)(a).astype(float)),
    "arithmetic": lambda rng, a, b: pick(rng, *BINARY)(a, pick(rng, b, b[0], b[0, 0])),
    "with a number": lambda rng, a, b: pick(rng, *BINARY, pt.pow)(*pick(rng, (a, c := number(rng)), (c, a))),
    "logarithm": lambda rng, a, b: pt.log(pick(rng, pt.add, pt.mul)(pt.exp(a), pick(rng, b, pt.exp(b)))),
    "comparison": lambda rng, a, b: pick(rng, *COMPARISONS)(pick(rng, *UNARY)(a), pick(rng, b, number(rng))),
    "switch": lambda rng, a, b: pt.switch(
        pick(rng, b > 0, number(rng)), (f := pick(rng, *UNARY))(a), f(pick(rng, b, -a))
    ),
    "clip": lambda rng, a, b: pt.clip(a, b, number(rng)),
    "check": lambda rng, a, b: check_parameters(a, pick(rng, *COMPARISONS[:4])(pick(rng, *UNARY)(b[0, :2]), 0.5)),
}
STEPS = ELEMENTWISE | {
    "reduction": lambda rng, a, b: pick(rng, pt.sum, pt.prod, pt.max, smallest, pt.all, pt.any, pt.logsumexp)(
        a, axis(rng)
    ),
    "tie with an extreme": lambda rng, a, b: pt.eq(a, pick(rng, pt.max, pt.min)(a, axis(rng), keepdims=True)),
    "cumulative": lambda rng, a, b: pick(rng, pt.cumsum, pt.cumprod)(a, pick(rng, None, 0, -1)),
    "softmax": softmax,
    "index": lambda rng, a, b: a[index(rng)],
    "index at run time": lambda rng, a, b: pick(rng, a[(b > 0).sum(0) - 1], a[:, (b[0] > 0).sum() - 1], a[b > 0].sum()),
    "update": update,
    "join": lambda rng, a, b: pt.concatenate([a, b.T, a[::-1] > 0], pick(rng, 0, 1, -1)),
    "rearrange": lambda rng, a, b: pick(
        rng,
        *(a.T, pt.diag(a.diagonal(pick(rng, 0, 1, -2)), 1), pt.repeat(a, [2, 0, 1], 1), pt.alloc(a[:1], 2, 3)),
        *(
            pt.split(a, [1, 2], n_splits=2, axis=1)[1],
            pt.stack([a[0, 0], 2, b[1, 1]]),
            a.reshape((1, -1, 3)).dimshuffle(2, "x", 1),
        ),
    ),
    "product": lambda rng, a, b: pick(
        rng, a @ b, a[0] @ b, pt.stack([a, b]) @ b[1], a @ pt.stack([a, b]), (a * b[0]).sum(1)
    ),
    "sparse": lambda rng, a, b: pick(
        rng,
        lambda: pytensor.sparse.structured_dot(sparse_matrix(rng), a) - pytensor.sparse.dot(a, sparse_matrix(rng)),
        lambda: pytensor.sparse.add(sparse_matrix(rng), a) - 2 * pytensor.sparse.add(sparse_matrix(rng), a),
    )(),
    "sparse times a parameter": lambda rng, a, b: pytensor.sparse.dot(sparse_matrix(rng) * a[0, 0], b),
    "annotation": annotation,
    "solve": solve,
    "matrix function": lambda rng, a, b: pick(
        rng, pt.linalg.cholesky, lambda m: pt.linalg.cholesky(m, lower=False), pt.linalg.det, pt.linalg.inv
    )(pick(rng, definite(a), pt.stack([definite(a), definite(b)]))),
    "indefinite matrix": lambda rng, a, b: pick(rng, pt.linalg.cholesky, pt.linalg.det)(-definite(a)),
    "convolution": lambda rng, a, b: pt.signal.convolve1d(
        *pick(rng, (a, b[0, :2]), (b[0, :2], a)), pick(rng, "full", "valid")
    ),
    "integers": on_integers,
    "complex": lambda rng, a, b: pt.real(pt.exp(1j * pt.tanh(a)) * pt.tanh(b)),
    "if else": lambda rng, a, b: pytensor.ifelse(
        b[0, 0] > 0, a.ravel(), pick(rng, -b.ravel(), b[0]).astype(float)
    ).sum(),
    "scan": scan,
}


def as_matrix(value):
    """Any array's elements, cycled or cut to fill the common shape."""
    flat = pt.concatenate([value.astype(float).ravel(), pt.ones(1)])
    return pt.specify_shape(flat[pt.arange(9) * 5 % flat.size].reshape(SHAPE), SHAPE)


def random_graph(rng, leaves, steps, table=STEPS):
    """The result of each step, before and after it is brought to the common shape."""
    pool, results = list(leaves), []
    for name in steps:
        results.append(table[name](rng, pool[-1], pick(rng, *pool)))
        pool.append(results[-1].astype(float) if results[-1].type.shape == SHAPE else as_matrix(results[-1]))
    return results


def random_points(rng, count=4):
    """Two batches: ordinary numbers with ties, and numbers among infinities and NaN."""
    ordinary = np.where(
        rng.random((count, *SHAPE)) < 0.3, rng.choice([0, 1, -1], (count, *SHAPE)), rng.normal(size=(count, *SHAPE))
    )
    return [ordinary, np.where(rng.random(ordinary.shape) < 0.3, rng.choice(SPECIAL, ordinary.shape), ordinary[::-1])]


def example(seed, names, table=STEPS):
    """Two matrices, batches of their values, and the steps of a random graph of them."""
    rng, leaves = np.random.default_rng(seed), [pt.tensor(name, shape=SHAPE) for name in "ab"]
    return leaves, random_points(rng), random_graph(rng, leaves[:: pick(rng, 1, -1)], names, table)


def random_steps(seed, count, names):
    return list(np.random.default_rng([seed, count]).choice(list(names), count))


def lowered(leaves, batches, graphs):
    """The tape's inputs, and a node for each graph."""
    known = inputs_for(leaves, batches)
    return list(known.values()), [lower_or_seal(graph, known) for graph in graphs]
