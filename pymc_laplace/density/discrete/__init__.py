"""A model's discrete values: which they can take, how they are summed out, and how they are drawn again."""
