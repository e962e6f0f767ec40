"""Discrete parameters of five kinds. Each truth enumerates their values, in closed form or on a grid of two scalars."""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy import special, stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.references.grid import LogLikelihood, grid_samples
from benchmarks.calibration.references.quadrature import Priors
from benchmarks.calibration.references.sample import first_agreement
from benchmarks.calibration.truth import Truth

DRAWS, SHOWN = 100_000, 11


def _choose(log_weights: np.ndarray, rng: Generator) -> np.ndarray:
    """Along the first axis."""
    return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)


def _row_truth(priors: Priors, table: Callable[..., np.ndarray], *names: str) -> Truth:
    """`table` gives ln p(value, row) with the values first and the rows last."""
    rng = np.random.default_rng(0)

    def first(**draws: np.ndarray) -> np.ndarray:
        parts = zip(*(np.array_split(values[:, None], 64) for values in draws.values()), strict=True)
        return np.vstack([_choose(table(**dict(zip(draws, part, strict=True)))[..., :SHOWN], rng) for part in parts])

    return _grid_truth(priors, lambda **parameters: special.logsumexp(table(**parameters), axis=0), first, *names)


def _grid_truth(priors: Priors, log_likelihood: LogLikelihood, first: Callable[..., np.ndarray], *names: str) -> Truth:
    """`first` draws the leading elements of the named variables, given the others."""
    samples = grid_samples(priors, log_likelihood)
    truth = first_agreement(each._replace(draws=each.draws | {"first": first(**each.draws)}) for each in samples)
    shown = truth.marginals["first"] | {"index": np.arange(SHOWN)}
    return replace(truth, marginals={name: truth.marginals[name] for name in priors} | dict.fromkeys(names, shown))


def outlier_flags(seed: int) -> Problem:
    rows, share, spread = design(seed, (40, 0.15, 6.0), (12, 0.3, 4.0), (150, 0.03, 3.0))
    rng = np.random.default_rng(seed)
    y = rng.normal(1, np.where(rng.random(rows) < share, spread, 1))
    with pm.Model() as model:
        flag = pm.Bernoulli("flag", pm.Beta("share", 1, 4), shape=rows)
        pm.Normal("y", pm.Normal("mean", 0, 3), pm.math.switch(flag, spread, 1), observed=y)

    def table(share, mean):
        return np.array([np.log(p) + stats.norm.logpdf(y, mean, sd) for p, sd in ((1 - share, 1), (share, spread))])

    return Problem(model, lambda: _row_truth({"share": stats.beta(1, 4), "mean": stats.norm(0, 3)}, table, "flag"))


def site_abundance(seed: int) -> Problem:
    """An unbounded count for each site. Few visits leave abundance and detection on a long ridge."""
    sites, visits, chance = design(seed, (12, 4, 0.6), (11, 2, 0.3))
    rng = np.random.default_rng(seed)
    seen = rng.binomial(rng.poisson(5, sites), chance, (visits, sites))
    with pm.Model() as model:
        count = pm.Poisson("count", pm.Gamma("rate", 5, 1), shape=sites)
        pm.Binomial("y", count, pm.Beta("p", 2, 2), observed=seen)

    def table(rate, p):
        n, total = np.arange(70).reshape(-1, *[1] * max(rate.ndim, p.ndim)), seen.sum(axis=0)
        ways = special.xlogy(1, special.comb(n[..., None], seen.T)).sum(axis=-1) - special.gammaln(n + 1)
        return ways + n * (np.log(rate) + visits * np.log1p(-p)) + (total * special.logit(p) - rate)

    return Problem(model, lambda: _row_truth({"rate": stats.gamma(5), "p": stats.beta(2, 2)}, table, "count"))


def missing_category(seed: int) -> Problem:
    rows, effect = design(seed, (40, 1.5), (33, 0.3), (60, 3.0))
    rng = np.random.default_rng(seed)
    x = (rng.random(rows) < 0.4).astype(float)
    y = rng.poisson(np.exp(effect * x))
    x[: rows // 3] = np.nan
    with pm.Model() as model:
        filled = pm.Bernoulli("x", pm.Beta("p", 1, 1), observed=x)
        pm.Poisson("y", pm.math.exp(pm.Normal("slope", 0, 2) * filled), observed=y)

    def table(p, slope):
        options = ((0, np.log1p(-p)), (1, np.log(p)))
        return np.array(
            [np.where(x == 1 - k, -np.inf, q + stats.poisson.logpmf(y, np.exp(slope * k))) for k, q in options]
        )

    return Problem(
        model, lambda: _row_truth({"p": stats.uniform(), "slope": stats.norm(0, 2)}, table, "x", "x_unobserved")
    )


def change_points(seed: int) -> Problem:
    """A weak change spreads over all places, at the ends of which a rate has only its prior."""
    rows, rates = design(seed, (50, (4, 1)), (60, (2, 1.5)), (40, (5, 1, 3)), (1_200, (2, 1.7)), (80, (4, 1, 4)))
    rng, time = np.random.default_rng(seed), np.arange(rows)
    y = rng.poisson(np.array(rates)[time * len(rates) // rows])
    changes = 1 if rows == 80 else len(rates) - 1  # one change for two gives two modes
    with pm.Model() as model:
        place, rate = pm.DiscreteUniform("place", 0, rows, shape=changes), pm.Gamma("rate", 2, 1, shape=changes + 1)
        pm.Poisson("y", rate[sum((time >= place[k]).astype(int) for k in range(changes))], observed=y)

    def find_truth() -> Truth:
        places = np.array(list(itertools.product(range(rows + 1), repeat=changes)))
        edges = np.pad(np.sort(places), ((0, 0), (1, 1)), constant_values=(0, rows))
        shapes, lengths = 2 + np.diff(np.append(0, y.cumsum())[edges]), 1 + np.diff(edges)
        log_masses = (special.gammaln(shapes) - shapes * np.log(lengths)).sum(axis=1) - special.gammaln(y + 1).sum()
        chosen = rng.choice(len(places), DRAWS, p=special.softmax(log_masses))
        draws = {"place": places[chosen], "rate": rng.gamma(shapes[chosen]) / lengths[chosen]}
        return Truth.from_independent_draws(draws, special.logsumexp(log_masses) - np.log(len(places)))

    return Problem(model, find_truth)


def unknown_count(seed: int) -> Problem:
    visits, mean = design(seed, (5, 40), (2, 100))
    rng = np.random.default_rng(seed)
    y = rng.binomial(60, 0.35, visits)
    with pm.Model() as model:
        pm.Binomial("y", pm.NegativeBinomial("n", mu=mean, alpha=1), pm.Beta("p", 1, 1), observed=y)

    def find_truth() -> Truth:
        n = np.arange(y.max(), 6_000)
        hits, misses = 1 + y.sum(), 1 + visits * n - y.sum()
        ways = stats.binom.logpmf(y[:, None], n, 0.5).sum(axis=0) + visits * n * np.log(2)
        log_masses = stats.nbinom.logpmf(n, 1, 1 / (1 + mean)) + ways + special.betaln(hits, misses)
        chosen = rng.choice(len(n), DRAWS, p=special.softmax(log_masses))
        draws = {"n": n[chosen], "p": rng.beta(hits, misses[chosen])}
        return Truth.from_independent_draws(draws, special.logsumexp(log_masses))

    return Problem(model, find_truth)


def indicators(seed: int) -> Problem:
    """The noise is unknown. Under a strong correlation, the first two predictors matter only together."""
    rows, width, correlation = design(seed, (40, 5, 0.0), (30, 2, 0.5), (60, 8, 0.97), (14, 10, 0.3))
    rng = np.random.default_rng(seed)
    x = rng.multivariate_normal(np.zeros(width), correlation + (1 - correlation) * np.eye(width), rows)
    y = x[:, :2] @ [1.0, -1.0] + rng.normal(0, 0.7, rows)
    with pm.Model() as model:
        variance, used = pm.InverseGamma("variance", 3, 2), pm.Bernoulli("used", 0.3, shape=width)
        effect = pm.Deterministic("effect", used * pm.Normal("slab", 0, 2 * variance**0.5, shape=width))
        pm.Normal("y", x @ effect, variance**0.5, observed=y)

    def find_truth() -> Truth:
        subsets = np.array(list(itertools.product([0, 1], repeat=width)))
        kept = x * subsets[:, None]
        covariances = np.linalg.inv(kept.mT @ kept + np.eye(width) / 4)
        means = (covariances @ (y @ kept)[:, :, None])[:, :, 0]
        shape, scales = 3 + rows / 2, 2 + (y @ y - (means * (y @ kept)).sum(axis=1)) / 2
        log_masses = stats.bernoulli.logpmf(subsets, 0.3).sum(axis=1) + np.linalg.slogdet(covariances / 4)[1] / 2
        log_masses += special.gammaln(shape) - shape * np.log(scales) + np.log(2**3 / 2) - rows * np.log(2 * np.pi) / 2
        chosen = rng.choice(len(subsets), DRAWS, p=special.softmax(log_masses))
        variances = scales[chosen] / rng.gamma(shape, size=DRAWS)
        noise = (np.linalg.cholesky(covariances)[chosen] @ rng.normal(size=(DRAWS, width, 1)))[:, :, 0]
        slabs = means[chosen] + np.sqrt(variances)[:, None] * noise
        draws = {"variance": variances, "used": subsets[chosen], "slab": slabs, "effect": slabs * subsets[chosen]}
        return Truth.from_independent_draws(draws, special.logsumexp(log_masses))

    return Problem(model, find_truth)


def indicators_with_a_scale(seed: int) -> Problem:
    """The slabs share an unknown sd, so each configuration has a funnel. Weak effects put the mass in its neck."""
    width, size = design(seed, (4, 1.0), (6, 0.15))
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, width))
    y = rng.normal(x[:, :2] @ [size, -size / 2])
    with pm.Model() as model:
        slab = pm.Normal("slab", 0, pm.HalfNormal("sd", 1), shape=width)
        pm.Normal("y", x @ (pm.Bernoulli("used", 0.5, shape=width) * slab), 1, observed=y)

    def find_truth() -> Truth:
        subsets, step = np.array(list(itertools.product([0, 1], repeat=width))), 0.002
        kept, sds = x * subsets[:, None], np.arange(step / 2, 6, step)
        spectra, vectors = np.linalg.eigh(kept.mT @ kept)
        pulls, precisions = ((y @ kept)[:, None] @ vectors)[:, 0], spectra + sds[:, None, None] ** -2
        log_masses = (pulls**2 / precisions - np.log(precisions * sds[:, None, None] ** 2)).sum(axis=2) / 2
        log_masses += (stats.halfnorm.logpdf(sds) + np.log(step / len(subsets)) + stats.norm.logpdf(y).sum())[:, None]
        cells = rng.choice(log_masses.size, DRAWS, p=special.softmax(log_masses.ravel()))
        level, chosen = np.unravel_index(cells, log_masses.shape)
        rotated = rng.normal(pulls[chosen] / precisions[level, chosen], precisions[level, chosen] ** -0.5)
        draws = {"sd": sds[level], "used": subsets[chosen], "slab": (vectors[chosen] @ rotated[:, :, None])[:, :, 0]}
        return Truth.from_independent_draws(draws, special.logsumexp(log_masses))

    return Problem(model, find_truth)


def hidden_states(seed: int) -> Problem:
    length, shift = design(seed, (30, 2.0), (60, 0.8), (101, 3.0))
    rng = np.random.default_rng(seed)
    y = rng.normal(shift * (np.cumsum(rng.random(length) < 0.2) % 2))
    with pm.Model() as model:
        stay, state = pm.Beta("stay", 2, 1), pm.Bernoulli("state", 0.5, shape=length)
        pm.Potential("moves", pm.math.log(2 * pm.math.switch(pm.math.eq(state[1:], state[:-1]), stay, 1 - stay)).sum())
        pm.Normal("y", pm.Normal("shift", 1, 2) * state, 1, observed=y)

    def filtered(stay, shift):
        """From the last step back, which the symmetric chain allows: ln p(step | later ones), and P(state 1)."""
        chance = 0.5
        for value in y[::-1]:
            ahead = chance * stay + (1 - chance) * (1 - stay)
            on = np.log(ahead) - ((value - shift) ** 2) / 2
            total = np.logaddexp(on, np.log1p(-ahead) - value**2 / 2)
            yield total - np.log(2 * np.pi) / 2, (chance := np.exp(on - total))

    def first(stay, shift):
        pull, states = 0.5, []
        for _, chance in list(filtered(stay, shift))[: -SHOWN - 1 : -1]:
            states.append(rng.random(len(stay)) < chance * pull / (chance * pull + (1 - chance) * (1 - pull)))
            pull = np.where(states[-1], stay, 1 - stay)
        return np.transpose(states).astype(int)

    def log_likelihood(stay, shift):
        return sum(total for total, _ in filtered(stay, shift))

    priors = {"stay": stats.beta(2, 1), "shift": stats.norm(1, 2)}
    return Problem(model, lambda: _grid_truth(priors, log_likelihood, first, "state"))


DESIGNS = {
    outlier_flags: 3,
    site_abundance: 2,
    missing_category: 3,
    change_points: 5,
    unknown_count: 2,
    indicators: 4,
    indicators_with_a_scale: 2,
    hidden_states: 3,
}
