"""The public classes, a file each. A module whose name starts with _ holds what several share.

Start with ``univariate/gamma.py``. A class only declares its parameters and its support. Its
`kernels` attribute names the module of `nbdist.kernels` that has the formulas. To find its fit,
search `nbdist._fit` for the class's name in a ``fits(...)`` registration.
"""
