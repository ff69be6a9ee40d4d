"""The Wishart distribution. `bartlett` gives its weight."""

from nbdist._jit import Array, Real, kernel, like, sqrt, view
from nbdist.kernels import bartlett, cholesky, covariance, random
from nbdist.kernels.bartlett import Triangle, df_slope, dimension, least_df
from nbdist.kernels.elementary import exp
from nbdist.kernels.random import Stream

__all__ = ["df_slope", "dimension", "least_df", "logpdf"]

_INVERSE = False


@kernel
def logpdf(x: Array, df: Real, L: Array, work: Array) -> Real:
    """Return the log-density, from the scale's Cholesky factor and d**2 items of `work`."""
    df, pair = like(work, df), view(work, 0, x.shape)
    value = bartlett.log_weight(x, df, Triangle(L, True), _INVERSE, pair)[0]
    return value - bartlett.log_normalizer(df, len(x), cholesky.logdet(L), _INVERSE)


@kernel(simd=True, work=1)
def log_weight(x: Array, df: Real, scale: Array, work: Array) -> Real:
    return bartlett.log_weight(x, df, bartlett.root(scale), _INVERSE, view(work, 0, x.shape))[0]


@kernel
def log_normalizer(df: Real, scale: Array) -> Real:
    return bartlett.log_normalizer(df, int(dimension(scale)), covariance.logdet(scale), _INVERSE)


@kernel(simd=True)
def draw(stream: Stream, least_df: Real, scale: Array, out: Array) -> None:
    """Draw ``(F A) (F A).T``. Row j of `out` first holds column j of ``F A``."""
    f = covariance.unpack(scale)
    for j in range(f.d):
        for i in range(j, f.d):
            out[j, i] = 0.0
        df = least_df + like(least_df, f.d - 1 - j)
        chi = sqrt(df) * exp(0.5 * random.log_unit_gamma(0.5 * df, stream, j * f.d + j))
        covariance.add_root_column(f, j, chi, out[j])
        for k in range(j + 1, f.d):
            covariance.add_root_column(f, k, random.normal(stream, k * f.d + j), out[j])
    bartlett.multiply_out(out)


@kernel(simd=True, work=1)
def grad_logpdf(x: Array, df: Real, scale: Array, out: Array, work: Array) -> None:
    bartlett.gradient(x, df, bartlett.root(scale), _INVERSE, out, view(work, 0, x.shape))


@kernel(simd=True, work=1)
def score(
    x: Array,
    df: Real,
    scale: Array,
    log_normalizer: Real,
    df_slope: Real,
    d_scale: Array,
    work: Array,
) -> tuple[Real, Real]:
    value, slope = bartlett.score(x, df, scale, _INVERSE, d_scale, view(work, 0, x.shape))
    return value - log_normalizer, slope + df_slope
