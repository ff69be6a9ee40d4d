"""Fit a mixture of normals or t's."""
