"""How much of a matrix may be rounding. `coarse` is 1 if it came in float32, and otherwise 0."""

from nbdist._jit import Real, fma, kernel, like, select, sqrt
from nbdist.kernels.special.elementary import EPSILON

ASYMMETRY = (1e-4, 1e-8)
"""How far correlations may differ from their mirror images. It passes a computed inverse."""
_SINGLE, _DOUBLE = EPSILON


@kernel(simd=True)
def asymmetry(coarse: Real) -> Real:
    """Return `ASYMMETRY` for a matrix's precision."""
    return select(coarse > 0.0, like(coarse, ASYMMETRY[0]), ASYMMETRY[1])


@kernel(simd=True)
def epsilon(coarse: Real) -> Real:
    """Return the spacing of a precision's numbers above 1."""
    return select(coarse > 0.0, like(coarse, _SINGLE), _DOUBLE)


@kernel(simd=True)
def cutoff(d: int, coarse: Real, largest: Real) -> Real:
    """Return the size up to which an eigenvalue of the correlations is rounding.

    Rounding the entries moves one by about ``epsilon sqrt(d)``, and computing it by a float64's
    epsilon times the `largest`. Singular sample covariances stay within twice their sum.
    """
    return 4.0 * fma(epsilon(coarse), sqrt(like(coarse, d)), _DOUBLE * largest)


@kernel(simd=True)
def wider_cutoff(d: int, coarse: Real, largest: Real) -> Real:
    """Return the `cutoff` for eigenvalues that lie very far below all the others.

    Sums of repeated values round worse: those of one-hot columns reach 1.7 cutoffs.
    """
    return cutoff(d, coarse, largest) * fma(-1.5, coarse, 2.5)


@kernel
def arithmetic(d: int, coarse: Real) -> Real:
    """Return the share of a row's length that work on a factor, held that way, may move it by."""
    return fma(2.0 * _SINGLE * sqrt(like(coarse, d)), coarse, 16.0 * _DOUBLE * d)
