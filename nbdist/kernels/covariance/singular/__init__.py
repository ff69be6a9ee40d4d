"""Matrices that are singular, or nearly so."""
