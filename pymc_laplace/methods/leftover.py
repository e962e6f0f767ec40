"""The size of what the inner step neglects: dependence between the departures of rows in different clusters."""

import numpy as np

from pymc_laplace.arrays import Array, blocks
from pymc_laplace.linalg.design import Design
from pymc_laplace.methods.conditional import Conditional
from pymc_laplace.methods.gaussian import Gaussian
from pymc_laplace.methods.inner import Sweep

_WORK, _FEWEST, _MOST = 1e6, 24, 2_000
_BLOCK_ELEMENTS = 2**20


def leftover(conditional: Conditional, sweep: Sweep, rng: np.random.Generator) -> tuple[float, float]:
    """The second-order term of ln p(y | θ) that is missing, and the noise of that estimate.

    With εₙ each row's ratio less 1, the term is Σ E[εₙ εₘ] over the pairs of rows that share no cluster.
    """
    rows = sum(design.length for design in conditional.designs)
    count = int(np.clip(_WORK // rows, _FEWEST, _MOST))
    gaussian = Gaussian(sweep.mean, sweep.factor)
    batches = (
        gaussian.sample(part.stop - part.start, rng)[0] for part in blocks(count, max(1, _BLOCK_ELEMENTS // rows))
    )
    terms = np.concatenate([_pairs(conditional, sweep, points) for points in batches])
    return float(terms.mean()), float(terms.std() / np.sqrt(count))


def _pairs(conditional: Conditional, sweep: Sweep, points: Array) -> Array:
    total, own = np.zeros(len(points)), np.zeros(len(points))
    by_effect, by_effect_own = np.zeros((len(points), conditional.size)), np.zeros(len(points))
    for site, predictors in enumerate(conditional.state(points)[1]):
        excess = _excess(conditional, sweep, site, predictors)
        squares = (excess**2).sum(axis=1)
        total, own = total + excess.sum(axis=1), own + squares
        for labels in _cluster_labels(conditional.designs[site], conditional.size):
            by_effect += [np.bincount(labels, line, conditional.size) for line in excess]
            by_effect_own += squares
    return (total**2 - own - ((by_effect**2).sum(axis=1) - by_effect_own)) / 2


def _cluster_labels(design: Design, size: int) -> list[Array]:
    columns = (design.block_cols[0][lines[0][0]][lines[0][1]] for lines in design.factors if len(lines) <= 3)
    return [column for column in columns if column.max() < size]


def _excess(conditional: Conditional, sweep: Sweep, site: int, predictors: Array) -> Array:
    stand_in, tilt = sweep.stand_ins[site], sweep.tilts[site]
    offset = predictors - tilt.matched.centre[:, None]
    quadratic = np.einsum("in,isn->sn", stand_in.slope_at(tilt.matched.centre), offset)
    quadratic -= 0.5 * np.einsum("isn,ijn,jsn->sn", offset, stand_in.precision, offset)
    return np.nan_to_num(
        np.expm1(np.minimum(conditional.site_value(site, predictors) - quadratic - tilt.log_mass, 2)), nan=-1
    )
