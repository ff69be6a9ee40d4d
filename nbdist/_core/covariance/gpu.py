"""Prepare packed covariances for a GPU."""

from typing import Any

from numpy.typing import NDArray

from nbdist._core.covariance import packing
from nbdist._core.covariance.structures import Form
from nbdist._jit import Array, kernel
from nbdist._jit.loops.formula import NEW_FACTOR
from nbdist._jit.scratch import GPU_SCRATCH
from nbdist.kernels.covariance import dense_layout, packed
from nbdist.kernels.covariance.packed import DIMENSION, RANK
from nbdist.kernels.linalg.sizes import SOLVED


def completed(stack: NDArray[Any], form: Form) -> NDArray[Any]:
    """Return packed matrices with all that a GPU's kernels read."""
    if not stack.size:
        return stack
    d, k = packing.dimensions(stack)
    if (needed := form.structure.sizes(d, k).scratch) > GPU_SCRATCH:
        raise ValueError(
            f"this covariance needs {needed} numbers of scratch, and a GPU's thread has"
            f" {GPU_SCRATCH}: one of low rank has at most {GPU_SCRATCH} factors there"
        )
    if form.is_dense and d >= SOLVED:
        stack = stack.copy()
        packing.run(dense_layout.add_whitener, "the matrix", stack.shape[:-1], (NEW_FACTOR, stack))
    return stack


def trimmed(stack: NDArray[Any], form: Form) -> NDArray[Any]:
    """Return the part of packed matrices that a distribution's kernels read."""
    if form.structure.reads_given:
        return stack
    d, k = packing.dimensions(stack)
    return stack[..., : -d * form.structure.sizes(d, k).columns]


def header(stack: NDArray[Any]) -> tuple[int, ...]:
    """Return the first matrix's dimension, rank and state, for `restate`."""
    first: Any = stack.flat
    return int(first[DIMENSION]), int(first[RANK]), int(packed.state(first))


@kernel
def restate(cov: Array, known: tuple[int, ...]) -> None:
    """Write a `header` again, so that the compiler can see its values."""
    cov[DIMENSION] = known[0]
    packed.set_rank(cov, known[1], known[2])
