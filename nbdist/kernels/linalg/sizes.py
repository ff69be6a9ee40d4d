"""The sizes from which a matrix takes other code on the CPU."""

from nbdist._jit import Array, kernel
from nbdist._jit.lanes import on_cpu, width

LARGE = 16
"""From this dimension on, a lone matrix is factored in blocks, and a gradient is pooled."""
SOLVED = 48
"""From this one on it has no whitener, and kernels solve with its factor.

Below it, the steps of a solve wait on each other for a tenth of the time or more.
"""


@kernel(simd=True)
def is_solved(d: int) -> bool:
    """Tell whether a matrix of full rank has no whitener, which on a GPU all have."""
    return on_cpu() and d >= SOLVED


@kernel(simd=True)
def is_large(d: int) -> bool:
    """Tell whether a dimension is large, which on a GPU none is."""
    return on_cpu() and d >= LARGE


@kernel(simd=True)
def suits_blas(d: int, model: Array) -> bool:
    """Tell whether a dimension is large, and an array holds one point and not lanes of them."""
    return is_large(d) and width(model) == 1
