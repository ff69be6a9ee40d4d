"""Parameters, covariances and the base classes, in Python and in compiled code."""
