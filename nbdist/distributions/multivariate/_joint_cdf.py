"""The base class of the vector families that have a joint cdf."""

from typing import Any, ClassVar

from numpy.typing import ArrayLike

from nbdist._core.distribution import VectorDistribution
from nbdist._core.methods import method
from nbdist._engine.arrays import Floats
from nbdist._jit.classes import box
from nbdist.distributions.multivariate._box import probability
from nbdist.kernels.box.family import elliptical


class WithJointCdf(VectorDistribution):
    """A vector family with a centre and a matrix, which gives the probability of a box."""

    _centre: ClassVar[str] = "loc"
    _matrix: ClassVar[str] = "scale"
    _box_constraints: ClassVar[Any] = elliptical
    """The kernel in `nbdist.kernels.box.family` that writes a box as linear constraints."""

    @method(compiled=box.type_cdf, batches=True)
    def cdf(self, x: ArrayLike, *, lower: ArrayLike | None = None, rtol: float = 1e-4) -> Floats:
        """Return P(lower < X <= x) for each point. The same point always gives the same bits.

        Parameters
        ----------
        x : array_like, shape (..., d)
            The upper limits. A coordinate whose limits are both infinite drops out.
        lower : array_like of shape (..., d), or a number, optional
        rtol : float
            The relative error allowed, however small the probability. That of ``1 - cdf`` is at
            most its square root. If it is not met within the budget, there is an
            `AccuracyWarning`. An estimate that may have no correct digit raises `ValueError`, or
            is NaN under ``@njit``.
        """
        return probability(self, x, lower, rtol, as_log=False)

    @method(compiled=box.type_logcdf, batches=True)
    def logcdf(self, x: ArrayLike, *, lower: ArrayLike | None = None, rtol: float = 1e-4) -> Floats:
        """Return the logarithm of `cdf`, to within `rtol`, far below where that underflows."""
        return probability(self, x, lower, rtol, as_log=True)
