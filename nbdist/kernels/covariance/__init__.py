"""Factored covariances."""
