"""How much of a matrix may be rounding. `is_float32` is 1 if it came in float32, and else 0."""

from nbdist._jit import Real, by_precision, fma, kernel, like, select, sqrt
from nbdist.kernels.linalg.cholesky import ASYMMETRY
from nbdist.kernels.special.elementary import EPSILON, maximum

TOLERATED = 1e-4
"""The fraction of its correlations' norm by which a matrix may be indefinite or asymmetric."""
SLIGHT = 1e-8
"""Failing that, the fraction of its largest variance."""
WILD = 4.0
"""No correlation is this large in a matrix that is within `TOLERATED`."""
_SINGLE, _DOUBLE = EPSILON


@kernel(simd=True)
def asymmetry(is_float32: Real) -> Real:
    """Return `ASYMMETRY` for a matrix's precision."""
    return select(is_float32 > 0.0, like(is_float32, ASYMMETRY[0]), ASYMMETRY[1])


@kernel(simd=True)
def epsilon(is_float32: Real) -> Real:
    """Return the spacing of a precision's numbers above 1."""
    return select(is_float32 > 0.0, like(is_float32, _SINGLE), _DOUBLE)


@kernel(simd=True)
def cutoff(d: int, is_float32: Real, largest: Real) -> Real:
    """Return the size up to which an eigenvalue of the correlations is rounding.

    Rounding the entries moves one by about ``epsilon sqrt(d)``, and computing it by a float64's
    epsilon times the `largest`. Singular sample covariances stay within twice their sum.
    """
    return 4.0 * fma(epsilon(is_float32), sqrt(like(is_float32, d)), _DOUBLE * largest)


@kernel(simd=True)
def wider_cutoff(d: int, is_float32: Real, largest: Real) -> Real:
    """Return the `cutoff` for eigenvalues that lie very far below all the others.

    Sums of repeated values round worse: those of one-hot columns reach 1.7 cutoffs.
    """
    return cutoff(d, is_float32, largest) * fma(-1.5, is_float32, 2.5)


@kernel
def arithmetic(d: int, is_float32: Real) -> Real:
    """Return the fraction of its length by which storing and transforming a root moves a row."""
    return fma(2.0 * _SINGLE * sqrt(like(is_float32, d)), is_float32, 16.0 * _DOUBLE * d)


@kernel(simd=True)
def allowance(model: Real, rounding: Real) -> Real:
    """Return the fraction of its size by which rounding may have moved a number off a support."""
    return 4.0 * maximum(like(model, rounding), by_precision(model, EPSILON))
