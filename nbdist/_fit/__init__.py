"""Maximum likelihood: the driver, the optimisers, and each family's own method."""

# Each of these registers its families' methods.
from nbdist._fit import (  # noqa: F401
    counts,
    lkj_cholesky,
    matrix,
    positive,
    proportions,
    truncated_normal,
    wishart,
)
from nbdist._fit.elliptical import fitting as _elliptical  # noqa: F401
from nbdist._fit.skew import fitting, t_fitting  # noqa: F401
