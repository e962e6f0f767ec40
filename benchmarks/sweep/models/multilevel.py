"""Varying effects, item response and rankings."""

import numpy as np
import pymc as pm
from scipy.special import expit

from benchmarks.sweep.case import case


@case("multilevel")
def varying_intercepts(scale: int) -> pm.Model:
    """Radon by county: centred, with a group-level predictor and very uneven groups."""
    rng, counties = np.random.default_rng(30), 40
    county = rng.choice(counties, 500 * scale, p=rng.dirichlet(np.ones(counties)))
    uranium, floor = rng.normal(0, 0.4, counties), rng.binomial(1, 0.2, len(county))
    radon = rng.normal(rng.normal(1.5 + 0.7 * uranium, 0.35)[county] - 0.6 * floor, 0.7)
    with pm.Model(coords={"county": range(counties)}) as model:
        expected = pm.Normal("level", 0, 5) + pm.Normal("beta_uranium", 0, 2) * uranium
        alpha = pm.Normal("alpha", expected, pm.Exponential("sigma_county", 1), dims="county")
        mean = alpha[county] + pm.Normal("beta_floor", 0, 2) * pm.Data("floor", floor)
        pm.Normal("radon", mean, pm.Exponential("sigma", 1), observed=radon)
    return model


@case("multilevel")
def correlated_slopes(scale: int) -> pm.Model:
    """Waiting times at cafés, mornings and afternoons."""
    rng, cafes = np.random.default_rng(31), 20 * scale
    cafe, afternoon = np.repeat(np.arange(cafes), 10), np.tile([0, 1], 5 * cafes)
    truth = rng.multivariate_normal([3.5, -1], [[1, -0.35], [-0.35, 0.36]], cafes)
    wait = rng.normal(truth[cafe, 0] + truth[cafe, 1] * afternoon, 0.5)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        effects = pm.MvNormal("effects", pm.Normal("average", [5, -1], [2, 0.5]), chol=chol, shape=(cafes, 2))
        pm.Normal("wait", effects[cafe, 0] + effects[cafe, 1] * afternoon, pm.Exponential("sigma", 1), observed=wait)
    return model


@case("multilevel")
def nested_counts(scale: int) -> pm.Model:
    """Overdispersed counts in clinics within regions, with an exposure."""
    rng = np.random.default_rng(32)
    region_of_clinic, clinic = np.repeat(np.arange(8), 5), rng.integers(40, size=400 * scale)
    exposure = rng.uniform(0.5, 3, len(clinic))
    rate = np.exp(rng.normal(rng.normal(1, 0.5, 8)[region_of_clinic], 0.3))[clinic]
    cases = rng.negative_binomial(5, 5 / (5 + exposure * rate))
    with pm.Model() as model:
        by_region = pm.Normal("by_region", pm.Normal("intercept", 0, 2), pm.HalfNormal("sd_region", 1), shape=8)
        by_clinic = by_region[region_of_clinic] + pm.HalfNormal("sd_clinic", 1) * pm.Normal("z_clinic", shape=40)
        mean = exposure * pm.math.exp(by_clinic[clinic])
        pm.NegativeBinomial("cases", mu=mean, alpha=pm.Gamma("alpha", 2, 0.2), observed=cases)
    return model


@case("multilevel")
def football_scores(scale: int) -> pm.Model:
    rng, teams = np.random.default_rng(33), 16
    home = rng.integers(teams, size=240 * scale)
    away = (home + rng.integers(1, teams, len(home))) % teams
    attacks, defences = rng.normal(0, 0.3, (2, teams))
    home_goals = rng.poisson(np.exp(0.4 + attacks[home] - defences[away]))
    away_goals = rng.poisson(np.exp(0.1 + attacks[away] - defences[home]))
    with pm.Model(coords={"team": range(teams)}) as model:
        base, advantage = pm.Normal("base"), pm.Normal("advantage")
        attack = pm.ZeroSumNormal("attack", pm.HalfNormal("sd_attack", 1), dims="team")
        defence = pm.ZeroSumNormal("defence", pm.HalfNormal("sd_defence", 1), dims="team")
        pm.Poisson("home_goals", pm.math.exp(base + advantage + attack[home] - defence[away]), observed=home_goals)
        pm.Poisson("away_goals", pm.math.exp(base + attack[away] - defence[home]), observed=away_goals)
    return model


@case("multilevel")
def meta_analysis(scale: int) -> pm.Model:
    rng = np.random.default_rng(34)
    errors = rng.uniform(0.1, 0.5, 15 * scale)
    estimates = rng.normal(0.3, np.hypot(0.15, errors))
    with pm.Model() as model:
        effect = pm.Normal("mu") + pm.HalfNormal("tau", 0.5) * pm.Normal("z", shape=len(errors))
        pm.Normal("estimate", pm.Deterministic("effect", effect), errors, observed=estimates)
    return model


@case("multilevel")
def pooled_rates(scale: int) -> pm.Model:
    """Batting averages under a Beta population: the latent values are not Gaussian."""
    rng = np.random.default_rng(35)
    at_bats = rng.integers(40, 300, 25 * scale)
    hits = rng.binomial(at_bats, rng.beta(13, 37, len(at_bats)))
    with pm.Model() as model:
        phi, kappa = pm.Uniform("phi", 0, 1), pm.Gamma("kappa", 2, 0.03)
        pm.Binomial("hits", at_bats, pm.Beta("rate", phi * kappa, (1 - phi) * kappa, shape=len(hits)), observed=hits)
    return model


def exam_answers(scale: int, discrimination_sd: float) -> np.ndarray:
    """Right and wrong answers, people by items."""
    rng = np.random.default_rng(36)
    ability, difficulty = rng.normal(size=(100 * scale, 1)), rng.normal(size=15)
    return rng.binomial(1, expit(rng.lognormal(0, discrimination_sd, 15) * (ability - difficulty)))


@case("multilevel")
def rasch(scale: int) -> pm.Model:
    answers = exam_answers(scale, 0)
    with pm.Model() as model:
        ability = pm.Normal("ability", 0, pm.HalfNormal("sd_ability", 2), shape=len(answers))
        pm.Bernoulli("correct", logit_p=ability[:, None] - pm.Normal("difficulty", 0, 2, shape=15), observed=answers)
    return model


@case()
def two_parameter_irt(scale: int) -> pm.Model:
    answers = exam_answers(scale, 0.3)
    person, item = np.indices(answers.shape).reshape(2, -1)
    with pm.Model() as model:
        ability, difficulty = pm.Normal("ability", shape=len(answers)), pm.Normal("difficulty", 0, 1.5, shape=15)
        discrimination = pm.LogNormal("discrimination", 0, 0.4, shape=15)
        pm.Bernoulli(
            "correct", logit_p=discrimination[item] * (ability[person] - difficulty[item]), observed=answers.ravel()
        )
    return model
