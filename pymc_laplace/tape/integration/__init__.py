"""A Gaussian block of parameters integrated out in closed form, as more nodes.

If the log density is c - ½ zᵀ M z in z = (x, 1), where c and M read only the other parameters, then eliminating x from
M gives the integral over x. All of that is arithmetic on the tape. So the marginal density takes whole batches, and has
an exact gradient for any number of hyperparameters at a few times its own cost.
"""
