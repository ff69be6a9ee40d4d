"""Fit any family that has a `score` kernel."""
