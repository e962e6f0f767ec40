"""Nested Laplace: p(θ, x | y) as the hyperparameters' marginal p(θ | y), times the latent block's p(x | θ, y).

At each θ the latent block is integrated out (`marginal`), which gives ln p(θ, y) and the moments of x. That is done
at a few dozen nodes around each mode of θ (`peak`, `exploration`), and interpolated between them (`surrogate`,
`latent`). The scheme is that of INLA (Rue, Martino and Chopin 2009, JRSS B 71), with expectation propagation for
the inner step. The joint mode, which a multilevel model lacks, plays no part.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_laplace.contracts.approximation import Refusal, Transport
from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.methods.modes.search import describe
from pymc_laplace.methods.nested.errors import marginal_check
from pymc_laplace.methods.nested.exploration import explore
from pymc_laplace.methods.nested.joint import Hyperparameters, Joint, Separated
from pymc_laplace.methods.nested.latent import Interpolated, Listed, is_skewed
from pymc_laplace.methods.nested.peak import Peak
from pymc_laplace.support import progress

_SHARE_LIMIT = 0.05
"""An error in the modes' shares moves a mean by at most as many sds."""


class Nested(NamedTuple):
    """`check` covers the hyperparameters' marginal, which the checks of the draws' noise cannot see."""

    transport: Transport
    log_normalizer: Estimate
    check: Check
    note: str = ""


def nested_approximation(peaks: Sequence[Peak], rng: np.random.Generator) -> Nested | Refusal:
    progress.stage("Integrating over the hyperparameters")
    parts = []
    for peak in peaks:
        if isinstance(part := _around(peak, rng), Refusal):
            return part
        parts.append(part)
    return parts[0] if len(parts) == 1 else _mixed(parts)


def _around(peak: Peak, rng: np.random.Generator) -> Nested | Refusal:
    model = peak.marginal.model
    if not len(peak.centre):
        joint = Joint(model, None, Listed(peak.nodes, is_skewed(peak.nodes)))
        interpolation = 0.0
    elif isinstance(explored := explore(peak, rng), Refusal):
        return explored
    else:
        joint = Joint(
            model, Hyperparameters(explored, peak.marginal, rng), Interpolated(explored.nodes, explored.surrogate)
        )
        interpolation = explored.error
    check, correction = marginal_check(peak, joint.latent, interpolation, rng)
    own = joint.log_normalizer
    estimate = Estimate(own.value + correction.value, float(np.hypot(own.se, correction.se)))
    return Nested(joint, estimate, check.beside(joint.check))


def _mixed(parts: list[Nested]) -> Nested:
    values, errors = np.array([part.log_normalizer for part in parts]).T
    shares, check = special.softmax(values), reduce(Check.beside, (part.check for part in parts))
    if shares @ (errors * (1 - shares)) > _SHARE_LIMIT:
        check = check.failing("the shares of the hyperparameters' modes are uncertain")
    joints = [part.transport for part in parts if isinstance(part.transport, Joint)]
    estimate = Estimate(float(special.logsumexp(values)), float(shares @ errors))
    return Nested(Separated(joints), estimate, check, f"Found {describe(shares)}.")
