"""Multilevel models and latent fields with Gaussian outcomes. Truth from the exact marginal of the scales."""

from functools import partial

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable
from scipy import interpolate, linalg, stats

from benchmarks.calibration.case import Problem, design
from benchmarks.calibration.families.simulate import grouping, lattice, regression
from benchmarks.calibration.references.linear_mixed import Effect, linear_mixed_truth, precision_basis

FIXED_SD = 3.0


def crossed_gaussian(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, people, items, item_scale, centred = design(seed, (60, 12, 5, 0.1, False), (1000, 70, 20, 0.5, True))
    person, ability = grouping(rng, rows, people, 0.8)
    item, ease = grouping(rng, rows, items, item_scale)
    x, eta = regression(rng, rows, 3)
    with pm.Model():
        mean = _varying("person", people, centred)[person] + _varying("item", items, centred)[item]
        effects = [_indexed("person", person, np.eye(people), centred), _indexed("item", item, np.eye(items), centred)]
        return _observe(rng.normal(eta + ability + ease), x, mean, effects)


def nested_gaussian(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, schools, centred = design(seed, (70, 5, True), (400, 18, False))
    classes = 4 * schools
    room, room_effect = grouping(rng, rows, classes, 0.4)
    school = room // 4
    x, eta = regression(rng, rows, 2)
    y = rng.normal(eta + room_effect + rng.normal(0, 0.6, schools)[school])
    with pm.Model():
        mean = _varying("school", schools, centred)[school] + _varying("room", classes, centred)[room]
        outer = _indexed("school", school, np.eye(schools), centred)
        return _observe(y, x, mean, [outer, _indexed("room", room, np.eye(classes), centred)])


def random_walk(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    steps, scale = design(seed, (30, 0.15), (100, 0.3))
    y = rng.normal(rng.normal(0, scale, steps).cumsum(), 0.6)
    with pm.Model():
        step_sd = pm.HalfNormal("walk_scale", 1)
        walk = pm.GaussianRandomWalk("walk", sigma=step_sd, init_dist=pm.Normal.dist(0, step_sd), shape=steps)
        return _observe(y, np.ones((steps, 1)), walk, [_indexed("walk", np.arange(steps), np.tri(steps))])


def zero_sum_gaussian(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    rows, groups = 90, 15
    group, effect = grouping(rng, rows, groups, 0.5)
    x, eta = regression(rng, rows, 2)
    with pm.Model():
        offset = pm.ZeroSumNormal("offset", sigma=pm.HalfNormal("offset_scale", 1), shape=groups)
        effects = [_indexed("offset", group, linalg.helmert(groups).T)]
        return _observe(rng.normal(eta + effect), x, offset[group], effects)


def car_gaussian(seed: int) -> Problem:
    adjacency, area, y = _map_data(seed, side=7)
    basis = precision_basis(np.diag(adjacency.sum(axis=1)) - 0.9 * adjacency)
    with pm.Model():
        precision = pm.HalfNormal("field_scale", 1) ** -2
        field = pm.CAR("field", mu=np.zeros(len(adjacency)), W=adjacency, alpha=0.9, tau=precision)
        return _observe(y, np.ones((len(y), 1)), field[area], [_indexed("field", area, basis)])


def icar_gaussian(seed: int) -> Problem:
    adjacency, area, y = _map_data(seed, side=9)
    sum_sd = 0.001 * len(adjacency)  # the soft constraint of pm.ICAR
    basis = precision_basis(np.diag(adjacency.sum(axis=1)) - adjacency + sum_sd**-2)
    with pm.Model():
        field = pm.HalfNormal("field_scale", 1) * pm.ICAR("field", W=adjacency)
        effects = [_indexed("field", area, basis, centred=False)]
        return _observe(y, np.ones((len(y), 1)), field[area], effects, proper=False)


def penalised_spline(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 1, 80)
    splines = interpolate.BSpline.design_matrix(t, np.arange(-3, 18) / 14, 3).toarray()
    size = splines.shape[1]
    with pm.Model():
        curve = splines @ _varying("step", size, centred=False).cumsum()
        effects = [Effect("step", splines @ np.tri(size), np.eye(size), "step_scale", centred=False)]
        return _observe(rng.normal(np.sin(7 * t), 0.5), np.ones((len(t), 1)), curve, effects)


def _map_data(seed: int, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Adjacency, each row's area and the outcomes, with two rows an area."""
    adjacency, field = lattice(side)
    area = np.repeat(np.arange(len(field)), 2)
    return adjacency, area, np.random.default_rng(seed).normal(1 + field[area], 0.6)


def _varying(name: str, size: int, centred: bool) -> TensorVariable:
    scale = pm.HalfNormal(f"{name}_scale", 1)
    return pm.Normal(name, 0, scale, shape=size) if centred else scale * pm.Normal(name, shape=size)


def _indexed(name: str, index: np.ndarray, basis: np.ndarray, centred: bool = True) -> Effect:
    return Effect(name, np.eye(len(basis))[index], basis, f"{name}_scale", centred)


def _observe(y: np.ndarray, x: np.ndarray, mean: TensorVariable, effects: list[Effect], proper: bool = True) -> Problem:
    """Complete the enclosing model with fixed effects and noise."""
    beta = pm.Normal("beta", 0, FIXED_SD, shape=x.shape[1])
    pm.Normal("y", x @ beta + mean, pm.HalfNormal("sigma", 1), observed=y)
    priors = dict.fromkeys(["sigma", *(effect.scale for effect in effects)], stats.halfnorm(0, 1))
    fixed = Effect("beta", x, FIXED_SD * np.eye(x.shape[1]))
    return Problem(pm.modelcontext(None), partial(linear_mixed_truth, y, [fixed, *effects], priors, proper))


DESIGNS = {
    crossed_gaussian: 2,
    nested_gaussian: 2,
    random_walk: 2,
    zero_sum_gaussian: 1,
    car_gaussian: 1,
    icar_gaussian: 1,
    penalised_spline: 1,
}
