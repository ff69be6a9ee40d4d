"""The multivariate extended skew normal, in the Cholesky form.

With ``z = L^-1 (x - loc)`` and ``t = alpha.z + tau stretch``, the weight is
``exp((min(tau, 0)**2 - z.z) / 2) Phi(t)``. A negative tau moves the mass to
``z = -recoil alpha``, so points are measured from there: ``y = z + recoil alpha``.
"""

from nbdist._jit import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    copysign,
    fma,
    isfinite,
    kernel,
    like,
    select,
    sqrt,
    view,
    zero,
)
from nbdist.kernels import random
from nbdist.kernels.covariance.adjoint import Adjoint
from nbdist.kernels.covariance.missing.observed import SHRINK
from nbdist.kernels.covariance.protocol import Factored, limit_where_nan
from nbdist.kernels.linalg import cholesky
from nbdist.kernels.linalg.vectors import dot, shift
from nbdist.kernels.multivariate_normal import factor_distance
from nbdist.kernels.random import Stream
from nbdist.kernels.shared import one_sided, skew
from nbdist.kernels.shared.multivariate_skew import (
    growth_of,
    latent,
    latent_change,
    log_scaled_ndtr,
    stretch_of,
)
from nbdist.kernels.shared.skew import UNRESTRICTED
from nbdist.kernels.special.elementary import (
    INF,
    LOG_2PI,
    NAN,
    bounded_from,
    hypot,
    maximum,
    minimum,
    spacing,
)
from nbdist.kernels.special.wedge import HUGE

_TOP = (2.0**126, 2.0**1022)  # in this unit, no term of ``alpha.y`` overflows


@kernel(simd=True)
def stretch(alpha: Array) -> Real:
    return stretch_of(alpha)


@kernel(simd=True)
def growth(alpha: Array, stretch: Real) -> Real:
    return growth_of(alpha, stretch)


@kernel(simd=True)
def recoil(tau: Real, stretch: Real) -> Real:
    return minimum(tau, 0.0) / stretch


@kernel(simd=True)
def offset(tau: Real, stretch: Real) -> Real:
    """Return t at y = 0."""
    return select(tau > 0.0, tau * stretch, tau / stretch)


@kernel(simd=True)
def _along(alpha: Array, y: Array) -> Real:
    """Return ``alpha.y``, even if a part of the sum overflows."""
    along = dot(alpha, y)
    if any_lane(~isfinite(along)):
        top, shrunk = by_precision(along, _TOP), zero(along)
        for i in range(len(y)):
            shrunk = fma(alpha[i] / top, y[i], shrunk)
        along = select(isfinite(along), along, top * shrunk)
    return along


@kernel(simd=True)
def _log_weight(square: Real, along: Real, offset: Real) -> Real:
    """Return the log-weight from ``y.y`` and ``alpha.y``."""
    t, below = along + offset, along + maximum(offset, 0.0)
    rest = select(t < 0.0, below * below, select(offset < 0.0, -offset * (t + along), 0.0))
    return fma(-0.5, square + rest, log_scaled_ndtr(t))


@kernel(simd=True)
def log_weight(
    x: Array, alpha: Array, loc: Array, scale: Factored, recoil: Real, offset: Real
) -> Real:
    square, along = scale.shifted_sums(x, loc, recoil, alpha)
    far = ~isfinite(along) & (square < INF)
    if any_lane(far):  # as in `_along`, but y is not stored
        top, shrunk = by_precision(along, _TOP), zero(along)
        for j in range(scale.d):
            shrunk = fma(scale.unwhitened(j, alpha, top), x[j] - loc[j], shrunk)
            shrunk = fma(alpha[j] / top, recoil * alpha[j], shrunk)
        along = select(far, top * shrunk, along)
    return limit_where_nan(_log_weight(square, along, offset), x, -INF)


@kernel(simd=True)
def log_normalizer(tau: Real, scale: Factored) -> Real:
    return scale.log_gaussian_integral() + log_scaled_ndtr(tau)


@kernel(simd=True)
def logpdf(x: Array, alpha: Array, loc: Array, L: Array, tau: Real, work: Array) -> Real:
    """Return the log-density, from the scale's Cholesky factor and d items of `work`."""
    y, s = view(work, 0, (len(x),)), stretch_of(alpha)
    tau = like(y, tau)
    factor_distance(x, loc, L, y)
    shift(y, recoil(tau, s), alpha)
    value = limit_where_nan(_log_weight(dot(y, y), _along(alpha, y), offset(tau, s)), x, -INF)
    return value - 0.5 * fma(like(y, len(x)), LOG_2PI, cholesky.logdet(L)) - log_scaled_ndtr(tau)


@kernel(simd=True)
def add_skewness(z: Array, excess: Real, alpha: Array, stretch: Real) -> None:
    """Along alpha, shrink a normal vector by `stretch` and add `excess`, which is U - tau."""
    huge = stretch > by_precision(z, HUGE)
    unit = select(huge, by_precision(z, SHRINK), like(stretch, 1.0))
    along, square = zero(z), zero(alpha)
    for i in range(len(z)):
        entry = unit * alpha[i]
        along, square = fma(entry, z[i], along), fma(entry, entry, square)
    length = select(huge, sqrt(square), stretch)
    step = (excess - along / (unit + length)) / length
    for i in range(len(z)):
        z[i] = fma(step, unit * alpha[i], z[i])


@kernel(simd=True, inline=False)
def _clear_wall(
    x: Array, alpha: Array, loc: Array, scale: Factored, tau: Real, stretch: Real, sheer: Mask
) -> None:
    """Where `sheer` holds and the square of a negative t overflows, move `x` across the wall.

    The coordinate that moves is the one whose step is the shortest once whitened.
    """
    for _ in range(8):
        square, along = scale.shifted_sums(x, loc, recoil(tau, stretch), alpha)
        behind = sheer & (square < INF) & (_log_weight(square, along, offset(tau, stretch)) == -INF)
        if not any_lane(behind):
            break
        depth = -(along + offset(tau, stretch)) / stretch
        least, choice, move = zero(x) + by_precision(x, HUGE), zero(x) - 1.0, zero(x)
        for j in range(scale.d):
            rate = scale.unwhitened(j, alpha, stretch) + zero(x)
            step = maximum(depth / abs(rate), 2.0 * spacing(maximum(abs(x[j]), abs(x[j] - loc[j]))))
            length = step * scale.weight(j)
            better = behind & (length < least)
            least, choice = select(better, length, least), select(better, like(x, j), choice)
            move = select(better, copysign(step, rate), move)
        for j in range(scale.d):
            x[j] = select(choice == j, bounded_from(x[j] + move, loc[j]), x[j])


@kernel(simd=True)
def draw(
    stream: Stream, alpha: Array, loc: Array, scale: Factored, tau: Real, stretch: Real, out: Array
) -> None:
    for i in range(scale.d):
        out[i] = random.normal(stream, i)
    bound = minimum(tau, UNRESTRICTED)
    excess = one_sided.draw(stream, scale.d, bound) - bound
    add_skewness(out, excess, alpha, stretch)
    scale.colorize(out, out)
    for i in range(scale.d):
        out[i] = bounded_from(loc[i] + out[i], loc[i])
    sheer = skew.has_sharp_edge(1.0 / stretch, bound) & (excess == excess)  # a mask for each lane
    if any_lane(sheer):
        _clear_wall(out, alpha, loc, scale, tau, stretch, sheer)


@kernel(simd=True)
def _hazard_terms(along: Real, recoil: Real, offset: Real) -> tuple[Real, Real]:
    """Return the hazard at t, and the c for which the gradient in z is ``c alpha - y``."""
    t = along + offset
    hazard, mean = latent(t)
    return hazard, select((t < 0.0) & (offset < 0.0), mean - along, hazard + recoil)


@kernel(simd=True)
def grad_logpdf(
    x: Array, alpha: Array, loc: Array, scale: Factored, recoil: Real, offset: Real, out: Array
) -> None:
    scale.whiten(x, loc, out)
    shift(out, recoil, alpha)
    coefficient = _hazard_terms(_along(alpha, out), recoil, offset)[1]
    for i in range(scale.d):
        out[i] = fma(coefficient, alpha[i], -out[i])
    scale.unwhiten(out, out)


@kernel(simd=True)
def add_score(
    x: Array,
    alpha: Array,
    loc: Array,
    scale: Factored,
    lean: Real,
    offset: Real,
    d_alpha: Array,
    d_loc: Array,
    d_scale: Adjoint,
    work: Array,
) -> tuple[Real, Real, Real]:
    """Add to the gradients in the arrays, for ``lean = tau / stretch``.

    Return the log-weight, ``alpha.y`` and the hazard at t.
    """
    recoil = minimum(lean, 0.0)
    z, g = view(work, 0, (scale.d,)), view(work, scale.d, (scale.d,))
    scale.whiten(x, loc, z)
    for i in range(scale.d):
        g[i] = fma(recoil, alpha[i], z[i])
    along = _along(alpha, g)
    value = limit_where_nan(_log_weight(dot(g, g), along, offset), x, -INF)
    hazard, coefficient = _hazard_terms(along, recoil, offset)
    for i in range(scale.d):
        d_alpha[i] += hazard * fma(lean, alpha[i], z[i])
        g[i] = fma(coefficient, alpha[i], -g[i])
    scale.add_score(g, z, d_loc, d_scale)
    return value, along, hazard


@kernel(simd=True, work=2)
def score(
    x: Array,
    alpha: Array,
    loc: Array,
    scale: Factored,
    tau: Real,
    stretch: Real,
    growth: Real,
    offset: Real,
    log_normalizer: Real,
    d_alpha: Array,
    d_loc: Array,
    d_scale: Adjoint,
    work: Array,
) -> tuple[Real, Real]:
    value, along, hazard = add_score(
        x, alpha, loc, scale, tau / stretch, offset, d_alpha, d_loc, d_scale, work
    )
    shrink = 1.0 / stretch
    reach = fma(maximum(tau, 0.0), growth * (1.0 + shrink), along)
    change = latent_change(reach, tau, shrink, growth)[0]
    return value - log_normalizer, fma(growth, hazard, change)


@kernel
def slope(alpha: Array, scale: Factored, out: Array) -> None:
    """Write the gradient of t in x."""
    scale.unwhiten(alpha, out)


@kernel
def from_azzalini(scale: Factored, alpha: Array, out: Array) -> None:
    """Turn Azzalini's `alpha` into this form's, ``L.T (alpha / sd)``; NaN without full rank."""
    for i in range(scale.d):
        out[i] = 0.0 if scale.has_full_rank() else NAN
    for i in range(scale.d):
        first, last = scale.columns(i)
        sd = zero(scale.size())
        for j in range(first, last):
            sd = hypot(scale.entry(i, j), sd)
        for j in range(first, last):
            out[j] = fma(scale.entry(i, j) / sd, alpha[i], out[j])


@kernel
def to_mesn(scale: Factored, alpha: Array, loading: Array, root: Array) -> None:
    """Write ``loading = L alpha / stretch``, and the Cholesky factor of what it leaves.

    ``scale - loading loading.T`` cancels. Instead rotations, from the last column on, turn
    ``(alpha, 1)`` to its last axis and ``[L, 0]`` to ``[root, loading]``.
    """
    length = zero(root) + 1.0
    for i in range(scale.d):
        loading[i] = 0.0
    for k in range(scale.d - 1, -1, -1):
        longer = hypot(alpha[k], length)
        cos, sin, length = length / longer, alpha[k] / longer, longer
        first, last = scale.rows(k)
        for i in range(scale.d):
            entry = scale.entry(i, k) if first <= i < last else 0.0
            root[i, k] = fma(cos, entry, -sin * loading[i]) if i >= k else 0.0
            loading[i] = fma(cos, loading[i], sin * entry)
