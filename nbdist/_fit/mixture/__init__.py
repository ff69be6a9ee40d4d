"""Mixtures of normals or t's, by EM from several starts."""
