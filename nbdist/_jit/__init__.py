"""The language that kernels are written in: one decorator and a few primitives.

Start with `decorator`. A kernel with ``simd=True`` is written for one point, but runs on several at
once, one in each SIMD *lane*; so it chooses with `select` where scalar code would branch. The
subpackage `loops` runs kernels over arrays, and `classes` makes distributions usable in ``@njit``.
"""

from nbdist._jit.decorator import kernel
from nbdist._jit.primitives import (
    Array,
    Mask,
    Real,
    any_lane,
    by_precision,
    copysign,
    fma,
    isfinite,
    like,
    polyval,
    pow2,
    rint,
    select,
    split_exponent,
    sqrt,
    strong,
    to_bits,
    view,
    zero,
)
from nbdist._jit.structs import Result, Struct

__all__ = [
    "Array",
    "Mask",
    "Real",
    "Result",
    "Struct",
    "any_lane",
    "by_precision",
    "copysign",
    "fma",
    "isfinite",
    "kernel",
    "like",
    "polyval",
    "pow2",
    "rint",
    "select",
    "split_exponent",
    "sqrt",
    "strong",
    "to_bits",
    "view",
    "zero",
]
