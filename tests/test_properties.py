"""Invariances on generated regressions and multilevel models."""

from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_laplace import Laplace
from pymc_laplace.density import hessian
from tests.helpers import assert_evidence, differences, fit, pymc_logp

LIKELIHOODS = {
    "normal": lambda name, eta, y, scale: pm.Normal(name, eta, scale, observed=y),
    "student": lambda name, eta, y, scale: pm.StudentT(name, nu=8, mu=eta, sigma=scale, observed=y),
    "binary": lambda name, eta, y, scale: pm.Bernoulli(name, logit_p=eta, observed=y > 0),
    "counts": lambda name, eta, y, scale: pm.NegativeBinomial(name, pt.exp(eta), 9 * scale, observed=np.exp(y) // 1),
    "gamma": lambda name, eta, y, scale: pm.Gamma(name, alpha=scale, beta=pt.exp(-eta), observed=np.exp(y)),
}
STEPS = {
    "tanh": lambda a, b: pt.tanh(a),
    "softplus": lambda a, b: pt.softplus(a) - b,
    "product": lambda a, b: a * b,
    "ratio": lambda a, b: a / (1 + b**2),
    "centre": lambda a, b: a - a.mean(),
    "standardise": lambda a, b: a / pt.sqrt(1 + (b**2).sum()),
    "softmax": lambda a, b: pt.special.softmax(a.reshape((3, -1)), axis=0).T.ravel(),
    "logsumexp": lambda a, b: a - pm.math.logsumexp(b, keepdims=False),
    "cumsum": lambda a, b: a.cumsum() / 5,
    "reverse": lambda a, b: a[::-1] + b,
    "gather": lambda a, b: a[np.arange(24) ** 2 % 24],
    "scatter": lambda a, b: pt.inc_subtensor(a[np.arange(24) % 5], b / 3),
    "overwrite": lambda a, b: pt.set_subtensor(a[2:9], b[0] ** 2),
    "join": lambda a, b: pt.concatenate([a[10:], b[:10] ** 2]),
    "outer": lambda a, b: pt.outer(a[:4], b[:6]).ravel(),
    "matmul": lambda a, b: (a.reshape((6, 4)) @ b[:16].reshape((4, 4))).ravel() / 2,
    "row sums": lambda a, b: (a.reshape((4, 6)).sum(axis=1, keepdims=True) * b.reshape((4, 6))).ravel(),
    "switch": lambda a, b: pt.switch(np.arange(24) % 2, a, pt.sin(b)),
}


@dataclass(frozen=True)
class Recipe:
    seed: int
    likelihood: str
    predictors: int
    groups: int
    centred: bool
    steps: tuple[str, ...] = ()
    shuffled: bool = False
    prefix: str = ""
    unit: float = 1.0

    def build(self):
        rng = np.random.default_rng(self.seed)
        x, y, group = (
            rng.normal(size=(24, self.predictors)),
            rng.normal(size=24),
            rng.integers(self.groups or 1, size=24),
        )
        order = rng.permutation(24) if self.shuffled else np.arange(24)
        with pm.Model() as model:
            eta = x[order] / self.unit @ pm.Normal(f"{self.prefix}w", 0, self.unit / 2, shape=self.predictors)
            other, scale = eta, pm.Gamma(f"{self.prefix}scale", 10, 10 / self.unit) / self.unit
            if self.groups:
                tau = pm.HalfNormal(f"{self.prefix}tau", 0.5)
                effects = pm.Normal(f"{self.prefix}u", 0, tau if self.centred else 1, shape=self.groups)
                other = (effects if self.centred else tau * effects)[group[order]]
                eta = eta + other
            for step in self.steps:
                eta, other = STEPS[step](eta, other), eta
            LIKELIHOODS[self.likelihood](f"{self.prefix}y", eta, y[order], scale)
        return model

    def fit(self):
        return fit(self.build(), draws=10)


def recipes(groups=(0, 4, 9), **fields):
    choices = st.sampled_from(list(LIKELIHOODS)), st.integers(1, 4), st.sampled_from(groups), st.booleans()
    return st.builds(Recipe, st.integers(0, 1000), *choices, **fields)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def values_of(group):
    return np.concatenate([variable.values.ravel() for variable in group.data_vars.values()])


@examples(30)
@given(recipes((0, 4, 170), steps=st.lists(st.sampled_from(list(STEPS)), max_size=3).map(tuple)))
def test_structured_hessian_equals_products_and_differences(recipe):
    model = recipe.build()
    laplace = Laplace(model)
    point = np.random.default_rng(recipe.seed).normal(0, 0.3, len(laplace.parameters))
    structured = laplace.hessian(point)
    with mock.patch.object(hessian, "is_transparent", return_value=False) as consulted:
        products = Laplace(model).hessian(point)
    assert consulted.called
    scale = abs(structured).max()
    np.testing.assert_allclose(structured, products, atol=1e-10 * scale)
    np.testing.assert_allclose(structured, differences(laplace.grad, point), atol=1e-6 * scale)


@examples(12)
@given(recipes(steps=st.lists(st.sampled_from(list(STEPS)), min_size=2, max_size=4).map(tuple)))
def test_density_and_gradient_equal_pymc(recipe):
    model = recipe.build()
    laplace, (logp, start) = Laplace(model), pymc_logp(model)
    point = np.random.default_rng(recipe.seed).normal(0, 0.3, len(start))
    np.testing.assert_allclose(laplace.logp(point), logp(point), rtol=1e-6)
    np.testing.assert_allclose(laplace.grad(point), differences(logp, point), rtol=1e-5, atol=1e-5)


@examples(6)
@given(recipes())
def test_permuting_rows_changes_nothing(recipe):
    first, second = recipe.fit(), replace(recipe, shuffled=True).fit()
    np.testing.assert_allclose(values_of(first["laplace_mode"]), values_of(second["laplace_mode"]), atol=1e-3)
    assert_evidence(second, float(first["laplace"]["log_evidence"]))


@examples(6)
@given(recipes(), st.sampled_from(["zerosum_", "log ", "β", "x_unobserved_"]))
def test_renaming_variables_changes_nothing(recipe, prefix):
    first, second = recipe.fit(), replace(recipe, prefix=prefix).fit()
    np.testing.assert_array_equal(values_of(first["posterior"]), values_of(second["posterior"]))
    assert first["laplace"]["log_evidence"] == second["laplace"]["log_evidence"]


@examples(6)
@given(recipes(), st.sampled_from([1e-8, 1e-3, 1e4, 1e9]))
def test_rescaling_a_parameter_with_its_prior_keeps_the_evidence(recipe, unit):
    assert_evidence(replace(recipe, unit=unit).fit(), float(recipe.fit()["laplace"]["log_evidence"]))


@examples(6)
@given(recipes(groups=(4, 9)))
def test_centred_and_non_centred_forms_have_one_evidence(recipe):
    assert_evidence(replace(recipe, centred=not recipe.centred).fit(), float(recipe.fit()["laplace"]["log_evidence"]))
