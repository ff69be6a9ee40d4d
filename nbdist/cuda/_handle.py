"""A distribution as an argument of a user's kernel."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.core.datamodel import register_default
from numba.core.imputils import lower_builtin, lower_cast

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.family import Family
from nbdist._engine.arrays import unsimulated
from nbdist._jit.classes.indexing import type_index, type_len
from nbdist._jit.classes.types import CovarianceType, DistributionType, type_of
from nbdist._jit.structs import TupleModel
from nbdist.cuda._runtime import SIMULATED, cuda, require_gpu, upload


class _Launchable(types.BaseTuple):
    """Makes a type look like its state tuple, since the CUDA launcher rejects custom types."""

    state: Any

    def __len__(self) -> int:
        return len(self.state)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.state)

    @property
    def count(self) -> int:
        raise errors.TypingError("a distribution has no len(): read its batch_shape")

    @property
    def types(self) -> Any:
        """Numba types ``it[0]`` as a tuple's ``types[0]``; here it is an element of the batch."""
        return _Members(self)


class _Members:
    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def __getitem__(self, index: int) -> Any:
        return type_index(None, self.batch, types.intp).returns


class DeviceDistributionType(DistributionType, _Launchable):
    """The type of `to_device`'s result for a distribution."""

    def unify(self, context: Any, other: Any) -> Any:
        """Unify with the type that the same distribution has when a kernel constructs it."""
        return other if getattr(other, "details", None) == self.details else None


class DeviceCovarianceType(CovarianceType, _Launchable):
    """The type of `to_device`'s result for a covariance."""


register_default(DeviceDistributionType)(TupleModel)
register_default(DeviceCovarianceType)(TupleModel)


@lower_cast(DeviceDistributionType, DistributionType)
def _as_built(context: Any, builder: Any, old: Any, new: Any, value: Any) -> Any:
    return value


@lower_builtin("static_getitem", DeviceDistributionType, types.IntegerLiteral)
def _element(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    index = context.get_constant(types.intp, args[1])
    return type_index(context, sig.args[0], types.intp).emit(context, builder, args[0], index)


@lower_builtin(len, DeviceDistributionType)
def _length(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return type_len(context, sig.args[0]).emit(context, builder, *args)


def device_type(host: Family | Covariance) -> Any:
    """Return the Numba type that `host` has on the device."""
    ty = type_of(host)
    return (DeviceCovarianceType if isinstance(ty, CovarianceType) else DeviceDistributionType)(
        *ty.details
    )


class DeviceDistribution:
    """A distribution or covariance whose arrays are on the GPU. `to_device` makes one."""

    def __init__(self, host: Family | Covariance) -> None:
        self.host = host
        self._numba_type_ = device_type(host)
        state = type_of(host).flatten_for_gpu(host)
        self._state = tuple(upload(x) if isinstance(x, np.ndarray) else x for x in state)

    def __len__(self) -> int:
        return len(self._state)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._state)

    def __repr__(self) -> str:
        return f"to_device({self.host!r})"


class _Simulated:
    """Stands in for a handle in Numba's simulator, whose kernels are plain Python."""

    def __init__(self, host: Any) -> None:
        self.host = host

    def __getitem__(self, index: Any) -> "_Simulated":
        return _Simulated(self.host[index])

    def __len__(self) -> int:
        return len(self.host)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.host, name)
        return functools.partial(_call_on_host, found) if callable(found) else found


def _call_on_host(method: Any, *args: Any, work: Any = None, **keywords: Any) -> Any:
    return method(*map(unsimulated, args), **{k: unsimulated(v) for k, v in keywords.items()})


def to_device(dist: Family | Covariance) -> Any:
    """Return a handle to pass to a ``@cuda.jit`` kernel, where it acts as `dist`.

    The parameters are copied to the current device once, and later calls share that copy.

    Parameters
    ----------
    dist : distribution or Covariance
    """
    if not isinstance(dist, Family | Covariance):
        raise TypeError(
            f"to_device takes a distribution or a Covariance, not {type(dist).__name__}"
        )
    require_gpu()
    if SIMULATED:
        return _Simulated(dist)
    handles = vars(dist).setdefault("_handles", {})
    if (device := cuda.get_current_device().id) not in handles:
        handles[device] = DeviceDistribution(dist)
    return handles[device]
