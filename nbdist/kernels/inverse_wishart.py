"""The inverse Wishart distribution. `bartlett` gives its weight."""

from nbdist._jit import Array, Real, fma, kernel, like, sqrt, view
from nbdist.kernels import bartlett, cholesky, covariance, multivariate_t, random
from nbdist.kernels.bartlett import Triangle, df_slope, dimension, least_df
from nbdist.kernels.random import Stream

__all__ = ["df_slope", "dimension", "least_df", "logpdf"]

_INVERSE = True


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
    """Draw ``B B.T``, where ``B A = F``. Row j of `out` first holds column j of B.

    The chi-square that may underflow divides the last column solved, so its infinities meet
    no others.
    """
    F, d = bartlett.root(scale), len(out)
    for j in range(d - 1, -1, -1):
        for i in range(j, d):
            out[j, i] = bartlett.entry(F, i, j)
        for k in range(j + 1, d):
            z = random.normal(stream, k * d + j)
            for i in range(k, d):
                out[j, i] = fma(-z, out[k, i], out[j, i])
        df = least_df + like(least_df, j)
        stretch = multivariate_t.stretch(stream, df, j * d + j) / sqrt(df)
        for i in range(j, d):
            out[j, i] *= stretch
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
