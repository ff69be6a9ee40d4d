"""The kernels for each way to hold a covariance, and for each way to give one."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nbdist._jit import Array
from nbdist.kernels.covariance import (
    dense,
    diagonal,
    factoring,
    forms,
    gradients,
    low_rank,
    maps,
    packed,
    scaled,
)
from nbdist.kernels.covariance.singular import numerical_rank, spark
from nbdist.kernels.linalg.sizes import LARGE


@dataclass(frozen=True, eq=False)
class Structure:
    """A layout of a packed array. `maps`, `spark` and `forms` say what their kernels do."""

    sizes: Any
    pooled_from: int
    """The length from which an adjoint is pooled."""
    select: Any
    transform: Any
    regress: Any
    rescale: Any
    adapt: Any
    factors: Any = packed.no_factors
    root: Any = forms.root
    matrix: Any = forms.matrix
    cholesky: Any = forms.lower_root
    precision: Any = forms.precision


_DENSE = Structure(
    dense.sizes,
    LARGE * LARGE,
    maps.select_dense,
    maps.transform_dense,
    maps.regress_dense,
    maps.rescale_dense,
    spark.adapt_dense,
)
_DIAGONAL = Structure(
    diagonal.sizes,
    2**62,
    maps.select_diagonal,
    maps.transform_diagonal,
    maps.regress_diagonal,
    maps.rescale_diagonal,
    spark.adapt_diagonal,
)
_LOW_RANK = Structure(
    low_rank.sizes,
    1,
    maps.select_low_rank,
    maps.transform_low_rank,
    maps.regress_low_rank,
    maps.rescale_low_rank,
    spark.adapt_low_rank,
    low_rank.factors,
    forms.low_rank_root,
    forms.low_rank_matrix,
    forms.low_rank_lower_root,
    forms.low_rank_precision,
)


class LowRankGradient(NamedTuple):
    """The gradient in a covariance that `from_low_rank` built."""

    factor: Array
    diagonal: Array


@dataclass(frozen=True, eq=False, repr=False)
class Form:
    """A way to give a covariance, as one array with `rank` axes."""

    method: str
    rank: int
    structure: Structure
    unpack: Any
    """The kernel that gives the fields the verbs of their structure."""
    pack: Any
    gradient: Any
    """The kernel that turns an adjoint into the gradient in this form."""
    settle: Any = None
    """The kernel that finishes what `pack` left in doubt."""
    base: "Form | None" = None
    """For a matrix times a number, the matrix's form. The number is a second field."""

    @property
    def is_dense(self) -> bool:
        return self.structure is _DENSE

    @property
    def plain(self) -> "Form":
        """The form without a number."""
        return self.base or self

    @property
    def derived(self) -> "Form":
        """The form of marginals and conditionals."""
        return MATRIX if self.is_dense else self.plain

    @functools.cached_property
    def times_a_number(self) -> "Form":
        return replace(self, unpack=scaled.unpacker(self.unpack), base=self)

    def fields(self, name: str) -> tuple[str, ...]:
        """Return the fields of a member that has this form."""
        return (name, f"{name}_factor_") if self.base else (name,)

    def __reduce__(self) -> Any:
        return (getattr, (self.base, "times_a_number")) if self.base else repr(self)

    def __repr__(self) -> str:
        return "SCALED_" * bool(self.base) + self.method.removeprefix("from_").upper()


MATRIX = Form(
    "matrix",
    2,
    _DENSE,
    dense.unpack,
    factoring.pack_matrix,
    gradients.in_matrix,
    numerical_rank.settle,
)
PRECISION = Form(
    "from_precision",
    2,
    _DENSE,
    dense.unpack,
    factoring.pack_precision,
    gradients.in_precision,
    numerical_rank.settle_precision,
)
CHOLESKY = Form(
    "from_cholesky", 2, _DENSE, dense.unpack, factoring.pack_cholesky, gradients.in_cholesky
)
DIAGONAL = Form(
    "from_diagonal", 1, _DIAGONAL, diagonal.unpack, factoring.pack_diagonal, gradients.in_diagonal
)
LOW_RANK = Form(
    "from_low_rank", 2, _LOW_RANK, low_rank.unpack, low_rank.pack, gradients.in_low_rank
)
"""It is given as the factor, with the diagonal for one more column."""
