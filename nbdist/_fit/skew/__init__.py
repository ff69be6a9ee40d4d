"""Fit the skew normals and skew-t's."""
