"""The normal cdf family in mpmath, over the whole range of a float."""

import mpmath as mp


def erfcx(x):
    if x < 1e6:
        return mp.exp(x * x) * mp.erfc(x) if x > -100 else mp.inf
    return (1 - 1 / (2 * x * x) + 3 / (4 * x**4) - 15 / (8 * x**6)) / (x * mp.sqrt(mp.pi))


def ndtr(x):
    return mp.ncdf(max(-1e3, min(x, 1e3)))


def log_ndtr(x):
    if x > 0:
        return mp.log1p(-ndtr(-x))
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def inverse_mills(x):
    return mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2))


def ndtri_exp(y):
    if y > -mp.log(2):
        return -ndtri_exp(mp.log(-mp.expm1(y)))
    # log Phi is concave, so Newton's method converges from the left.
    x = -mp.sqrt(-2 * y)
    for _ in range(100):
        step = (log_ndtr(x) - y) / inverse_mills(x)
        x -= step
        if abs(step) < 1e3 * mp.eps * (1 + abs(x)):
            break
    return x


def ndtri(p):
    return mp.mpf(0) if p == 0.5 else ndtri_exp(mp.log(p))
