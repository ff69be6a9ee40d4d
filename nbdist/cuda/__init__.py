"""Distributions in your own CUDA kernels. This needs the ``cuda`` extra.

GPU arrays need no import from here: pass them to a distribution's methods, or to
`nbdist.special`.
"""

from nbdist.cuda._handle import DeviceDistribution, to_device

__all__ = ["DeviceDistribution", "to_device"]
