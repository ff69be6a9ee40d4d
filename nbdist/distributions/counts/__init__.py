"""Families on the counts."""
