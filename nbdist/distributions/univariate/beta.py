"""The beta distribution."""

from nbdist._core.distribution import UnivariateDistribution
from nbdist._core.domains import POSITIVE, UNIT_INTERVAL
from nbdist._core.parameters import Parameter
from nbdist.kernels import beta


class Beta(UnivariateDistribution):
    """The beta distribution, on 0 to 1.

    The density is f(x) / Z, with ``f = x**(a - 1) (1 - x)**(b - 1)`` and ``Z = B(a, b)``. If
    both shapes are above 2, f and Z are divided by f at the mode.

    Parameters
    ----------
    a, b : array_like
        The mean is ``a / (a + b)``.

    Examples
    --------
    >>> print(f"{nbdist.Beta(6.0, 3e6).isf(1e-14):.6e}")
    1.559554e-05
    """

    a: Parameter = Parameter(POSITIVE)
    b: Parameter = Parameter(POSITIVE)
    support = UNIT_INTERVAL
    kernels = beta
