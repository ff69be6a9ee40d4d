"""Probability distributions on Numba kernels, for Python, ``@njit`` and CUDA."""

from nbdist import linalg, random, special
from nbdist._core import compiled as _compiled  # noqa: F401 (teaches Numba the classes)
from nbdist._core.covariance import Covariance
from nbdist._core.distribution import (
    ContinuousDistribution,
    DiscreteDistribution,
    FitWarning,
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
from nbdist._esgp import ESGP, ESGPPosterior
from nbdist._jit import kernel
from nbdist.distributions.matrix_normal import MatrixNormal
from nbdist.distributions.matrix_t import MatrixT
from nbdist.distributions.multivariate_normal import MultivariateNormal
from nbdist.distributions.multivariate_skew import (
    MESN,
    MultivariateExtendedSkewNormal,
    MultivariateSkewNormal,
)
from nbdist.distributions.multivariate_t import MultivariateT
from nbdist.distributions.normal import Normal
from nbdist.distributions.skew_normal import UESN, ExtendedSkewNormal, SkewNormal
from nbdist.distributions.skew_symmetric import SkewSymmetric
from nbdist.distributions.student_t import StudentT
from nbdist.distributions.truncated_normal import TruncatedNormal
from nbdist.distributions.wishart import InverseWishart, Wishart

__version__ = "0.1.0"

__all__ = [
    "ESGP",
    "MESN",
    "POSITIVE",
    "POSITIVE_OR_INFINITE",
    "REAL",
    "REAL_OR_INFINITE",
    "UESN",
    "ContinuousDistribution",
    "Covariance",
    "DiscreteDistribution",
    "Domain",
    "ESGPPosterior",
    "ExtendedSkewNormal",
    "FitWarning",
    "InverseWishart",
    "MatrixNormal",
    "MatrixParameter",
    "MatrixT",
    "MultivariateExtendedSkewNormal",
    "MultivariateNormal",
    "MultivariateSkewNormal",
    "MultivariateT",
    "Normal",
    "Parameter",
    "SkewNormal",
    "SkewSymmetric",
    "StudentT",
    "TruncatedNormal",
    "UnivariateDistribution",
    "Wishart",
    "kernel",
    "linalg",
    "random",
    "special",
]

# Pickles name these classes, so they must not depend on the package's layout.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
