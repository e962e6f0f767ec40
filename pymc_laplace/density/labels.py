"""Names for single elements of the model's variables."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pymc_laplace.density.space import Space
from pymc_laplace.support.arrays import Shape


def _axes(model: Any, name: str, shape: Shape) -> list[Sequence[Any]]:
    """The coords of each axis, or positions where there are none of the right length."""
    dims = model.named_vars_to_dims.get(name) or ()
    coords = [model.coords.get(dim) for dim in dims] if len(dims) == len(shape) else [None] * len(shape)
    return [c if c is not None and len(c) == n else range(n) for c, n in zip(coords, shape, strict=True)]


def _label(name: str, position: Sequence[Any]) -> str:
    return f"{name}[{', '.join(map(str, position))}]" if position else name


def element_label(model: Any, name: str, shape: Shape, element: int) -> str:
    position = np.unravel_index(element, shape)
    return _label(name, [axis[int(index)] for axis, index in zip(_axes(model, name, shape), position, strict=True)])


def parameter_labels(model: Any, space: Space) -> list[str]:
    """One label for each unconstrained parameter, under its value variable's name."""
    return [
        _label(variable.value.name, position)
        for variable in space.variables
        for position in itertools.product(*_axes(model, variable.name, variable.shape))
    ]


def user_labels(model: Any, space: Space, coordinates: Iterable[int]) -> list[str]:
    """Labels under the user's names. A transform that mixes elements leaves only the variable's name."""
    labels: dict[str, list[str]] = {}
    for variable, element in space.owners(coordinates):
        is_elementwise = not getattr(
            variable.transform, "ndim_supp", 0
        ) and "sum" not in variable.value.name.removeprefix(variable.name)
        label = element_label(model, variable.name, variable.shape, element) if is_elementwise else variable.name
        labels.setdefault(variable.name, []).append(label)
    # Take turns, so that a shortened list still names every variable.
    return list(dict.fromkeys(label for turn in itertools.zip_longest(*labels.values()) for label in turn if label))
