"""Fit one normal or t."""
