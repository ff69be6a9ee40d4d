"""Distributions, covariances and domains inside ``@njit`` and ``@cuda.jit`` code."""

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.domains import Domain
from nbdist._core.family import Family
from nbdist._jit.classes import attributes, constructors, indexing

__all__ = ["attributes", "indexing"]

constructors.register(Covariance)
constructors.register(Domain)
Family._on_subclass.append(constructors.register)
