"""What the moment kernels of several laws share. Moments are always computed in float64."""

from nbdist._jit import Real, kernel, like, select
from nbdist.kernels.special.elementary import INF, NAN


@kernel(simd=True)
def variance_from_std(std: Real) -> Real:
    """Return the variance. A law defines `std` first, as that stays finite far longer."""
    return std * std


@kernel(simd=True)
def heavy_tailed(order: float, tail_index: Real, value: Real) -> Real:
    """Return the standardised moment `value`, for a law with moments only below `tail_index`.

    It is infinite if the moment of this `order` diverges, and NaN if the variance does too.
    """
    return select(tail_index > order, value, select(tail_index > 2.0, INF, like(value, NAN)))
