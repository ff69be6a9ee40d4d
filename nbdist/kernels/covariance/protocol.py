"""The protocol between a covariance's structure and everything that uses it.

A covariance S is factored once, as ``S = F F.T`` with the whitener ``W = F^-1``, and stored in one
flat array. Kernels get that array wrapped in its structure's class, so each call is resolved when
compiling. A family needs only the methods of `Elliptical`, or of `Factored` if its formulas need F
to be triangular.

A new structure is one module here, a `Form` in `nbdist._core.covariance.structures`, and a
constructor on `Covariance`. The module supplies:

| | Job |
|---|---|
| ``sizes(d, k)`` | return the `Sizes` of its arrays |
| ``pack(given, is_float32, out)`` | check and factor what the user gave, and return a status |
| ``unpack(packed)`` | return its subclass of `Elliptical`, whose fields are views of that array |
| ``S.whiten_vector``, ``S.colorize``, ``S.solve`` | multiply a vector by W, by F, and by ``S^-1`` |
| ``S.finish_score`` | add one point's terms to the sums behind the gradient, the `Adjoint` |
| ``gradient(S, adjoint, out, work)`` | turn those sums into the gradient in what the user gave |
| a `Structure` | tie the class to `unpack` and `sizes` |

All else has a default in terms of those, which a structure replaces only to be faster or to allow
a singular matrix. It may override the other methods of `Elliptical`, and register its own version
of any `generic` function:

| Generic functions in | Give | By default from |
|---|---|---|
| `operations` | the matrix, variances, Cholesky factor and precision | `colorize`, `solve` |
| `maps` | marginals, conditionals, affine maps and multiples | a dense copy |
| `missing` | densities, imputations and residuals of rows with NaN | a dense copy |
| `singular.spark` | the matrix under Spark's rule | a bound on its condition number |
"""

from nbdist.kernels.covariance.base import Elliptical, has_nan, limit_where_nan
from nbdist.kernels.covariance.dispatch import Sizes, Structure, generic
from nbdist.kernels.covariance.triangular import BareFactor, Factored, Side

__all__ = [
    "BareFactor",
    "Elliptical",
    "Factored",
    "Side",
    "Sizes",
    "Structure",
    "generic",
    "has_nan",
    "limit_where_nan",
]
