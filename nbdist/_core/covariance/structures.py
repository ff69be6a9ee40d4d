"""The registry of forms: each way to give a covariance, with the structure that stores it.

`nbdist.kernels.covariance.protocol` says what a structure supplies. To add one, give it a `Form`
here, list that in `FORMS`, and give `Covariance` the class method that the form names.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nbdist._jit import Array, Real, kernel, like, zero
from nbdist._jit.loops.formula import FACTOR, NUMBER, Role, Slot
from nbdist.kernels.covariance import dense, diagonal, low_rank, scaled
from nbdist.kernels.covariance.protocol import Structure
from nbdist.kernels.covariance.singular import numerical_rank


@kernel(allocates=True)
def _unchanged(given: Array) -> Any:
    return given


@dataclass(frozen=True, eq=False, repr=False)
class Form:
    """A way to give a covariance, as one array that has `rank` axes and d rows."""

    method: str
    """The name of its constructor."""
    rank: int
    structure: Structure
    pack: Any
    gradient: Any
    classify: Any = None
    """The kernel that finishes a matrix for which `pack` returned `SINGULAR`."""
    join: Any = None
    """For a constructor of a matrix and a vector, the kernel that makes one array of them."""
    split: Any = _unchanged
    """The kernel that undoes `join`, also for a gradient."""

    # The fields below define variants, which pass the same matrix to kernels in another way.
    reader: Any = None
    """The kernel that stands in for the structure's `unpack`."""
    slots: tuple[tuple[str, Slot], ...] = (("", FACTOR),)
    """For each field that `unpack` takes, the suffix to the parameter's name, and its slot."""
    base: "Form | None" = None
    """For a matrix times a number, the matrix's own form."""
    only_for: tuple[str, ...] = ()
    """For a variant that only Python calls use, the methods that it supports."""

    @property
    def unpack(self) -> Any:
        """The kernel that turns the fields into what a family's kernels get."""
        return self.reader or self.structure.unpack

    @property
    def is_dense(self) -> bool:
        return self.structure is dense.DENSE

    @property
    def plain(self) -> "Form":
        """The form of the unscaled matrix: the inverse of `times_a_number`."""
        return self.base or self

    @property
    def derived(self) -> "Form":
        """The form of marginals, conditionals and multiples."""
        return self.plain if self.structure.is_closed and not self.is_dense else MATRIX

    @functools.cached_property
    def times_a_number(self) -> "Form":
        """The variant for `Multiples`, whose kernels get the packed matrix and a scale factor."""
        slots = *self.slots, ("_factor_", NUMBER)
        return replace(self, reader=scaled.unpacker(self.unpack), slots=slots, base=self)

    def fields(self, name: str) -> dict[str, Slot]:
        """Return the fields of a parameter that has this form."""
        return {name + suffix: slot for suffix, slot in self.slots}

    def width(self, shape: tuple[int, ...]) -> int:
        """Return k, such as the number of factors, for an input of that shape.

        It is 0 for a dense matrix or a vector, and otherwise the number of columns minus one.
        """
        return 0 if self.rank == 1 or self.is_dense else shape[-1] - 1

    def __reduce__(self) -> Any:
        return (getattr, (self.base, "times_a_number")) if self.base else (_named, (self.method,))

    def __repr__(self) -> str:
        name = self.method.removeprefix("from_").upper()
        return f"SCALED_{name}" if self.base else name


def _named(method: str) -> Form:
    return {form.method: form for form in (*FORMS.values(), SMALL_DEFINITE, IN_LANES)}[method]


class LowRankGradient(NamedTuple):
    """The gradient in a covariance that `from_low_rank` built."""

    factor: Array
    diagonal: Array


@kernel(allocates=True)
def _join_low_rank(factor: Array, diagonal: Array | Real) -> Array:
    d, k = factor.shape
    variances = np.asarray(diagonal).ravel()
    if k == 0 or len(variances) != (d if np.asarray(diagonal).ndim else 1):
        raise ValueError("factor has no columns, or diagonal does not fit it")
    given = np.empty((d, k + 1), type(like(zero(factor, diagonal), 1.0)))
    for i in range(d):
        for j in range(k):
            given[i, j] = factor[i, j]
        given[i, k] = variances[i % len(variances)]
    return given


@kernel(allocates=True)
def _split_low_rank(given: Array) -> LowRankGradient:
    return LowRankGradient(given[..., :-1].copy(), given[..., -1].copy())


MATRIX = Form(
    "matrix", 2, dense.DENSE, dense.pack_matrix, dense.gradient_in_matrix, numerical_rank.classify
)
PRECISION = Form(
    "from_precision",
    2,
    dense.DENSE,
    dense.pack_precision,
    dense.gradient_in_precision,
    numerical_rank.classify_precision,
)
CHOLESKY = Form("from_cholesky", 2, dense.DENSE, dense.pack_cholesky, dense.gradient_in_cholesky)
DIAGONAL = Form("from_diagonal", 1, diagonal.DIAGONAL, diagonal.pack, diagonal.gradient)
LOW_RANK = Form(
    "from_low_rank",
    2,
    low_rank.LOW_RANK,
    low_rank.pack,
    low_rank.gradient,
    join=_join_low_rank,
    split=_split_low_rank,
)
FORMS = {form.method: form for form in (MATRIX, PRECISION, CHOLESKY, DIAGONAL, LOW_RANK)}

# Python has seen the matrix before it compiles a call, so it can choose a simpler variant.
SMALL_DEFINITE = replace(
    MATRIX,
    method="small_definite",
    reader=dense.unpack_small_definite,
    only_for=("logpdf", "pdf", "loglik", "log_weight", "mahalanobis"),
)
IN_LANES = replace(
    MATRIX,
    method="in_lanes",
    reader=dense.factor_in_lanes,
    slots=(("_entries_", Slot(Role.READ, 2)),),
    only_for=("logpdf", "loglik"),
)
