"""The mathematics, written once for the CPU and the GPU.

These are plain functions for compiled code. They trust their arguments' shapes, and allocate only
if declared with ``allocates=True``. This module exports the SIMD arithmetic that you need to write
a family of your own.

Each family has a module; start with `gamma`. The density is f(x) / Z: ``log_weight`` is the
unnormalised log-density, log f, and ``log_normalizer`` is log Z. ``score`` returns the log-density
with its gradient in the parameters. A kernel's argument names say which parameters, or which other
kernels' results, it is passed.
"""

from nbdist._jit import fma, select, sqrt
from nbdist.kernels.special.elementary import exp, expm1, log, log1p

__all__ = ["exp", "expm1", "fma", "log", "log1p", "select", "sqrt"]
