"""Distributions and covariances inside ``@njit`` and ``@cuda.jit`` code."""

from nbdist._core.compiled import attributes, constructors
from nbdist._core.compiled.constructors import compiled_as, mark_origin
from nbdist._core.compiled.types import member
from nbdist._core.covariance import Covariance
from nbdist._core.family import Family

__all__ = ["attributes", "compiled_as", "mark_origin", "member"]

constructors.register(Covariance)
Family._on_subclass.append(constructors.register)
