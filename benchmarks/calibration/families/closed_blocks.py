"""Blocks that integrate out in closed form, parts that are independent, and tails that are far wider than the peak."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.references.quadrature import integrate
from benchmarks.calibration.truth import Truth

DRAWS = 100_000


def _scores_truth(y: np.ndarray, priors: dict, parts, name: str) -> Truth:
    """Each row of y is N(loadings @ scores, diag(noise²)) with standard scores. `parts` gives both for each node."""

    def log_likelihood(**nodes: np.ndarray) -> np.ndarray:
        loadings, noise = parts(**nodes)
        covariance = loadings @ loadings.mT + noise[:, None] ** 2 * np.eye(y.shape[1])
        is_sound = np.isfinite(covariance).all(axis=(1, 2)) & (noise.min(axis=1) > 1e-5 * np.abs(loadings).max((1, 2)))
        covariance[~is_sound] = np.eye(y.shape[1])
        squares = np.einsum("nij,ji->n", np.linalg.pinv(covariance, hermitian=True), y.T @ y)
        total = -(squares + len(y) * np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        return np.where(is_sound, total, -np.inf)[:, None]

    integral = integrate(priors, log_likelihood, nodes=2**15)
    loadings, noise = parts(**integral.nodes)
    weighted = loadings.mT / noise[:, None] ** 2
    covariance = np.linalg.inv(np.eye(loadings.shape[2]) + weighted @ loadings)
    noises = np.random.default_rng(0).normal(size=(len(noise), len(y), loadings.shape[2]))
    return integral.truth(**{name: y @ (covariance @ weighted).mT + noises @ np.linalg.cholesky(covariance).mT})


def measured_factor(seed: int) -> Problem:
    """One factor behind some indicators, each with a loading and a noise of its own."""
    rows, indicators = design(seed, (40, 3), (25, 4))
    rng = np.random.default_rng(seed)
    y = rng.normal(rng.normal(size=(rows, 1)) * rng.uniform(0.7, 1.3, indicators), 0.6)
    with pm.Model() as model:
        loading, noise = pm.HalfNormal("loading", 2, shape=indicators), pm.Gamma("noise", 3, 3, shape=indicators)
        pm.Normal("y", pm.Normal("score", shape=(rows, 1)) * loading, noise, observed=y)
    ones = np.ones(indicators)
    priors = {"loading": stats.halfnorm(0, 2 * ones), "noise": stats.gamma(3, scale=ones / 3)}
    return Problem(model, lambda: _scores_truth(y, priors, lambda loading, noise: (loading[..., None], noise), "score"))


def packed_scales(seed: int) -> Problem:
    """Varying intercepts and slopes, whose two scales, correlation and noise are slices of one vector."""
    groups, slope_sd = design(seed, (12, 0.6), (30, 0.05))
    rng, x = np.random.default_rng(seed), np.column_stack([np.ones(5), np.linspace(-1, 1, 5)])
    y = rng.normal(rng.normal(0, [1, slope_sd], (groups, 2)) @ x.T, 0.5)
    with pm.Model() as model:
        packed = pm.Normal("packed", shape=4)
        sds, correlation = pt.exp(packed[:3]), pt.tanh(packed[3])
        root = pt.stack([pt.stack([sds[0], 0]), sds[1] * pt.stack([correlation, 1 / pt.cosh(packed[3])])])
        pm.Normal("y", pm.Normal("z", shape=(groups, 2)) @ (x @ root).T, sds[2], observed=y)

    def parts(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second, noise = np.exp(packed[:, :3].T)
        root = np.array([[first, 0 * first], [second * np.tanh(packed[:, 3]), second / np.cosh(packed[:, 3])]])
        return x @ np.moveaxis(root, -1, 0), noise[:, None] * np.ones(len(x))

    return Problem(model, lambda: _scores_truth(y, {"packed": stats.norm(np.zeros(4))}, parts, "z"))


def wide_design(seed: int) -> Problem:
    """Far more coefficients than rows, in two groups with a scale each, so that the noise may be anything near zero."""
    rows, half = design(seed, (15, 60), (25, 200))
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, rows, half)) / np.sqrt(half)
    y = rng.normal(x[0] @ rng.normal(size=half), 0.5)
    with pm.Model() as model:
        coefficients = pm.HalfNormal("scale", shape=2)[:, None] * pm.Normal("z", shape=(2, half))
        pm.Normal("y", np.hstack(x) @ coefficients.ravel(), pm.HalfNormal("noise"), observed=y)

    def covariance(scale: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.tensordot(scale**2, x @ x.mT, 1) + noise[:, :, None] ** 2 * np.eye(rows)

    def log_likelihood(**nodes: np.ndarray) -> np.ndarray:
        matrices = np.nan_to_num(covariance(**nodes)) + 1e-12 * np.eye(rows)
        return -(np.linalg.solve(matrices, y) @ y + np.linalg.slogdet(2 * np.pi * matrices)[1])[:, None] / 2

    def find_truth() -> Truth:
        integral = integrate({"scale": stats.halfnorm(0, np.ones(2)), "noise": stats.halfnorm()}, log_likelihood)
        scale, noise = integral.nodes["scale"], integral.nodes["noise"]
        z = rng.normal(size=(len(scale), 2, half))
        missed = y - np.einsum("kg,gij,kgj->ki", scale, x, z) - noise * rng.normal(size=(len(scale), rows))
        dual = np.linalg.solve(covariance(scale, noise), missed[..., None])[..., 0]
        return integral.truth(z=z + scale[..., None] * np.einsum("ki,gij->kgj", dual, x))

    return Problem(model, find_truth)


def wide_binomial(seed: int) -> Problem:
    """As wide, with orthonormal rows, so that each predictor has a posterior of its own given the scale."""
    rows, columns, trials = design(seed, (12, 200, 30), (20, 400, 4))
    rng = np.random.default_rng(seed)
    x, hits = np.linalg.qr(rng.normal(size=(columns, rows)))[0].T, rng.binomial(trials, rng.beta(2, 2, rows))
    with pm.Model() as model:
        pm.Binomial("y", trials, logit_p=x @ (pm.HalfNormal("scale") * pm.Normal("z", shape=columns)), observed=hits)
    scores, weights = special.roots_hermitenorm(200)

    def masses(scale: np.ndarray, count: int) -> np.ndarray:
        logits = scale * scores
        logp = count * special.log_expit(logits) + (trials - count) * special.log_expit(-logits)
        return special.comb(trials, count) * np.exp(logp) * weights / weights.sum()

    def log_likelihood(scale: np.ndarray) -> np.ndarray:
        return np.log(np.column_stack([masses(scale, count).sum(axis=1) for count in hits]))

    def find_truth() -> Truth:
        integral = integrate({"scale": stats.halfnorm()}, log_likelihood)
        below = (masses(integral.nodes["scale"], count).cumsum(axis=1) for count in hits)
        seen = scores[np.array([(own < own[:, -1:] * rng.random((len(own), 1))).sum(axis=1) for own in below]).T]
        z = rng.normal(size=(len(seen), columns))
        return integral.truth(z=z + (seen - z @ x.T) @ x)

    return Problem(model, find_truth)


def empty_intervals(seed: int) -> Problem:
    """Rates under a vague Gamma prior, of which many saw no event. Their logarithms have tails dozens wide."""
    intervals, shape = design(seed, (30, 0.1), (60, 0.03))
    rng = np.random.default_rng(seed)
    exposure = rng.uniform(5, 20, intervals)
    events = rng.poisson(0.06 * exposure)
    with pm.Model() as model:
        pm.Poisson("events", pm.Gamma("rate", shape, shape, shape=intervals) * exposure, observed=events)

    def find_truth() -> Truth:
        logs = stats.loggamma.rvs(shape + events, -np.log(shape + exposure), size=(DRAWS, intervals), random_state=0)
        evidence = stats.nbinom.logpmf(events, shape, shape / (shape + exposure)).sum()
        return Truth.from_independent_draws({"rate": logs}, float(evidence))

    return Problem(model, find_truth, {"rate": np.log})


def conjugate_groups(seed: int) -> Problem:
    """Shares, rates or rows of shares from few counts, under a prior whose concentration is unknown."""
    kind, rng, trials = design(seed, "shares", "rates", "rows"), np.random.default_rng(seed), 6
    counts = rng.multinomial(trials, rng.dirichlet([0.5, 1, 2], 25))
    hits = counts[:, 0]
    with pm.Model() as model:
        size = pm.LogNormal("size", 0, 1.5)
        if kind == "shares":
            pm.Binomial("y", trials, pm.Beta("x", size, 4 * size, shape=len(hits)), observed=hits)
        elif kind == "rates":
            pm.Poisson("y", pm.Gamma("x", size, size, shape=len(hits)), observed=hits)
        else:
            pm.Multinomial("y", trials, pm.Dirichlet("x", size * np.ones(counts.shape)), observed=counts)

    def log_likelihood(size: np.ndarray) -> np.ndarray:
        size = np.minimum(size, 1e8)  # where it has levelled off, and before SciPy loses its digits
        if kind == "rows":
            return stats.dirichlet_multinomial.logpmf(counts, size[..., None] * np.ones(3), trials)
        if kind == "rates":
            return stats.nbinom.logpmf(hits, size, size / (1 + size))
        return stats.betabinom.logpmf(hits, trials, size, 4 * size)

    def find_truth() -> Truth:
        integral = integrate({"size": stats.lognorm(1.5)}, log_likelihood)
        sizes = integral.nodes["size"]
        if kind == "rows":
            weights = rng.gamma(sizes[..., None] + counts)
            return integral.truth(x=weights / weights.sum(axis=-1, keepdims=True))
        if kind == "rates":
            return integral.truth(x=rng.gamma(sizes + hits) / (sizes + 1))
        return integral.truth(x=rng.beta(sizes + hits, 4 * sizes + trials - hits))

    return Problem(model, find_truth)


def separate_regions(seed: int) -> Problem:
    """Regions that share no parameter, each with a curved posterior of a height and a rate of saturation."""
    regions, rng, dose = design(seed, 14, 20), np.random.default_rng(seed), np.linspace(0.2, 2, 6)
    y = rng.normal(2 * special.expit(dose) - 1, 0.15, (regions, len(dose)))
    with pm.Model() as model:
        height, rate = (pm.LogNormal(name, 0, 0.7, shape=regions)[:, None] for name in ("height", "rate"))
        pm.Normal("y", height * pt.tanh(rate * dose / 2), 0.15, observed=y)

    def find_truth() -> Truth:
        def of_region(own: np.ndarray):
            priors = dict.fromkeys(("height", "rate"), stats.lognorm(0.7))
            return integrate(
                priors, lambda height, rate: stats.norm.logpdf(own, height * np.tanh(rate * dose / 2), 0.15)
            )

        found = list(map(of_region, y))
        draws = {
            name: np.column_stack([rng.choice(x.nodes[name][:, 0], DRAWS) for x in found]) for name in found[0].nodes
        }
        chain, evidence = {name: x[None] for name, x in draws.items()}, sum(x.log_evidence for x in found)
        se = float(np.linalg.norm([x.log_evidence_se for x in found]))
        return Truth.from_draws(chain, min(x.ess for x in found), log_evidence=evidence, log_evidence_se=se)

    return Problem(model, find_truth)


DESIGNS = {
    measured_factor: 2,
    packed_scales: 2,
    wide_design: 2,
    wide_binomial: 2,
    empty_intervals: 2,
    conjugate_groups: 3,
    separate_regions: 2,
}
