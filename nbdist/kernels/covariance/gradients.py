"""Turn the lower triangular adjoint A of a covariance `f` into the gradient in its given form."""

import numpy as np

from nbdist._jit import Array, Real, fma, kernel, view, zero
from nbdist._jit.deferred import deferred, insist
from nbdist.kernels.covariance import forms, low_rank, packed, roots
from nbdist.kernels.covariance.packed import FULL, OK, RANK, SUPPORT
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.linalg import blas, moves
from nbdist.kernels.linalg.sizes import is_large

_MATRIX, _PRECISION, _CHOLESKY = range(3)


@kernel(allocates=True)
def _sandwich(outer: Array, middle: Array) -> Array:
    """Return ``outer middle outer.T``."""
    half, whole = np.empty(outer.shape), np.empty((len(outer), len(outer)))
    blas.product(1.0, outer, middle, 0.0, half)
    blas.product(1.0, half, outer.T, 0.0, whole)
    return whole[:, :]


@deferred
def _by_blas(form: int, cov: Array, adjoint: Array, out: Array) -> Real:
    """Do any dense form, for a contiguous `out`. Under Spark's rule each may be singular."""
    d, r, full = packed.dimension(cov), int(cov[RANK]), cov[SUPPORT] == FULL
    F, A = roots.root_of(np.asarray(cov, np.float64)), out[:r, :r]
    share = -0.5 if form == _PRECISION else 0.5 if form == _MATRIX or not full else 1.0
    for i in range(r):
        for j in range(np.uint64(i + 1)):
            A[i, j] = share * adjoint[np.uint64(i * d) + j]
    if form == _CHOLESKY and full:
        moves.clear_upper(A)
        blas.apply(F, True, True, A)
    elif full:
        moves.mirror(A.T)
        blas.apply(F, form == _MATRIX, form == _MATRIX, A)
        blas.apply(F, form == _MATRIX, form == _MATRIX, A.T)
    else:
        moves.mirror(A.T)
        A = _sandwich(F, A) if form == _PRECISION else _sandwich(forms.inverse_root(cov).T, A)
        if form == _CHOLESKY:
            L = moves.copied(packed.matrices(cov, d, d)[2])
            blas.product(2.0, moves.copied(A), L, 0.0, A)
    if form == _CHOLESKY:
        moves.clear_upper(A)
    else:
        moves.mirror(A)
    if not full:
        moves.copy(A, out)
    return OK


@kernel
def _is_plain(f: Factored) -> bool:
    return f.is_triangular() and not is_large(f.d)


@kernel(allocates=True, work=1)
def in_matrix(f: Factored, adjoint: Array, out: Array, work: Array) -> None:
    """Write the gradient in S, ``W.T sym(A) W / 2``."""
    if not _is_plain(f):
        insist(_by_blas(_MATRIX, f.packed, adjoint, out))
        return
    A = view(adjoint, 0, (f.d, f.d))
    for j in range(f.d):
        for i in range(f.d):
            total = zero(work)
            for k in range(j, f.d):
                total = fma(A[max(i, k), min(i, k)], f.whitener[f.at(k, j)], total)
            work[i] = 0.5 * total
        for i in range(j + 1):
            total = zero(work)
            for k in range(i, f.d):
                total = fma(f.whitener[f.at(k, i)], work[k], total)
            out[i, j] = out[j, i] = total


@kernel(allocates=True, work=1)
def in_precision(f: Factored, adjoint: Array, out: Array, work: Array) -> None:
    """Write the gradient in the precision, ``-F sym(A) F.T / 2``."""
    if not _is_plain(f):
        insist(_by_blas(_PRECISION, f.packed, adjoint, out))
        return
    A = view(adjoint, 0, (f.d, f.d))
    for i in range(f.d):
        for j in range(i + 1):
            total = zero(work)
            for k in range(i + 1):
                total = fma(f.root[f.at(i, k)], A[max(j, k), min(j, k)], total)
            work[j] = -0.5 * total
        for j in range(i + 1):
            total = zero(work)
            for k in range(j + 1):
                total = fma(work[k], f.root[f.at(j, k)], total)
            out[i, j] = out[j, i] = total


@kernel(allocates=True, work=1)
def in_cholesky(f: Factored, adjoint: Array, out: Array, work: Array) -> None:
    """Write the gradient in the Cholesky factor, the lower part of ``W.T A``."""
    if not _is_plain(f):
        insist(_by_blas(_CHOLESKY, f.packed, adjoint, out))
        return
    for i in range(f.d):
        for j in range(f.d):
            total = zero(work)
            for k in range(i, f.d if j <= i else 0):
                total = fma(f.whitener[f.at(k, i)], adjoint[f.at(k, j)], total)
            out[i, j] = total


@kernel(work=1)
def in_diagonal(f: Factored, adjoint: Array, out: Array, work: Array) -> None:
    """Write the gradient in the variances."""
    for j in range(f.d):
        out[j] = 0.5 * adjoint[j] * f.whitener[j] * f.whitener[j]


@kernel(allocates=True, work=1)
def in_low_rank(f: low_rank.LowRank, adjoint: Array, out: Array, work: Array) -> None:
    """Write the gradient in the factor, and beside it that in the diagonal."""
    insist(low_rank.write_gradient(f.packed, adjoint, out))
