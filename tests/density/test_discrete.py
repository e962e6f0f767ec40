"""Sums over discrete values, and the draws from them, against brute force on PyMC's own joint density."""

import itertools

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.discrete.arrangement import arrangements
from pymc_laplace.density.discrete.chains import ChainSum
from pymc_laplace.density.discrete.summed import SummedModel
from pymc_laplace.density.discrete.windows import first_windows
from pymc_laplace.density.graphs import ModelGraphs
from tests.helpers import PYTHON_MODE, differences

RNG = np.random.default_rng(0)
Y, X, COUNTS = RNG.normal(size=4), RNG.normal(size=(4, 2)), np.array([[0, 0], [1, 0], [0, 0], [2, 1]])
GROUP = np.array([2, 0, 1, 2])


def labels():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=4)
    pm.Normal("y", pm.Normal("m", shape=3)[z], pm.HalfNormal("s", shape=3)[z], observed=Y)


def occupancy():
    pm.Binomial("y", 2, pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=4)[:, None] * pm.Beta("p", 1, 1), observed=COUNTS)


def flags_in_a_potential():
    z, near = pm.Bernoulli("z", 0.3, shape=4), pm.logp(pm.Normal.dist(pm.Normal("m")), Y)
    pm.Potential("y", 0.5 * pt.dot(1 - z, near) - (z * pt.abs(Y)).sum())


def uneven_groups():
    pm.Normal("y", pm.Normal("m", shape=3)[pm.Categorical("z", [0.2, 0.3, 0.5], shape=3)[GROUP]], observed=Y)


def dummy_variables():
    pm.Normal("y", np.eye(3)[GROUP] @ (pm.Bernoulli("z", 0.4, shape=3) * pm.Normal("b", shape=3)), observed=Y)


def two_missing_predictors():
    x = pm.Bernoulli("x", pm.Beta("p", 1, 1, shape=2), observed=[[np.nan, 1], [np.nan, np.nan], [0, 1], [1, np.nan]])
    pm.Normal("y", x @ pm.Normal("b", shape=2), observed=Y)


def supports_that_differ():
    pm.Poisson("y", pm.Binomial("n", [1, 2, 0, 3], pm.Beta("p", 1, 1)) * pm.Exponential("r", 1), observed=COUNTS[:, 0])


def a_check_that_fails_for_one_value():
    mean = pm.DiscreteUniform("k", -1, 1, shape=4) + pm.Beta("r", 1, 1)
    pm.Poisson("y", mean, observed=COUNTS[:, 0])


def a_prior_that_is_chosen():
    pm.Normal("y", pm.Normal("b", 0, pt.switch(pm.Bernoulli("z", 0.5, shape=(2, 2)), 3, 0.5)).ravel(), observed=Y)


def multivariate_components():
    z = pm.Bernoulli("z", 0.4, shape=4)
    covariance = pt.stack([np.eye(2), pm.HalfNormal("s") * np.eye(2) + 0.5])
    pm.MvNormal("y", pm.Normal("m", shape=(2, 2))[z], covariance[z], observed=X)


def censored_components():
    z = pm.Categorical("z", [0.2, 0.3, 0.5], shape=4)
    pm.Censored("y", pm.Normal.dist(0, pm.HalfNormal("s", shape=3)[z]), None, 0.3, observed=np.minimum(Y, 0.3))


def named_dims():
    pm.modelcontext(None).add_coords({"row": range(4), "kind": range(3)})
    z = pmd.Categorical("z", p=pmd.as_xtensor(np.array([0.2, 0.3, 0.5]), dims=("kind",)), core_dims="kind", dims="row")
    pmd.Normal("y", pmd.Normal("m", dims="kind").isel(kind=z), 1, observed=pmd.as_xtensor(Y, dims=("row",)))


def chain_as_a_distribution():
    def logp(value, moves, _):
        return pt.log(pt.as_tensor([0.2, 0.3, 0.5]))[value[0]] + pt.log(moves)[value[:-1], value[1:]].sum()

    moves = pm.Dirichlet("moves", np.ones((3, 3)))
    z = pm.CustomDist("z", moves, np.zeros(5), logp=logp, signature="(k,k),(t)->(t)", dtype="int64")
    pm.Normal("y", pm.Normal("m", shape=3)[z], observed=np.append(Y, 0.2))


def chain_in_a_loop():
    moves, states = pm.Dirichlet("moves", np.ones((2, 2))), [pm.Bernoulli("z0", 0.3)]
    for time in range(1, 4):
        states.append(pm.Categorical(f"z{time}", moves[states[-1]]))
    pm.Normal("y", pm.Normal("m", shape=2)[pt.stack(states)], observed=Y)


def chains_that_never_return():
    z = pm.Bernoulli("z", 0.5, shape=(2, 3))
    moves = pt.stack([pm.Dirichlet("leave", np.ones(2)), pt.as_tensor([0.0, 1.0])])
    pm.Potential("moves", pt.log(moves[z[:, :-1], z[:, 1:]]))
    pm.Normal("y", pm.Normal("m") * z[:, 1:] + 0.5 * z[:, :-1], observed=Y.reshape(2, 2))


ROWS = [
    labels,
    occupancy,
    flags_in_a_potential,
    uneven_groups,
    dummy_variables,
    two_missing_predictors,
    supports_that_differ,
    a_check_that_fails_for_one_value,
    a_prior_that_is_chosen,
    multivariate_components,
    censored_components,
    named_dims,
]
CHAINS = [chain_as_a_distribution, chain_in_a_loop, chains_that_never_return]


def bound_and_arranged(build):
    with pm.Model() as model:
        build()
    bound = BoundModel(ModelGraphs(model))
    windows = first_windows(bound, bound.start, np.random.default_rng(0))
    return bound, windows, list(arrangements(bound, windows))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("build", ROWS + CHAINS)
def test_the_sum_its_derivatives_and_its_draws(build):
    rng, (bound, windows, found) = np.random.default_rng(1), bound_and_arranged(build)
    summed, space = SummedModel(bound, found[-1]), bound.space
    assert not summed.enumerated
    assert any(isinstance(each, ChainSum) for each in summed.sums) == (build in CHAINS)
    assert not any(window.is_cut for window in windows.values())

    point = summed.start + 0.5 * rng.normal(size=summed.space.size)
    ends = [
        np.concatenate([getattr(w, end).reshape(v.node.shape).T.ravel() for v, w in windows.items()])
        for end in ("low", "high")
    ]
    values = np.array(list(itertools.product(*map(np.arange, ends[0], ends[1] + 1))))
    joint = np.empty((len(values), space.size))
    joint[:, space.is_discrete], joint[:, ~space.is_discrete] = values, point
    with pytensor.config.change_flags(cxx=""):
        logp = bound.model.compile_logp(mode=PYTHON_MODE)
    named = [
        {v.value.name: row[span].reshape(v.shape).astype(v.value.dtype) for v, span in space.spans.items()}
        for row in joint
    ]
    truth = np.array([logp(each) for each in named])
    density = summed.density
    assert density.logp(point[None])[0] == pytest.approx(special.logsumexp(truth))

    def slope(point):
        return density.logp_grad(point[None])[1][0]

    with np.errstate(all="ignore"):
        np.testing.assert_allclose(slope(point), differences(lambda x: density.logp(x[None])[0], point), atol=1e-6)
        np.testing.assert_allclose(-density.precision(point).dense(), differences(slope, point), atol=1e-5)
        draws = summed.completed(np.tile(point, (8_000, 1)), rng)[:, space.is_discrete]
    shares, chances = (draws[:, None] == values).all(axis=2).mean(axis=0), special.softmax(truth)
    assert shares.sum() == pytest.approx(1)
    assert (np.abs(shares - chances) <= 4 * np.sqrt(chances / len(draws)) + (chances > 0) / len(draws)).all()


@pytest.mark.parametrize("late", [lambda time, k: time >= k, lambda time, k: 2 * k < time[::-1]])
def test_a_long_change_point_costs_no_more_than_its_rows(late):
    rng = np.random.default_rng(0)
    time = rng.permutation(3_000)

    def build():
        k, top = pm.DiscreteUniform("k", -5, 2_000), pm.Exponential("top", 1, shape=2)
        pm.Uniform("y", 0, pt.switch(late(time, k), top[0], top[1]), observed=rng.random(3_000) * (1 + (time == 1_500)))

    bound, _, [found] = bound_and_arranged(build)
    summed, point = SummedModel(bound, found), np.log([2.001, 1.9])
    joint = np.column_stack([np.arange(-5, 2_001), np.tile(point, (2_006, 1))])
    assert summed.density.logp(point[None])[0] == pytest.approx(special.logsumexp(bound.density.logp(joint)))
    assert summed.density.cost < 10 * bound.density.cost


@pytest.mark.parametrize(
    "mean",
    [
        lambda z: np.ones((30, 30)) @ z,
        lambda z: z.cumsum(),
        lambda z: z + pt.roll(z, 1),
        lambda z: pt.concatenate([z[:2], z[2:] + z[1:-1] * z[:-2]]),
        lambda z: pt.sort(z),
        lambda z: z - z.mean(),
    ],
)
def test_coupled_values_are_not_taken_for_rows_or_a_chain(mean):
    def build():
        pm.Normal("y", pm.Normal("b") * mean(pm.Bernoulli("z", 0.5, shape=30)), observed=np.zeros(30))

    assert not bound_and_arranged(build)[2]
