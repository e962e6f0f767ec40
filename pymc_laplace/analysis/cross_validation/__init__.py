"""`cross_validate`: each fold's predictive density, given all the other data.

A fold's score is -ln E[1 / p(fold | parameters)] under the full posterior. Three ways to it are tried in turn, and
each fold keeps the first whose Monte Carlo error is small enough:

1. `weighing` takes that mean over the fit's draws.
2. `integration` first integrates out, at each draw, the few parameters that the fold says most about (`locality`).
3. `refits` fits the model without the fold.
"""
