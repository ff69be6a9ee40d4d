"""The Wishart distribution. `bartlett` gives its weight."""

from nbdist._jit import Array, Real, by_precision, kernel, like, sqrt
from nbdist.kernels import random
from nbdist.kernels.covariance.protocol import Factored
from nbdist.kernels.linalg import definite
from nbdist.kernels.linalg.sizes import suits_blas
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import wisharts
from nbdist.kernels.shared.bartlett import df_slope, dimension, least_df
from nbdist.kernels.special.elementary import TINY, exp, maximum

__all__ = ["df_slope", "dimension", "least_df", "logpdf"]

logpdf, log_weight, log_normalizer, grad_logpdf, score = wisharts.kernels(inverse=False)


@kernel(simd=True)
def draw(stream: Stream, least_df: Real, scale: Factored, out: Array) -> None:
    """Draw ``(F A) (F A).T``. Row j of `out` first holds column j of ``F A``."""
    d, together = scale.d, suits_blas(scale.pitch(), out)
    for j in range(d):
        for i in range(0 if together else j, d):
            out[j, i] = 0.0
        df = least_df + like(least_df, d - 1 - j)
        shape = maximum(0.5 * df, by_precision(df, TINY))  # long before that, chi underflows
        chi = sqrt(df) * exp(0.5 * random.log_unit_gamma(shape, stream, j * d + j))
        for k in range(j, d):
            entry = chi if k == j else random.normal(stream, k * d + j)
            if together:
                out[j, k] = entry
            else:
                scale.add_root_column(k, entry, out[j])
    if together:
        scale.colorize_along(out, 1)
    definite.multiply_out(out)
