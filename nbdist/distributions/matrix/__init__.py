"""Distributions of a matrix, a file each."""
