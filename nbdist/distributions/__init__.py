"""A short class a family: its parameters, docstring and moments."""
