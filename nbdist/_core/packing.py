"""Drive the factoring kernels from Python, and turn their statuses into errors."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbdist._engine import arrays
from nbdist._engine.apply import apply, single
from nbdist._engine.arrays import F64
from nbdist._engine.formula import FACTOR, NEW_FACTOR, NUMBER, RESULT, WORK, Formula, Role, Slot
from nbdist.kernels import covariance, factoring, forms

LAPACK_FROM = 96
"""From this dimension on, LAPACK factors a matrix faster than the kernels do."""

_CAUSES = {
    factoring.UNSURE: "is singular, and must have full rank",
    factoring.NOT_FINITE: "holds NaN or infinity",
    factoring.ASYMMETRIC: "is not symmetric",
    factoring.INDEFINITE: "is not positive semidefinite",
    factoring.ALL_ZERO: "is all zeros",
    factoring.NOT_A_FACTOR: "is not lower triangular with a positive diagonal",
}


def lapack_cholesky(A: NDArray[Any]) -> NDArray[Any]:
    """Return the factor of a matrix's lower triangle; NaN if it has none."""
    from scipy.linalg import lapack

    upper, failed = lapack.dpotrf(A.T)
    return np.full_like(upper, np.nan) if failed else upper.T


def _with_inverse(L: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    from scipy.linalg import lapack

    return lapack.dtrtri(L.T)[0].T, L


@dataclass(frozen=True, eq=False)
class Form:
    """A way to give a covariance."""

    method: str
    rank: int
    pack: Any
    gradient: Any
    """The kernel that turns a tangent into the gradient in this form."""
    seal: Any = None
    lapack: Callable[[NDArray[Any]], tuple[NDArray[Any], ...]] | None = None
    """Gives the whitener and root of a large matrix, for `seal` to finish."""

    @functools.cached_property
    def entry(self) -> Callable[[tuple[Any, ...]], float]:
        """`pack`, compiled for one matrix."""
        return single(_formula(self.pack, self.rank), F64)

    def __reduce__(self) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return self.method.removeprefix("from_").upper()


MATRIX = Form(
    "matrix",
    2,
    factoring.pack_matrix,
    forms.matrix_gradient,
    factoring.seal_matrix,
    lambda A: _with_inverse(lapack_cholesky(A)),
)
PRECISION = Form(
    "from_precision",
    2,
    factoring.pack_precision,
    forms.precision_gradient,
    factoring.seal_precision,
    lambda P: _with_inverse(lapack_cholesky(P.T[::-1, ::-1]).T[::-1, ::-1])[::-1],
)
CHOLESKY = Form(
    "from_cholesky",
    2,
    factoring.pack_cholesky,
    forms.cholesky_gradient,
    factoring.seal_cholesky,
    _with_inverse,
)
DIAGONAL = Form("from_diagonal", 1, factoring.pack_diagonal, forms.diagonal_gradient)


@functools.cache
def _formula(function: Any, rank: int) -> Formula:
    return Formula(function, (Slot(Role.READ, rank), NUMBER, NEW_FACTOR, RESULT))


_SETTLE = Formula(factoring.settle, (Slot(Role.READ, 2), NUMBER, NUMBER, NEW_FACTOR, WORK, RESULT))


def parts(packed: NDArray[Any], form: Form, d: int) -> list[NDArray[Any]]:
    """Return views of the whitener, the root and what was given."""
    body = packed[..., covariance.HEADER + d :].reshape(*packed.shape[:-1], 3, *[d] * form.rank)
    return list(np.moveaxis(body, -1 - form.rank, 0))


def pack(
    form: Form, given: NDArray[Any], name: str, needs: float = factoring.SUPPORT_AND_ROOT
) -> NDArray[np.float64]:
    """Check and factor a matrix or a stack; errors call it `name`."""
    shape = given.shape
    if len(shape) < form.rank or shape[-form.rank] != shape[-1] or not shape[-1]:
        wanted = "(..., d, d)" if form.rank == 2 else "(..., d)"
        raise ValueError(f"{name} has shape {shape}, but must have shape {wanted} with d >= 1")
    batch, d, flag = shape[: -form.rank], shape[-1], float(given.itemsize == 4)
    packed = np.empty(batch + (factoring.packed_size(d, d if form.rank == 2 else 1),))
    given = given.astype(F64) if flag else given
    status: Any
    if form.lapack and d >= LAPACK_FROM:
        status = np.empty(batch)
        whitener, root, _ = parts(packed, form, d)
        for i in np.ndindex(batch):
            whitener[i], root[i] = form.lapack(given[i])
            status[i] = single(_formula(form.seal, 2), F64)((given[i], flag, packed[i]))
    elif batch:
        status = np.empty(batch)
        apply(_formula(form.pack, form.rank), [given, np.array(flag), packed, status], batch, F64)
    elif not (status := form.entry((given, flag, packed))):
        return packed
    status = np.array(status)
    if (unsure := status == factoring.UNSURE).any():
        again, verdicts = packed[unsure], status[unsure]
        flags = np.array(flag), np.array(needs if form is MATRIX else factoring.INVERSE)
        work = factoring.settle_work(d)
        apply(_SETTLE, [given[unsure], *flags, again, work, verdicts], verdicts.shape, F64)
        packed[unsure], status[unsure] = again, verdicts
    if status.any():
        index, where = arrays.first_index(status != 0)
        raise ValueError(f"{name}{where} {_CAUSES[float(status[index])]}")
    return packed


@functools.cache
def _gradient_formula(form: Form) -> Formula:
    return Formula(form.gradient, (FACTOR, FACTOR, Slot(Role.WRITE, form.rank), WORK))


def gradient(form: Form, packed: NDArray[Any], tangent: NDArray[Any], d: int) -> NDArray[Any]:
    """Turn tangents into gradients in the form that the matrix was given in."""
    out = np.empty((*packed.shape[:-1], *[d] * form.rank))
    if packed.ndim == 1:
        single(_gradient_formula(form), F64)((packed, tangent, out, np.empty(d)))
    else:
        apply(_gradient_formula(form), [packed, tangent, out, d], packed.shape[:-1], F64)
    return out
