"""The arrays that a model reads, and whether they have been edited in place."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from scipy import sparse

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import compact, is_generator, variables_of


class ModelData:
    """PyTensor copies no array that it makes a constant of, so editing the user's array edits the model."""

    def __init__(self, model: pm.Model) -> None:
        roots = [*model.named_vars.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
        leaves = [x for x in dict.fromkeys(variables_of(roots)) if x.owner is None and not is_generator(x)]
        self._constants = [leaf.data for leaf in leaves if isinstance(leaf, Constant)]
        self._shared = [leaf for leaf in leaves if isinstance(leaf, SharedVariable)]

    def checksums(self) -> tuple[list[int], list[int]]:
        """Those of the constants, and those of the shared variables."""
        return _checksums(self._constants), _checksums(data.get_value(borrow=True) for data in self._shared)


def _checksums(values: Iterable[Any]) -> list[int]:
    return [zlib.crc32(compact(array).ravel(order="K")) for value in values for array in _arrays(value)]


def _arrays(value: Any) -> Iterator[Array]:
    if sparse.issparse(value):
        yield from (value.data, value.indices, value.indptr)
    elif isinstance(value, np.ndarray):
        yield np.atleast_1d(np.asarray(value))
