"""Cholesky factors and triangular systems. Factors are lower triangular.

A function that writes `out` allows it to be the input of the same shape.
"""

import numpy as np

from nbdist._jit import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    fma,
    isfinite,
    kernel,
    select,
    split_exponent,
    sqrt,
    zero,
)
from nbdist.kernels.special.elementary import INF, NAN, hypot, log, log_parts

ASYMMETRY = (1e-4, 1e-8)
"""How far correlations may differ from their mirror images. It passes a computed inverse."""


@kernel(simd=True)
def is_finite(A: Array) -> Mask:
    """Tell whether every entry of a matrix is finite."""
    finite = zero(A) == 0.0
    for i in range(np.uint64(A.shape[0])):
        for j in range(np.uint64(A.shape[1])):
            finite &= isfinite(A[i, j] + zero(A))
    return finite


@kernel(simd=True)
def between(a: Real, b: Real) -> Real:
    """Return the mean of two numbers, exactly if they are equal."""
    return fma(0.5, b - a, a)


@kernel(simd=True)
def is_symmetric(A: Array, slack: Real) -> Mask:
    """Tell whether a matrix is symmetric, to `slack` in its correlations."""
    symmetric = zero(A) == 0.0
    for i in range(len(A)):
        allowed = slack * sqrt(abs(A[i, i]))
        for j in range(i):
            symmetric &= abs(A[i, j] - A[j, i]) <= allowed * sqrt(abs(A[j, j]))
    return symmetric


@kernel(simd=True)
def is_triangular(L: Array) -> Mask:
    """Tell whether a matrix is finite and lower triangular, with a nonzero diagonal."""
    proper = is_finite(L)
    for i in range(np.uint64(len(L))):
        proper &= L[i, i] != 0
        for j in range(np.uint64(i + 1), np.uint64(len(L))):
            proper &= L[i, j] == 0
    return proper


@kernel(simd=True)
def is_factor(L: Array) -> Mask:
    """Tell whether a matrix `is_triangular`, with a positive diagonal."""
    proper = is_triangular(L)
    for i in range(len(L)):
        proper &= L[i, i] > 0
    return proper


@kernel(simd=True, short=True)
def eliminate(A: Array, out: Array) -> None:
    """Factor the lower triangle of `A`. If it is not positive definite, ``out[-1, -1]`` is NaN."""
    for i in range(np.uint64(len(A))):  # unsigned indices need no test for a sign
        pivot = A[i, i] + zero(out)
        for j in range(i):
            entry = A[i, j] + zero(out)
            for k in range(j):
                entry = fma(-out[i, k], out[j, k], entry)
            entry /= out[j, j]
            pivot = fma(-entry, entry, pivot)
            out[i, j], out[j, i] = entry, 0.0
        out[i, i] = sqrt(select((pivot > 0.0) & (pivot < INF), pivot, NAN))


@kernel(simd=True, short=True)
def invert(L: Array, out: Array) -> None:
    """Invert a factor."""
    for i in range(np.uint64(len(L))):
        inverse = 1.0 / L[i, i]
        for j in range(i):
            entry = zero(out)
            for k in range(j, i):
                entry = fma(-L[i, k], out[k, j], entry)
            out[i, j], out[j, i] = entry * inverse, 0.0
        out[i, i] = inverse


@kernel(simd=True)
def solve_lower(L: Array, b: Array, out: Array) -> None:
    """Solve ``L out = b``."""
    for i in range(len(L)):
        entry = b[i] + zero(L, out)
        for j in range(i):
            entry = fma(-L[i, j], out[j], entry)
        out[i] = entry / L[i, i]


@kernel(simd=True)
def solve_upper(L: Array, b: Array, out: Array) -> None:
    """Solve ``L.T out = b``."""
    for i in range(len(L) - 1, -1, -1):
        entry = b[i] + zero(L, out)
        for j in range(i + 1, len(L)):
            entry = fma(-L[j, i], out[j], entry)
        out[i] = entry / L[i, i]


_TAME = (2.0**60, 2.0**500)  # a product of two numbers within this factor of 1 is normal


@kernel(simd=True, inline=False)
def _sum_of_logs(L: Array) -> Real:
    total = zero(L)
    for i in range(len(L)):
        total += log(abs(L[i, i]) + zero(L))
    return total


@kernel(simd=True, short=True)
def logdet(L: Array) -> Real:
    """Return the log-determinant of ``L L.T``, from one logarithm unless an entry is extreme."""
    mantissa, exponent, limit = zero(L) + 1.0, zero(L), by_precision(L, _TAME)
    tame = exponent == 0.0
    for i in range(len(L)):
        entry = abs(L[i, i]) + zero(L)
        tame &= (entry < limit) & (entry > 1.0 / limit)
        mantissa, shift = split_exponent(mantissa * entry)
        exponent += shift
    total = log_parts(mantissa - 1.0, exponent)
    if any_lane(~tame):
        total = select(tame, total, _sum_of_logs(L))
    return 2.0 * total


@kernel(simd=True)
def update(L: Array, v: Array, sign: Real, out: Array) -> None:
    """Factor ``L L.T + sign v v.T`` for a sign of 1 or -1, by one rotation a column.

    A downdate takes the mixed form, which is stable (Bojanczyk, Brent, Van Dooren and de Hoog
    1987). If the result is not positive definite, ``out[-1, -1]`` is NaN.
    """
    d = len(L)
    # What is left of v waits in the first row's spare entries.
    for i in range(1, d):
        out[0, i] = v[i]
    for k in range(d):
        old, head = L[k, k] + zero(out), (out[0, k] if k else v[0] + zero(out))
        shrunk = select(abs(head) < old, sqrt(old - head) * sqrt(old + head), NAN)
        new = select(sign > 0.0, hypot(old, head), shrunk)
        grow, slope = new / old, head / old
        out[k, k] = new
        for i in range(k + 1, d):
            entry, rest = L[i, k], out[0, i]
            rotated = fma(sign * slope, rest, entry) / grow
            out[i, k] = rotated
            plain = fma(-slope, entry, rest) / grow
            out[0, i] = select(sign > 0.0, plain, fma(-slope, rotated, grow * rest))
        for i in range(k):
            out[i, k] = 0.0
