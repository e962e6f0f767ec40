"""A model that may be changed without touching the user's."""

import cloudpickle
import pymc as pm


def private_copy(model: pm.Model) -> pm.Model:
    """`Model.copy` refuses a model with initial values."""
    return cloudpickle.loads(cloudpickle.dumps(model))
