"""Models of the kinds that PyMC users fit, timed beside the peers and checked against NUTS."""
