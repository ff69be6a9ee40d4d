"""Families on the positive numbers, on shares and on correlations, as priors need."""
