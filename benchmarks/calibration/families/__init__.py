"""Generated models, by what makes them hard or how their truth is found. A family is a function of a seed."""
