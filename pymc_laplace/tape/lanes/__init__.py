"""A tape run for 32 points side by side, for Markov chains that take thousands of gradients.

Each element is one row of a table, with a lane for each point. Moves then only renumber rows, and whatever is a sum of
products runs through a single loop, with no call for each node and no broadcasting. Other nodes keep their kernels.
"""
