"""PyTensor's graph in: the rules, what is left to PyTensor, and the audit of one against the other."""
