"""Regions that were thought to have mass, but that chains leave at once.

A region's mass is only a Laplace estimate, which a funnel or a step can inflate many times over. Chains enter a region
as often as they leave it. So if those started there are back within T transitions, and it had the mass m, then N
transitions would have visited it about m N / T times. Where they have not, it lacks that mass.
"""

from collections.abc import Sequence

import numpy as np

from pymc_laplace.checks.monte_carlo import missed
from pymc_laplace.contracts.candidate import Regions
from pymc_laplace.methods.refined.warmup import Warm
from pymc_laplace.support.arrays import Array

_EXPECTED_VISITS = 8
"""Chance would leave under a third of so many one time in seventy."""
_CHAINS_EACH, _MOST_CHAINS, _MOST_TRANSITIONS = 4, 128, 20
"""Every one of a region's chains must come back. The others are budgets."""


def unrefuted(known: Sequence[Regions], warm: Warm, draws: Array, transitions: int) -> list[Regions]:
    """With no mass for those that are shown to lack it. `draws` come from so many `transitions` of all chains."""
    return [_unrefuted(regions, warm, draws, transitions) for regions in known]


def _unrefuted(regions: Regions, warm: Warm, draws: Array, transitions: int) -> Regions:
    allowed = np.minimum(regions.masses * transitions / _EXPECTED_VISITS, _MOST_TRANSITIONS)
    doubted = np.flatnonzero(missed(regions, draws) & (allowed >= 1))[: _MOST_CHAINS // _CHAINS_EACH]
    if regions.examples is None or not len(doubted):
        return regions
    owners, low, high = doubted.repeat(_CHAINS_EACH), draws.min(axis=0), draws.max(axis=0)
    state, is_back = warm.kernel.at_points(regions.examples[owners]), np.zeros(len(owners), bool)
    for elapsed in range(1, int(allowed[doubted].max()) + 1):
        state = warm.kernel.transition(state, warm.tuning).state
        has_left = ~regions.contain(state.points)[np.arange(len(owners)), owners]
        is_back |= (
            has_left & ((state.points >= low) & (state.points <= high)).all(axis=1) & (elapsed <= allowed[owners])
        )
        if is_back.all():
            break
    masses = regions.masses.copy()
    masses[doubted[is_back.reshape(-1, _CHAINS_EACH).all(axis=1)]] = 0
    return regions._replace(masses=masses)
