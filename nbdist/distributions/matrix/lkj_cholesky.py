"""The LKJ distribution of a correlation matrix, on its Cholesky factor."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from nbdist._core import plot
from nbdist._core.distribution import ContinuousDistribution
from nbdist._core.domains import CORRELATION_CHOLESKY, POSITIVE, Domain
from nbdist._core.parameters import Dimension, Parameter
from nbdist._engine.arrays import Floats
from nbdist._jit import Real, fma, kernel
from nbdist.kernels import beta, lkj_cholesky
from nbdist.kernels.random import Stream
from nbdist.kernels.special.elementary import LOG_2

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Correlation(ContinuousDistribution):
    """The law of each correlation: a symmetric beta, on -1 to 1."""

    b: Parameter = Parameter(POSITIVE)
    support = Domain.between(-1, 1)

    class kernels:
        @staticmethod
        @kernel(simd=True)
        def log_weight(x: Real, b: Real) -> Real:
            return beta.log_weight(fma(0.5, x, 0.5), b, b)

        @staticmethod
        @kernel(simd=True)
        def log_normalizer(b: Real) -> Real:
            return beta.log_normalizer(b, b) + LOG_2

        @staticmethod
        @kernel(simd=True)
        def draw(stream: Stream, b: Real) -> Real:
            return fma(2.0, beta.draw(stream, b, b), -1.0)


class LKJCholesky(ContinuousDistribution):
    """The lower Cholesky factor L of a correlation matrix R with density ``det(R)**(eta - 1)``.

    The density, over the strictly lower entries, is f(L) / Z with
    ``f = prod(L[k, k]**(d - k + 2 eta - 3))`` for k from 1. `grad_logpdf` is that of log f, as
    `CORRELATION_CHOLESKY.pull_back` takes it. After Lewandowski, Kurowicka and Joe (2009).

    A point may have been rounded. A row whose squares add up to within 1e-4 of 1 is divided by its
    length.

    Parameters
    ----------
    d : int
        The length of a side.
    eta : array_like
        At 1, R is uniform. Larger values favour weak correlations.

    Examples
    --------
    >>> print(nbdist.LKJCholesky(2, 7.0).logpdf([[1.0, 0.0], [0.6, 0.8]]).round(6))
    -2.294975
    """

    d: Dimension = Dimension()
    eta: Parameter = Parameter(POSITIVE, default=1.0)
    event_axes = "dd"
    support = CORRELATION_CHOLESKY
    kernels = lkj_cholesky

    def entropy(self) -> Floats:
        """Return the differential entropy of the strictly lower entries, in nats."""
        return self._moment("entropy", ())

    def plot(self, data: ArrayLike | None = None, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the density that all the correlations share, over those of the factors in `data`."""
        factors = plot.points_for(self, data).reshape(-1, self.d, self.d)
        if self.d == 1:
            raise ValueError("a 1 x 1 matrix has no correlation to plot")
        found = (factors @ factors.mT)[:, np.tri(self.d, k=-1, dtype=bool)].ravel()
        law = _Correlation(float(self.eta) + self.d / 2 - 1)
        return law.plot(found, ax, **{"label": type(self).__name__} | style)
