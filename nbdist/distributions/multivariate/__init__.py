"""Distributions of a vector, a file each."""
