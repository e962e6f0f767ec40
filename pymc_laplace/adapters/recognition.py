"""The host for a `model` argument."""

from typing import Any

import pymc as pm

from pymc_laplace.adapters.bambi import BambiHost, refuse_bare_centred_model
from pymc_laplace.adapters.host import Host
from pymc_laplace.adapters.marketing import MarketingHost

_HOSTS = {("bambi", "Model"): BambiHost, ("pymc_marketing", "ModelBuilder"): MarketingHost}
"""By the package and the name of a base class, so that neither library is imported."""


def host_of(model: Any) -> Host:
    if isinstance(model, Host):
        return model
    for base in type(model).__mro__:
        if host := _HOSTS.get((base.__module__.partition(".")[0], base.__name__)):
            return host(model)
    if model is not None and not hasattr(model, "free_RVs"):
        hint = " The number of draws goes by name: `draws=`." * isinstance(model, int)
        raise TypeError(
            f"`model` must be a `pm.Model`, or a model of Bambi or pymc-marketing, not {type(model).__name__}.{hint}"
        )
    model = pm.modelcontext(model)
    refuse_bare_centred_model(model)
    return Host(model)
