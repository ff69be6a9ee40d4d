"""Distributions of a number, a file each."""
