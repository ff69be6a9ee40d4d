"""The incomplete gamma and beta functions as `nbdist.special` has them: NaN outside the domain."""

from typing import Any

from nbdist._jit import Real, fma, kernel, select, zero
from nbdist._jit.decorator import named
from nbdist.kernels.special import gamma, incomplete, inversion, saddle
from nbdist.kernels.special.elementary import NAN, exp


def _on_one_side(upper: bool) -> tuple[Any, ...]:
    def variants(measure: Any) -> tuple[Any, Any]:
        def of_gamma(a: Real, x: Real) -> Real:
            return measure(incomplete.gamma_tail(a, saddle.of_quotient(a, x, zero(x) + 1.0)), upper)

        def of_beta(a: Real, b: Real, x: Real) -> Real:
            c = saddle.chance(x)
            return measure(incomplete.beta_tail(a, b, c, saddle.binomial_gap(a, b, c)), upper)

        return named(of_gamma, measure), named(of_beta, measure)

    def gamma_inverse(a: Real, p: Real) -> Real:
        u, change = inversion.gamma_quantile(p, upper, a)
        x = exp(u)
        return select(change == 0.0, x, fma(x, change, x))

    def beta_inverse(a: Real, b: Real, p: Real) -> Real:
        return inversion.beta_quantile(p, upper, a, b)

    functions = *variants(incomplete.probability), *variants(incomplete.log_probability)
    for function in (*functions, gamma_inverse, beta_inverse):
        function.__qualname__ += f"[{upper}]"
    return tuple(map(kernel(simd=True), (*functions, gamma_inverse, beta_inverse)))


gammainc, betainc, log_gammainc, log_betainc, gammaincinv, betaincinv = _on_one_side(False)
gammaincc, betaincc, log_gammaincc, log_betaincc, gammainccinv, betainccinv = _on_one_side(True)


@kernel(simd=True)
def betaln(a: Real, b: Real) -> Real:
    return select((a > 0.0) & (b > 0.0), gamma.log_beta(a, b), NAN)
