"""A model that may be changed without touching the user's."""

import cloudpickle


def private_copy[T](model: T) -> T:
    """Of a model, or of one with graphs of its variables. `Model.copy` refuses a model with initial values."""
    return cloudpickle.loads(cloudpickle.dumps(model))
