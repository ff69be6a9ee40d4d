"""An estimate that misses its tolerance gives a warning. One with no sure digit is refused."""

import warnings

from nbdist._jit import Real, kernel
from nbdist._jit.interrupts import callback

LARGEST_ERROR = 0.25
"""The estimated relative error above which an estimate is refused, whatever the tolerance."""


class AccuracyWarning(UserWarning, RuntimeWarning):
    """An estimate of a probability or a moment did not meet its tolerance."""


def warning_text(what: str, error: float, tolerance: float, others: int = 0) -> str:
    """Return the message for an estimate that missed its tolerance, as `others` did too."""
    more = f", as did {others} more" if others else ""
    return (
        f"{what} missed its tolerance{more}:"
        f" its error is estimated at {error:.1e}, not {tolerance:g}"
    )


@callback
def warn_of_box(error: float, tolerance: float) -> bool:
    """Warn from compiled code. The result is false if a filter makes the warning an error."""
    message = warning_text("the probability of a box", error, tolerance)
    warnings.warn(message, AccuracyWarning, stacklevel=4)  # past the two frames of `callback`
    return True


@kernel
def is_refused(error: Real) -> bool:
    """Tell whether an estimate with that relative error may have no correct digit."""
    return not error <= LARGEST_ERROR
