"""The truncated normal distribution."""

import math

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, REAL, REAL_OR_INFINITE, Domain
from nbdist._core.parameters import Parameter
from nbdist.kernels import truncated_normal


class TruncatedNormal(UnivariateDistribution):
    """A normal distribution restricted to an interval.

    On ``lower <= x <= upper`` the density is f(x) / Z, with ``f = phi(z) / phi(c)`` and
    ``Z = scale (Phi(b) - Phi(a)) / phi(c)``. Here z, a, b and c are ``(v - loc) / scale`` for
    v = x, `lower`, `upper` and the mode, which is the interval's point nearest to `loc`.

    Parameters
    ----------
    loc, scale : array_like
        The mean and the standard deviation before truncation.
    lower, upper : array_like
        The bounds, in the units of the data (SciPy's are standardised). Both are included, and
        either may be infinite.

    Examples
    --------
    >>> far = nbdist.TruncatedNormal(50_000.0, 2.0, lower=0.0, upper=300.0)
    >>> print(f"{far.mean:.8f} {far.var:.6e}")
    299.99991952 6.477497e-09
    """

    loc: Parameter = Parameter(REAL, default=0.0)
    scale: Parameter = Parameter(POSITIVE, default=1.0)
    lower: Parameter = Parameter(REAL_OR_INFINITE, default=-math.inf, kw_only=True)
    upper: Parameter = Parameter(REAL_OR_INFINITE, default=math.inf, kw_only=True)
    support = Domain.between("lower", "upper")
    constraints = (Domain(truncated_normal.ordered, "below upper"),)
    kernels = truncated_normal
