"""Distributions in your own CUDA kernels. This needs the ``cuda`` extra.

GPU arrays need no import from here: pass them to a distribution's methods, or to `nbdist.special`.

In the source, `_handle` implements `to_device`. For calls on GPU arrays, start with `_scoring`. It
describes the arrays (`_owners`), uploads the parameters (`_staging`), chooses a CUDA kernel
(`_plan`, `_kernels`) and queues it (`_launch`). `_wide` is a faster path for high dimensions.

An *owner* adapts an array's library: CuPy, PyTorch, Numba or another. A *picker* is a device
function that fetches one operand for a thread's point (`_access`). A *tile* is a thread block's
buffer in shared memory.
"""

from nbdist.cuda._handle import DeviceDistribution, to_device

__all__ = ["DeviceDistribution", "to_device"]
