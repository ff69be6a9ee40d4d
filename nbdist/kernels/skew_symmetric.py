"""Kernels for ``f0(x) G(w(x - centre) + tau) / Z``, put together from those of f0 and G.

Their `fields` are those of f0's density, of f0's sampler and of G's log cdf, in that order.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

from nbdist._jit import Array, Real, kernel, like, pow2, to_bits, view, zero
from nbdist._jit.compiler import Result, named
from nbdist.kernels import random
from nbdist.kernels.elementary import INF, NAN, exp, log
from nbdist.kernels.random import Stream

RAREST = 1e-4
"""The lowest acceptance rate that the sampler takes on."""
_PATIENCE = 60.0  # tries, as a multiple of their expected number
_PROBES = 8


class Parts(NamedTuple):
    """The kernels that a skew-symmetric law is made of, each with its number of fields."""

    logpdf: tuple[Any, int]
    draw: tuple[Any, int]
    logcdf: tuple[Any, int]
    w: Any
    rank: int


@kernel
def _branch(stream: Stream, attempt: int) -> Stream:
    """Return a stream of its own for one try, since f0's sampler may use any slot."""
    key, counter = random.bits(stream, 0, attempt)
    return Stream(key, counter, stream.unit)


@kernel
def _gap(a: Real, b: Real) -> Real:
    """Return how far apart two numbers are, relative to their size or to 1."""
    if a == b:
        return zero(a)
    gap = abs(a - b) / (1.0 + abs(a) + abs(b))
    return gap if gap < INF else like(a, 1.0)


@kernel
def _combine(a: Real, x: Array, b: Real, centre: Array, out: Array) -> None:
    """Write ``a x + b centre``."""
    if x.ndim == 1:
        for i in range(len(x)):
            out[i] = a * x[i] + b * centre[i]
    else:
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                out[i, j] = a * x[i, j] + b * centre[i, j]


def _closure(parts: Parts, **options: Any) -> Any:
    inner = parts.logpdf[0], parts.draw[0], parts.logcdf[0], parts.w
    return lambda function: kernel(**options)(named(function, *inner))


def _steps(parts: Parts, log_f0: Any, propose: Any, skew: Any, mirror: Any) -> tuple[Any, ...]:
    plain, calling_w = _closure(parts), _closure(parts, allocates=True)  # w may make temporaries
    return plain(log_f0), plain(propose), calling_w(skew), plain(mirror)


def _number_steps(parts: Parts) -> tuple[Any, ...]:
    """Return the steps on a point that is a number. They ignore their scratch."""
    (logpdf, a), (draw, b), w = parts.logpdf, parts.draw, parts.w
    end = a + b

    def log_f0(x: Real, fields: Any, work: None) -> Real:
        return logpdf(x, *fields[:a])

    def propose(stream: Stream, fields: Any, out: None, work: None) -> Real:
        return draw(stream, *fields[a:end])

    def skew(x: Real, sign: Real, centre: Real, work: None) -> Real:
        return like(centre, w(sign * (x - centre)))

    def mirror(x: Real, centre: Real) -> Real:
        return centre - (x - centre)

    return _steps(parts, log_f0, propose, skew, mirror)


def _array_steps(parts: Parts) -> tuple[Any, ...]:
    """Return the same steps on a vector or a matrix; `mirror` works in place."""
    (logpdf, a), (draw, b), w = parts.logpdf, parts.draw, parts.w
    end, density_work, draw_work = a + b, logpdf.work, draw.work

    def log_f0(x: Array, fields: Any, work: Array) -> Real:
        if density_work:
            return logpdf(x, *fields[:a], work)
        return logpdf(x, *fields[:a])

    def propose(stream: Stream, fields: Any, out: Array, work: Array) -> Any:
        if draw_work:
            draw(stream, *fields[a:end], out, work)
        else:
            draw(stream, *fields[a:end], out)
        return Result(out)

    def skew(x: Array, sign: Real, centre: Array, work: Array) -> Real:
        residual = view(work, 0, x.shape)
        _combine(sign, x, -sign, centre, residual)
        return like(work, w(residual))

    def mirror(x: Array, centre: Array) -> Any:
        _combine(-1.0, x, 2.0, centre, x)
        return Result(x)

    return _steps(parts, log_f0, propose, skew, mirror)


def build(parts: Parts, names: tuple[str, ...]) -> SimpleNamespace:
    """Return the kernels for one choice of f0, w and G, whose fields are called `names`."""
    log_f0, propose, skew, mirror = (_array_steps if parts.rank else _number_steps)(parts)
    logcdf, start = parts.logcdf[0], parts.logpdf[1] + parts.draw[1]
    closure = _closure(parts, inline=False)

    @closure
    def log_weight(x: Any, centre: Any, tau: Real, fields: Any, work: Any) -> Real:
        value = log_f0(x, fields, work)
        if value > -INF:
            value += logcdf(skew(x, 1.0, centre, work) + tau, *fields[start:])
        return value

    @closure
    def sample(
        stream: Stream, centre: Any, tau: Real, log_z: Real, fields: Any, out: Any, work: Any
    ) -> tuple[bool, Any]:
        """Keep a draw from f0 with probability G; otherwise mirror it, or if tau != 0 try again."""
        rate = exp(log_z)
        for attempt in range(int(_PATIENCE / rate) + 1 if rate >= RAREST else 1):
            x = propose(_branch(stream, attempt), fields, out, work)
            u = random.to_uniform(stream, random.bits(stream, 1, attempt)[0])
            kept = log(u) < logcdf(skew(x, 1.0, centre, work) + tau, *fields[start:])
            if kept or tau == 0.0:
                return rate >= RAREST, (x if kept else mirror(x, centre))
        return False, x

    @closure
    def flaws(centre: Any, tau: Real, fields: Any, out: Any, work: Any) -> tuple[Real, Real, Real]:
        """Return how far from symmetric f0 and G are, and w from odd, at some draws from f0."""
        base = odd = cdf = zero(tau)
        for probe in range(_PROBES):
            x = propose(Stream(to_bits(probe), to_bits(0), like(tau, 1.0)), fields, out, work)
            ahead, density = skew(x, 1.0, centre, work), log_f0(x, fields, work)
            if density > -INF:
                odd = max(odd, _gap(ahead, -skew(x, -1.0, centre, work)))
                base = max(base, _gap(density, log_f0(mirror(x, centre), fields, work)))
            at = pow2(like(tau, 3 * probe - 12))
            both = exp(logcdf(at, *fields[start:])) + exp(logcdf(-at, *fields[start:]))
            cdf = max(cdf, _gap(both, like(tau, 1.0)))
        return base, odd, cdf

    return _bind(parts, names, log_weight, sample, flaws)


def _bind(parts: Parts, names: tuple[str, ...], log_weight: Any, sample: Any, flaws: Any) -> Any:
    """Give the kernels the flat arguments by which a family binds them."""
    units, last = max(parts.logpdf[0].work, parts.draw[0].work, 1), len(names)

    def number_weight(x: Real, centre: Real, tau: Real, *fields: Any) -> Real:
        return log_weight(x, centre, tau, fields, None)

    def array_weight(x: Array, centre: Array, tau: Real, *rest: Any) -> Real:
        return log_weight(x, centre, tau, rest[:last], rest[last])

    def number_draw(stream: Stream, centre: Real, tau: Real, log_z: Real, *fields: Any) -> Real:
        found, x = sample(stream, centre, tau, log_z, fields, None, None)
        return x if found else like(x, NAN)

    def array_draw(stream: Stream, centre: Array, tau: Real, log_z: Real, *rest: Any) -> None:
        out, work = rest[last:]
        if not sample(stream, centre, tau, log_z, rest[:last], out, work)[0]:
            _combine(NAN, out, 0.0, centre, out)

    def flaw(which: int) -> Any:
        def number_flaw(centre: Real, tau: Real, *fields: Any) -> Real:
            return flaws(centre, tau, fields, None, None)[which]

        def array_flaw(centre: Array, tau: Real, *rest: Any) -> Real:
            point, work = view(rest[last], 0, centre.shape), rest[last][centre.size :]
            return flaws(centre, tau, rest[:last], point, work)[which]

        return listed(number_flaw, array_flaw, ("centre", "tau"), (), units + 1, which)

    def listed(number: Any, array: Any, head: Any, out: Any, work: int, tag: Any = "") -> Any:
        function = array if parts.rank else number
        function.arguments = (*head, *names, *(*out, "work") * bool(parts.rank))
        return kernel(work=work * bool(parts.rank))(named(function, flaws, tag))

    return SimpleNamespace(
        log_weight=listed(number_weight, array_weight, ("x", "centre", "tau"), (), units),
        draw=listed(
            number_draw, array_draw, ("stream", "centre", "tau", "log_normalizer"), ("out",), units
        ),
        base_asymmetry=flaw(0),
        w_evenness=flaw(1),
        G_asymmetry=flaw(2),
    )
