"""A PyMC model as a flat log density with its gradient and Hessian, and the way back to named draws."""
