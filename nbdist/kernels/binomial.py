"""The binomial distribution, given by a probability or by its logit. Its weight is its pmf."""

from typing import Any, TypeAlias

from nbdist._jit import Real, any_lane, fma, kernel, like, select, sqrt, zero
from nbdist._jit.text import Source
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import counts
from nbdist.kernels.shared.counts import FEW
from nbdist.kernels.shared.tails import cdfs, mirrored
from nbdist.kernels.special import incomplete, inversion, saddle
from nbdist.kernels.special.elementary import INF, exp, floor, minimum, two_sum, weighted
from nbdist.kernels.special.incomplete import Tail
from nbdist.kernels.special.saddle import Chance

Law: TypeAlias = tuple[Real, Chance, Real]
"""The number of trials, the chance of each, and what its rounding takes from the mean."""

_MANY = 1e4  # trials, from which that matters


@kernel(simd=True)
def _by_p(n: Real, p: Real) -> Law:
    return n, saddle.chance(p), zero(n)


@kernel(simd=True, inline=False)
def _rounding(logit: Real, c: Chance) -> Real:
    """Return ``(1 + tanh(logit / 2)) / 2`` less the chance, by Lambert's continued fraction."""
    low = c.p < 0.5
    h, fraction = select(low, 0.5 * logit, -0.5 * logit), zero(logit)
    for odd in range(21, 1, -2):
        fraction = h * h / (fraction + like(h, odd))
    near, lost = two_sum(zero(h) + 0.5, 0.5 * h)
    rest = (near - select(low, c.p, c.q)) + fma(-0.5 * h, fraction / (1.0 + fraction), lost)
    return select(low, rest, -rest)


@kernel(simd=True)
def _by_logit(n: Real, logit: Real) -> Law:
    c, lost, coarse = saddle.chance_of_logit(logit), zero(n), (n > _MANY) & (abs(logit) < 2.0)
    if any_lane(coarse):
        lost = select(coarse, n * _rounding(logit, c), lost)
    return n, c, lost


@kernel(simd=True)
def _gap(a: Real, b: Real, law: Law) -> Real:
    return saddle.share_gap(a, b, law[1]) + law[2]


@kernel(simd=True, inline=False)
def _between(k: Real, law: Law) -> Real:
    n, c, _ = law
    first, second = saddle.shares(k, n - k, c, _gap(k, n - k, law))
    return -(first.deviance + second.deviance + saddle.log_joint_spread(k, n - k))


@kernel(simd=True)
def _logpmf(k: Real, law: Law) -> Real:
    n, c, lost = law
    value = select(k > n, -INF, weighted(n, select(k == 0.0, c.log_q, c.log_p)) + 0.0)
    inner = (k > 0.0) & (k < n)
    if any_lane(inner):
        value = select(
            inner, _between(select(inner, k, 1.0), (select(inner, n, 2.0), c, lost)), value
        )
    return value


@kernel(simd=True)
def _rarer(law: Law) -> Law:
    """Return the law of the less likely outcome's count."""
    n, c, lost = law
    turn = c.p > c.q
    rarer = Chance(
        select(turn, c.q, c.p),
        select(turn, c.p, c.q),
        select(turn, c.log_q, c.log_p),
        select(turn, c.log_p, c.log_q),
    )
    return n, rarer, select(turn, -lost, lost)


@kernel(simd=True)
def _moments(law: Law) -> tuple[Real, Real, Real]:
    n, c, _ = law
    return n * c.p, sqrt(n * c.p * c.q), c.q - c.p


@kernel(simd=True, inline=False)
def _draw(stream: Stream, law: Law) -> Real:
    rarer = _rarer(law)
    (n, c, _), (mean, sd, _), k = rarer, _moments(rarer), zero(law[0])
    few = mean < FEW
    if any_lane(few):
        odds = c.p / c.q
        k = minimum(counts.search(stream, n * c.log_q, n * odds, -odds, few), n)
    if any_lane(~few):
        b, peak = fma(2.53, sd, 1.15), exp(_logpmf(floor(mean + c.p), rarer))
        a, height = fma(0.0248, b, fma(0.01, c.p, -0.0873)), (2.83 + 5.1 / b) * sd * peak
        hat = a, b, height, 0.92 - 4.2 / b, zero(b) + 0.5
        k = select(few, k, counts.reject(stream, _logpmf, rarer, mean, hat, ~few))
    return counts.storable(select(law[1].p > law[1].q, n - k, k))


@kernel(simd=True)
def _tail(k: Real, law: Law) -> Tail:
    (n, c, _), a = law, k + 1.0
    return mirrored(incomplete.beta_tail(a, n - k, c, _gap(a, n - k, law)))


@kernel(simd=True, inline=False)
def _quantile(p: Real, law: Law, upper: bool) -> Real:
    last = select(law[1].log_p > -INF, law[0], 0.0)
    return inversion.count_quantile(_tail, law, p, upper, _moments(law), last)


@kernel(simd=True)
def _score_in_logit(k: Real, law: Law) -> tuple[Real, Real]:
    return _logpmf(k, law), -_gap(k, law[0] - k, law)


@kernel(simd=True)
def _score_in_p(k: Real, law: Law) -> tuple[Real, Real]:
    (n, c, _), (value, slope) = law, _score_in_logit(k, law)
    slope = select(k == 0.0, -n / c.q, select(k == n, n / c.p, slope / (c.p * c.q)))
    return value, select(n == 0.0, 0.0, slope)


@kernel(simd=True)
def boundary_score(k: Real, n: Real, p: Real) -> tuple[Real]:
    return (n * (counts.first_slope(k, p) - counts.first_slope(n - k, 1.0 - p)),)


@kernel
def _entropy(law: Law) -> Real:
    rarer = _rarer(law)
    return counts.entropy(_logpmf, rarer, _moments(rarer), law[0])


@kernel(simd=True)
def _log_normalizer() -> Real:
    return 0.0


def _kernels(parameter: str, law_of: Any, score: Any, **more: Any) -> type:
    """Return the family's kernels, for a `parameter` from which `law_of` gives the `Law`."""

    def given(name: str, function: Any, *lead: str, more: tuple[str, ...] = ()) -> Any:
        source = Source()
        law = source.call(law_of, "n", parameter)
        source.lines.append(f"return {source.call(function, *lead, law, *more)}")
        return source.kernel(name, [*lead, "n", parameter], function.simd)

    found = dict(
        zip(("cdf", "sf", "logcdf", "logsf"), cdfs(given("tail", _tail, "x")), strict=True)
    )
    for name, function in {"log_weight": _logpmf, "draw": _draw, "score": score}.items():
        found[name] = given(name, function, "x")
    for name, upper in ("ppf", "False"), ("isf", "True"):
        found[name] = given(name, _quantile, "x", more=(upper,))
    found |= {"entropy": given("entropy", _entropy), "log_normalizer": _log_normalizer}
    return type("kernels", (), found | more)


BY_P = _kernels("p", _by_p, _score_in_p, boundary_score=boundary_score)
BY_LOGITS = _kernels("logits", _by_logit, _score_in_logit)
