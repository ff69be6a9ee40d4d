"""Probability distributions on Numba kernels, for Python, ``@njit`` and CUDA."""

from nbdist import linalg, random, special
from nbdist._core import compiled as _compiled  # noqa: F401 (teaches Numba the classes)
from nbdist._core.covariance import Covariance
from nbdist._core.distribution import (
    ContinuousDistribution,
    DiscreteDistribution,
    UnivariateDistribution,
)
from nbdist._core.parameters import (
    POSITIVE,
    POSITIVE_OR_INFINITE,
    REAL,
    REAL_OR_INFINITE,
    Domain,
    MatrixParameter,
    Parameter,
)
from nbdist._jit import kernel
from nbdist.distributions.matrix_normal import MatrixNormal
from nbdist.distributions.matrix_t import MatrixT
from nbdist.distributions.multivariate_normal import MultivariateNormal
from nbdist.distributions.multivariate_t import MultivariateT
from nbdist.distributions.normal import Normal
from nbdist.distributions.skew_symmetric import SkewSymmetric

__version__ = "0.1.0"

__all__ = [
    "POSITIVE",
    "POSITIVE_OR_INFINITE",
    "REAL",
    "REAL_OR_INFINITE",
    "ContinuousDistribution",
    "Covariance",
    "DiscreteDistribution",
    "Domain",
    "MatrixParameter",
    "MultivariateNormal",
    "MultivariateT",
    "Normal",
    "Parameter",
    "SkewSymmetric",
    "UnivariateDistribution",
    "kernel",
    "linalg",
    "random",
    "special",
]
