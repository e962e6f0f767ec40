"""Generated models, grouped by how their truth is found. Each family is a function of a seed."""
