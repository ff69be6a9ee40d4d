"""The kernels of the Wishart and of its inverse, which differ only in one flag to `bartlett`."""

from typing import Any

from nbdist._jit import Array, Real, kernel, like, view
from nbdist._jit.decorator import named
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.protocol import BareFactor, Factored
from nbdist.kernels.shared import bartlett


def kernels(inverse: bool) -> tuple[Any, ...]:
    """Return `logpdf`, `log_weight`, `log_normalizer`, `grad_logpdf` and `score` for one law."""

    def variant(**options: Any) -> Any:
        return lambda function: kernel(**options)(named(function, inverse))

    @variant()
    def logpdf(x: Array, df: Real, L: Array, work: Array) -> Real:
        """Return the log-density, from the scale's Cholesky factor and d**2 items of `work`."""
        df, F = like(work, df), BareFactor(L)
        value = bartlett.log_weight(x, df, F, inverse, 0.0, view(work, 0, x.shape))[0]
        return value - bartlett.log_normalizer(df, len(x), F.logdet(), inverse)

    @variant(simd=True, work=1)
    def log_weight(x: Array, df: Real, scale: Factored, rounding: Real, work: Array) -> Real:
        return bartlett.log_weight(x, df, scale, inverse, rounding, view(work, 0, x.shape))[0]

    @variant()
    def log_normalizer(df: Real, scale: Factored) -> Real:
        return bartlett.log_normalizer(df, scale.d, scale.logdet(), inverse)

    @variant(simd=True, work=1)
    def grad_logpdf(
        x: Array, df: Real, scale: Factored, rounding: Real, out: Array, work: Array
    ) -> None:
        bartlett.gradient(x, df, scale, inverse, rounding, out, view(work, 0, x.shape))

    @variant(simd=True, work=1)
    def score(
        x: Array,
        df: Real,
        scale: Factored,
        log_normalizer: Real,
        df_slope: Real,
        rounding: Real,
        d_scale: Adjoint,
        work: Array,
    ) -> tuple[Real, Real]:
        pair = view(work, 0, x.shape)
        value, slope = bartlett.score(x, df, scale, inverse, rounding, d_scale, pair)
        return value - log_normalizer, slope + df_slope

    return logpdf, log_weight, log_normalizer, grad_logpdf, score
