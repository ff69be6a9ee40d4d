"""Sobol's points, scrambled by random triangular matrices and digital shifts (Matousek 1998).

The seeds are fixed, so every call gets the same points. ``tools/sobol.py`` writes the table.
"""

from importlib import resources
from typing import Any

import numpy as np

from nbdist._jit import Array, Real, by_precision, fma, kernel, like
from nbdist.kernels.special.elementary import EPSILON, minimum

with (resources.files(__package__) / "sobol.npy").open("rb") as _file:
    _DIRECTIONS = np.load(_file)
COLUMNS = _DIRECTIONS.shape[1]
"""The direction numbers in each dimension, which give ``2**COLUMNS`` points."""
REPLICATES = 8
"""The independent scramblings, whose spread gives the error estimate."""

_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_HALF, _TOP = np.uint64(32), np.uint32(2**31)


@kernel
def hashed(number: int) -> int:
    """Return 32 bits that look random, and are 0 for 0."""
    word = np.uint64(number) * _MULTIPLIER
    return np.uint32((word ^ word >> _HALF) * _MULTIPLIER >> _HALF)  # type: ignore[return-value]


@kernel(allocates=True)
def scrambled(d: int, seed: int) -> Array:
    """Return, for each replicate and dimension, the direction numbers and then a digital shift."""
    table = np.zeros((REPLICATES, d, COLUMNS + 1), np.uint32)
    state = _INCREMENT + np.uint64(hashed(seed))
    for k in range(d):
        for r in range(REPLICATES):
            own, given = table[r, k], _DIRECTIONS[k]
            for digit in range(COLUMNS + 1):
                state = state * _MULTIPLIER + _INCREMENT
                word = own[COLUMNS] = np.uint32(state >> _HALF)
                place, column = np.uint32(_TOP >> digit), np.uint32((word | _TOP) >> digit)
                for j in range(np.uint64(digit), np.uint64(COLUMNS)):
                    own[j] ^= column if given[j] & place else np.uint32(0)
    return table


@kernel
def first_points(directions: Array, out: Array) -> None:
    """Write one dimension of as many points as `out` holds, which is a power of two."""
    out[0] = directions[COLUMNS]
    size, j = 1, 0
    while size < len(out):
        for i in range(np.uint64(size)):
            out[i + np.uint64(size)] = out[i] ^ directions[j]
        size, j = 2 * size, j + 1


@kernel
def offset(directions: Array, index: int) -> int:
    """Return the bits whose XOR turns the first points into those from `index` on."""
    bits, j = np.uint32(0), 0
    while index >> j:
        bits, j = np.uint32(bits ^ directions[j] * (index >> j & 1)), j + 1
    return bits  # type: ignore[return-value]


@kernel
def lowest_bit(number: int) -> int:
    """Return the place of a positive integer's lowest bit."""
    place = 0
    while not number >> place & 1:
        place += 1
    return place


@kernel(simd=True)
def uniform(model: Real, bits: Any) -> Real:
    """Return 32 bits as a number strictly between 0 and 1, in the precision of `model`."""
    u = fma(like(model, bits), 2.0**-32, 2.0**-33)
    return minimum(u, 1.0 - 0.5 * by_precision(model, EPSILON))
