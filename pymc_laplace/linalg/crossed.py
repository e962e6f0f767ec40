"""Thousands of crossed effects, whose Schur complement S = C - BᵀB would fill in.

Where the levels meet at random, S is close to its own diagonal, so its root is a short polynomial (`polynomial`). The
few coordinates that are coupled to all others, such as an intercept, are taken last and exactly.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_laplace.linalg.base import Factor
from pymc_laplace.linalg.dense import DenseFactor, cholesky
from pymc_laplace.linalg.polynomial import TOLERANCE, Spectrum, signs
from pymc_laplace.linalg.schur import SchurAnalysis, SchurFactor
from pymc_laplace.support.arrays import Array, blocks

_PROBES, _ENTRIES = 64, 2_048
"""So many signs give each variance to about 2%. Entries are estimated in blocks that stay in cache."""
_TRACE_PROBES = (16, 96)
"""For two factors, and for more, whose spectrum is wider."""
_PRODUCTS, _WORK_COST, _SIZE_COST = 250, 10, 2_000
"""The products with B that a typical factor takes, and rough allowances for forming BᵀB and for each coordinate."""
_NOISIEST = 0.5
"""The standard error of ln det, half of which an evidence inherits. It is promised to within 0.3."""


class CrossedAnalysis:
    """`is_hub` marks the coordinates that are coupled to most others. Dense algebra steps in where a series fails."""

    def __init__(self, schur: SchurAnalysis, is_hub: Array) -> None:
        self._schur = schur
        self._inner, self._hubs = np.flatnonzero(~is_hub[schur.rest]), np.flatnonzero(is_hub[schur.rest])
        self.cost = 2 * _PRODUCTS * schur.couplings + _WORK_COST * schur.work + _SIZE_COST * len(schur.rest)

    def factor(self, data: Array) -> Factor | None:
        if (parts := self._schur.eliminated(data)) is None:
            return None
        scale, coupling = parts
        corner = _corner(self._schur.corner(data), coupling, self._inner, self._hubs)
        return CrossedFactor(self._schur, scale, coupling, corner) if corner else self._schur.factor(data)


def _corner(corner: sparse.csr_array, coupling: sparse.csr_array, inner: Array, hubs: Array) -> Corner | None:
    own, to_hubs = coupling[:, inner], coupling[:, hubs].toarray()
    diagonal = corner.diagonal()[inner] - np.bincount(own.indices, own.data**2, len(inner))
    if not (diagonal > 0).all():
        return None
    scale, beside_hubs = np.sqrt(diagonal), corner[:, hubs].toarray() - coupling.T @ to_hubs
    unit = sparse.diags_array(1 / scale)
    direct, across = (unit @ corner[inner][:, inner] @ unit).tocsr(), (own @ unit).tocsr()
    back = across.T.tocsr()

    def product(columns: Array) -> Array:
        result = direct @ columns
        result -= back @ (across @ columns)
        return result

    if (spectrum := Spectrum.of(product, len(inner))) is None:
        return None
    is_direct, products = direct.nnz > len(inner), back @ across
    shared = (products * direct).sum() if is_direct else products.diagonal() @ direct.data
    square = products.data @ products.data - 2 * shared + direct.data @ direct.data
    log_det, se = spectrum.log_det(square, _TRACE_PROBES[is_direct])
    white = spectrum.power(beside_hubs[inner].T / scale, -0.5, TOLERANCE**2)  # the hubs' complement cancels
    last = cholesky(beside_hubs[hubs] - white @ white.T)
    return Corner(spectrum, scale, white, last, (inner, hubs), (log_det, se)) if last and se < _NOISIEST else None


class Corner:
    """A root of S⁻¹. Its noise is that of the inner coordinates, and then that of the hubs."""

    def __init__(
        self,
        spectrum: Spectrum,
        scale: Array,
        white: Array,
        last: DenseFactor,
        places: tuple[Array, Array],
        log_det: tuple[float, float],
    ) -> None:
        self.spectrum, self.scale, self._white, self._last = spectrum, scale, white, last
        self.inner, self.hubs = places
        self.log_det, self.log_det_se = log_det[0] + 2 * float(np.log(scale).sum()) + last.log_det, log_det[1]

    def root(self, noise: Array) -> Array:
        result, count = np.empty_like(noise), len(self.inner)
        result[:, self.hubs] = hubs = self._last.root(noise[:, count:])
        result[:, self.inner] = self.spectrum.power(noise[:, :count] - hubs @ self._white, -0.5) / self.scale
        return result

    def unroot(self, deviations: Array) -> Array:
        hubs = deviations[:, self.hubs]
        inner = self.spectrum.power(deviations[:, self.inner] * self.scale, 0.5) + hubs @ self._white
        return np.hstack([inner, self._last.unroot(hubs)])

    def whiten(self, gradients: Array) -> Array:
        inner = self.spectrum.power(gradients[:, self.inner] / self.scale, -0.5)
        return np.hstack([inner, self._last.whiten(gradients[:, self.hubs] - inner @ self._white.T)])


class CrossedFactor(SchurFactor[Corner]):
    """Covariances are estimated, with those that a diagonal S would give as a control variate."""

    @cached_property
    def _plain_root(self) -> sparse.csr_array:
        """From the noise to the coordinates, if S were its own diagonal and the hubs were fixed."""
        first, rest, corner = self._analysis.first, self._analysis.rest, self._corner
        places = corner.inner, np.arange(len(corner.inner))
        of_rest = sparse.csr_array((1 / corner.scale, places), (len(rest), len(rest)))
        unit = sparse.diags_array(1 / self._scale)
        root = sparse.block_array([[unit, -unit @ self._coupling @ of_rest], [None, of_rest]], format="csr")
        return root[np.argsort(np.append(first, rest))]

    @cached_property
    def _departures(self) -> tuple[Array, Array]:
        """Columns whose products, with these weights, add up to what the plain root's covariances lack."""
        corner, start = self._corner, len(self._scale)
        spectrum, stop = corner.spectrum, start + len(corner.inner)
        probes = spectrum.bulk(signs(_PROBES, stop - start))
        plain = np.pad(np.vstack([probes, spectrum.vectors]), ((0, 0), (start, self.size - stop)))
        noise = np.vstack([plain, np.eye(self.size - stop, self.size, stop)])
        weights = np.where(np.arange(len(noise)) < _PROBES, 1 / _PROBES, 1.0)
        columns = np.hstack([self.root(noise).T, self._plain_root @ plain.T])
        return np.ascontiguousarray(columns), np.append(weights, -weights[: len(plain)])

    def entries(self, rows: Array, cols: Array) -> Array:
        columns, weights = self._departures
        result, weighted = (self._plain_root[rows] * self._plain_root[cols]).sum(axis=1), columns * weights
        for block in blocks(len(rows), _ENTRIES):
            result[block] += np.einsum("ik,ik->i", weighted[rows[block]], columns[cols[block]])
        return result
