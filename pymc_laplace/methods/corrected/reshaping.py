"""An approximation given the target's own shape along the marginals where it differs.

Along a unit direction a of the noise u, the target has a density with distribution function F. The map
u ↦ u + a (F⁻¹(Φ(aᵀu)) - aᵀu) gives the approximation that density there, and leaves the other directions alone.
Maps along orthogonal directions combine. So a few skewed or heavy-tailed marginals among thousands cost one line
of evaluations each, and nothing for each draw.
"""

from functools import partial

import numpy as np
from scipy import special

from pymc_laplace.checks import stein
from pymc_laplace.checks.lines import Line, Surveyor
from pymc_laplace.checks.quantities import scale_of
from pymc_laplace.contracts.approximation import Composed, Image, Refusal, Transport, log_normal
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.target import Target
from pymc_laplace.methods.corrected.splines import Splines
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import TINY, Array, blocks

_SCORES = np.linspace(-4.25, 4.25, 69)
"""They reach the quantile 1e-5, and are dense enough for the step from a peak to a plateau."""
_SUBSTEPS = 200
"""The spline's second derivative magnifies an error in its knots 400 times."""
_WORTH_MENDING = 0.3
"""As a share of the limits. Mending these too leaves room for the errors that lines do not see."""
_MOST_LINES, _LINE_WORK, _POINTS_PER_LINE = 300, 3e9, 50
"""More lines than this would take as long as the Markov chains that come next."""
_LEAST_NEW = 0.5
"""The share of a direction's variance that earlier ones must leave for it to count as another."""
_CENTRING_PAIRS, _CENTRING_STEPS, _CENTRED = 128, 3, 0.05
"""So many pairs resolve a shift of `_CENTRED` sds, which is within the limit on a mean."""
_LONGEST_SHIFT = 1.0
"""A longer step shows a target so far from the approximation that Newton's method would diverge."""
NOTHING_TO_RESHAPE = Refusal("")
_FEWEST_BATCHES = 4
"""A budget of lines that even a dear target gets."""


class Reshaped(Composed):
    """`directions` are orthonormal rows, and `splines` maps the noise's component along each."""

    def __init__(self, base: Transport, directions: Array, splines: Splines, shift: Array) -> None:
        super().__init__(base)
        self.directions, self.splines, self.shift = directions, splines, shift

    def move(self, noise: Array) -> Image:
        scores = noise @ self.directions.T
        values, slopes, bends = self.splines(scores)

        def pull(gradients: Array, offsets: Array | float = 0.0) -> Array:
            return gradients + (gradients @ self.directions.T * (slopes - 1) + offsets) @ self.directions

        moved = noise + (values - scores) @ self.directions + self.shift
        return Image(moved, np.log(slopes).sum(axis=1), pull, partial(pull, offsets=bends))

    def unmove(self, moved: Array) -> Array:
        values = (moved - self.shift) @ self.directions.T
        return moved - self.shift + (self.splines.invert(values) - values) @ self.directions


def reshaped(candidate: Candidate[Transport], rng: np.random.Generator) -> Transport | Refusal:
    progress.stage("Following the marginals")
    target, base = candidate.target, candidate.approximation
    surveyor = Surveyor(target, base, candidate.quantities, scale_of(candidate.quantities, base, rng), rng)
    most = int(np.clip(_LINE_WORK / (_POINTS_PER_LINE * target.cost), _FEWEST_BATCHES * surveyor.batch, _MOST_LINES))
    lines = _misshapen_lines(surveyor, base.width, most)
    if lines is None:
        return Refusal(f"more than {most} marginals have another shape")
    if not lines:
        return NOTHING_TO_RESHAPE
    values, slopes = np.array([_quantiles(line) for line in lines]).swapaxes(0, 1)
    directions = np.array([line.direction for line in lines])
    return _centred(target, Reshaped(base, directions, Splines(_SCORES, values, slopes), np.zeros(base.width)), rng)


def _misshapen_lines(surveyor: Surveyor, width: int, most: int) -> list[Line] | None:
    """Batches of suspects are followed until one has no fault. None if those after the first `most` still have."""

    def misshapen(suspects: Array, earlier: list[Line]) -> list[Line] | None:
        taken = np.array([line.direction for line in earlier]).reshape(-1, width)
        coordinates, directions = _orthogonal(*surveyor.directions(suspects), taken)
        if not len(coordinates):
            return None
        pairs = zip(coordinates, surveyor.follow(coordinates, directions), strict=True)
        return [line for coordinate, line in pairs if surveyor.errors(coordinate, line).share() > _WORTH_MENDING]

    lines: list[Line] = []
    for batch in blocks(min(len(surveyor.order), most), surveyor.batch):
        if (found := misshapen(surveyor.order[batch], lines)) == []:
            break
        lines += found or []
        if not batch.start and len(surveyor.order) > most and misshapen(surveyor.order[most : most + 2], lines):
            return None
    return lines


def _orthogonal(coordinates: Array, directions: Array, taken: Array) -> tuple[Array, Array]:
    """By Gram and Schmidt. Coordinates that move together, as beside a rare reference level, share one direction."""
    kept, basis = [], taken
    for coordinate, direction in zip(coordinates, directions, strict=True):
        rest = direction - basis @ direction @ basis
        if rest @ rest > _LEAST_NEW:
            kept.append(coordinate)
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
    return np.array(kept, int), basis[len(taken) :]


def _quantiles(line: Line) -> tuple[Array, Array]:
    """F⁻¹(Φ(z)) at `_SCORES`, and its slope."""
    edges, masses = line.cells(_SUBSTEPS)
    values = np.interp(special.ndtr(_SCORES), np.append(0, np.cumsum(masses)), edges)
    log_density = np.interp(values, (edges[1:] + edges[:-1]) / 2, np.log(masses / np.diff(edges) + TINY))
    return values, np.exp(log_normal(_SCORES[:, None]) - log_density)


def _centred(target: Target, transport: Reshaped, rng: np.random.Generator) -> Reshaped:
    """A line holds the other coordinates at their centre. Averaging over them shifts every mean a little."""
    for _ in range(_CENTRING_STEPS):
        probe = stein.fresh_probe(target, transport, rng, min(_CENTRING_PAIRS, stein.affordable_pairs(target)))
        if not probe.is_valid:
            break
        image = transport.base.given(probe.conditions)(transport.move(probe.noise).points)
        step = _shift_towards(transport, probe, image.score(probe.slopes))
        if not np.abs(step).max() < _LONGEST_SHIFT:
            break
        transport = Reshaped(transport.base, transport.directions, transport.splines, transport.shift + step)
        if np.abs(step).max() < _CENTRED:
            break
    return transport


def _shift_towards(transport: Reshaped, probe: stein.Probe, slopes: Array) -> Array:
    """A Newton step on the shift, from the target's `slopes` in the base's noise, with the approximation's own
    slopes as a control variate and their variance as the curvature."""
    scores = probe.noise @ transport.directions.T
    _, stretch, bends = transport.splines(scores)
    own = -(scores + bends) / stretch
    along = (slopes @ transport.directions.T - own).mean(axis=0) / (own**2).mean(axis=0)
    mean = slopes.mean(axis=0)
    return mean + (along - transport.directions @ mean) @ transport.directions
