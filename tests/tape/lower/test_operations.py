"""PyTensor's operations, as Deterministics over a batch of draws and inside the density."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.fft import rfft

from pymc_laplace import Laplace
from tests.helpers import PYTHON_MODE, differences, draws_of, fit

INDEX, MASK = np.array([2, 0, 2]), np.arange(12).reshape(3, 4) % 3 == 0


def scan(step, sequences=None, initial=None, fixed=None, **options):
    return pytensor.scan(step, sequences, initial, fixed, return_updates=False, **options)


def gram(x):
    return x @ x.T + pt.eye(3)


def cube(x):
    return x.reshape((2, 3, 2))


# Each takes a 3 × 4 matrix.
OPERATIONS = {
    "negative strides": lambda x: x[::-2, -1:0:-1],
    "slices past the end": lambda x: x[-9:9, 1:99],
    "new axes": lambda x: x[None, ..., None, 1],
    "index arrays apart": lambda x: cube(x)[[0, 1, 1], :, [1, 0, 1]],
    "index array and integer apart": lambda x: cube(x)[0, :, [1, 0]],
    "index matrix": lambda x: x[:, INDEX[:, None] - INDEX],
    "open mesh": lambda x: x[np.ix_(INDEX, [3, 1])],
    "mask": lambda x: x[MASK],
    "mask of columns": lambda x: x[1:, MASK[0]],
    "set by mask": lambda x: x[MASK].set(x[0]),
    "set repeated places": lambda x: x[INDEX].set(x**2),
    "set by broadcasting": lambda x: x[:, 1:3].set(x[:, :1]),
    "increment repeated places": lambda x: x[INDEX, INDEX].inc(x[0, 0]),
    "index by argmax": lambda x: x[pt.arange(3), x.argmax(axis=1)],
    "slice by argmax": lambda x: x[0, : x[1].argmax() + 1].sum(),
    "take along axis": lambda x: pt.take_along_axis(x, x.argsort(axis=0), axis=0),
    "searchsorted": lambda x: x[0, pt.searchsorted(np.array([-0.5, 0, 0.5]), x[1])],
    "diagonals": lambda x: pt.diag(x.diagonal(1), -1),
    "triangles": lambda x: pt.tril(x, 1) - 2 * pt.triu(x),
    "fill diagonal": lambda x: pt.fill_diagonal(x[:, :3], x[0, 3]),
    "stack": lambda x: pt.stack([x, x**2], axis=-2),
    "split": lambda x: pt.mul(*pt.split(x, [1, 3], n_splits=2, axis=1)),
    "pad": lambda x: pt.pad(x, 1, mode="edge"),
    "repeat unevenly": lambda x: pt.repeat(x, INDEX, axis=0),
    "kron": lambda x: pt.linalg.kron(x[:2], x[1:, :2]),
    "block diagonal": lambda x: pt.linalg.block_diag(x, x[:1, :2]),
    "differences": lambda x: pt.diff(x, 2),
    "cumulative": lambda x: x.cumsum(axis=0) + x.cumprod(axis=1) + x.cumsum().reshape((3, 4)),
    "product": lambda x: cube(x).prod(axis=(0, 2)),
    "extremes": lambda x: x.max(axis=0) - cube(x).min(axis=(0, 2)).sum(),
    "spread": lambda x: x.std(axis=1, ddof=1) + x.var(),
    "median": lambda x: pt.median(x, axis=1),
    "norms": lambda x: pt.linalg.norm(x, axis=0) + pt.linalg.norm(x[0], 1),
    "log softmax": lambda x: pt.special.log_softmax(x, axis=0) + pt.special.softmax(x, axis=None),
    "sums of a softmax": lambda x: x * (p := pt.special.softmax(x, axis=0)).sum(axis=0) + p.sum(axis=1)[:, None],
    "complements": lambda x: pt.log1mexp(pt.log1mexp(-pt.exp(x))) + pt.gammaincc(1, pt.exp(x)),
    "log sums": lambda x: pt.logaddexp(x[0], x[1]) + pm.math.logsumexp(x, axis=0) + pt.log1mexp(-(x[2] ** 2)),
    "logic": lambda x: x * ((x > 0) & ~(x > 1) | (x < -1)) + (x > 0).all(axis=0) + (x > 0).any() + (x > 0).sum(),
    "sums of booleans": lambda x: x * (1 * (x > 0) + (x > -1)) + (x > 0) @ np.ones((4, 1)),
    "integers": lambda x: x * ((3 * x).astype("int64") // 2 + (3 * x).astype("int64") % 3),
    "rounding": lambda x: x * (pt.round(x) + pt.floor(x) + pt.ceil(x) * pt.sign(x)) + x % 0.7,
    "clipping": lambda x: pt.clip(x, -0.3, x[0] ** 2) + pt.maximum(x, x[1, 1] + 0.1),
    "invalid branch not taken": lambda x: pt.switch(x > 0, pt.sqrt(x), x**2),
    "powers": lambda x: abs(x) ** x[0] + 2**x + x**3 + (1 + x**2) ** -0.5,
    "trigonometry": lambda x: pt.arctan2(x[0], x[1]) + pt.arcsinh(x[2]) + pt.arccos(pt.tanh(x[0])) + pt.tan(x[1] / 9),
    "error functions": lambda x: pt.erfcx(x) + pt.erfinv(pt.tanh(x)) + pm.math.probit(pt.sigmoid(x)),
    "gamma functions": lambda x: pt.gamma(1 + x**2) + pt.digamma(1 + x**2) + pt.gammainc(1 + x[0] ** 2, pt.exp(x)),
    "incomplete beta": lambda x: pt.betainc(2.0, 3.0, pt.sigmoid(x)) + pt.owens_t(x, 0.5),
    "Bessel functions": lambda x: pt.i0(x) + pt.j1(x) + pt.kv(1.5, pt.exp(x)) + pt.iv(2, x),
    "batched product": lambda x: cube(x) @ cube(x).mT + cube(x) @ x[0, :2, None],
    "tensordot": lambda x: pt.tensordot(cube(x), x, axes=[[1], [0]]),
    "dot of three axes": lambda x: pt.dot(cube(x), cube(x).mT),
    "einsum with a trace": lambda x: pt.einsum("iji,jk->k", cube(x), x),
    "upper Cholesky": lambda x: pt.linalg.cholesky(gram(x), lower=False),
    "triangular solve": lambda x: pt.linalg.solve_triangular(gram(x), x, lower=False, trans=1),
    "unit triangular solve": lambda x: pt.linalg.solve_triangular(gram(x), x[:, 0], lower=True, unit_diagonal=True),
    "Cholesky solve": lambda x: pt.linalg.cho_solve((pt.linalg.cholesky(gram(x)), True), x),
    "definite solve": lambda x: pt.linalg.solve(gram(x), x.T, assume_a="pos", b_ndim=1),
    "determinants": lambda x: pt.linalg.slogdet(x[:, :3])[1] + pt.linalg.det(x[:, 1:]) + pm.math.logdet(gram(x)),
    "matrix power": lambda x: pt.linalg.matrix_power(x[:, :3], 3),
    "singular values": lambda x: pt.linalg.svd(x, compute_uv=False),
    "pseudo-inverse": lambda x: pt.linalg.pinv(x),
    "Lyapunov equation": lambda x: pt.linalg.solve_discrete_lyapunov(pt.tanh(x[:, :3]) / 4, pt.eye(3)),
    "full convolution": lambda x: pt.signal.convolve1d(x, x[0, :2]),
    "Fourier transform": lambda x: rfft(x),
    "vectorised function": lambda x: pt.vectorize(lambda row: pt.sort(row) @ row, "(n)->()")(x),
    "inner graph": lambda x: pytensor.OpFromGraph([v := pt.dmatrix()], [pt.sin(v) @ v.T])(x),
    "scan backwards": lambda x: scan(lambda row, last: pt.sin(last) + row, x, x[0], go_backwards=True),
    "scan with sequence taps": lambda x: scan(lambda a, b: a * b**2, {"input": x.T, "taps": [-1, 1]}),
    "scan with a gap in its taps": lambda x: scan(
        lambda a, b: pt.sin(a) + b / 2, None, {"initial": x, "taps": [-3, -1]}, n_steps=5
    ),
    "scan with taps out of order": lambda x: scan(
        lambda a, b: pt.sin(a) + b / 2, None, {"initial": x[:2], "taps": [-1, -2]}, n_steps=4
    ),
    "scan with several states": lambda x: pt.stack(
        scan(lambda row, a, b: (a * b, pt.cos(a), a + row), x, [None, x[0], x[1]])
    ),
    "scan whose state ignores its past": lambda x: scan(lambda row, last: (row**2, last * row), x, [x[1], None])[1],
    "scan with a counter": lambda x: scan(lambda k, last, x: (k + 1, last * x[k]), None, [0, x[0]], x, n_steps=3)[1],
    "scan shorter than its sequence": lambda x: scan(lambda column, last: column * last, x.T, x[:, 0], n_steps=2),
    "scan within a scan": lambda x: scan(lambda row: scan(lambda a, b: a + pt.sin(b), row, row[0])[-1], x),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name):
    with pm.Model() as model:
        x = pm.Normal("x", 0, 0.7, shape=(3, 4))
        output = pm.Deterministic("output", OPERATIONS[name](x))
        result = fit(draws=3, chains=2)
        pm.Potential("term", pt.sin(output.ravel() + pt.arange(output.size)).sum())
    truth = pytensor.function([x], output, mode=PYTHON_MODE)
    np.testing.assert_allclose(draws_of(result, "output"), list(map(truth, draws_of(result, "x"))), atol=1e-9)

    def logp(point):
        values = truth(point.reshape(3, 4)).ravel()
        return np.sin(values + np.arange(values.size)).sum() - 0.5 * (point**2).sum() / 0.49

    laplace, point = Laplace(model), np.random.default_rng(0).normal(0, 0.7, 12)
    np.testing.assert_allclose(laplace.grad(point), differences(logp, point, 1e-6), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(laplace.hessian(point), differences(laplace.grad, point, 1e-6), rtol=1e-3, atol=1e-2)
