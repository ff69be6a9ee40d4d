"""`marginal`, `affine` and `conditional` in compiled code, for one multivariate normal or t.

The mathematics is in `nbdist.kernels.covariance.maps`. This converts the arguments, and builds the
result. A bad shape raises, and a bad value gives a distribution that is not valid.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba.core import errors, types

from nbdist._core.covariance.structures import MATRIX, Form
from nbdist._core.declaration import has_kernel
from nbdist._jit import Array, Real, kernel, strong, zero
from nbdist._jit.calls import Call, cached, on_cuda, primitive
from nbdist._jit.classes import covariance
from nbdist._jit.classes.attributes import python_only
from nbdist._jit.classes.constructors import construct_like
from nbdist._jit.classes.types import DistributionType, get_field
from nbdist._jit.compiler import call, forward
from nbdist._jit.decorator import named, wrapping
from nbdist._jit.numbers import weak
from nbdist._jit.public import number_type
from nbdist._jit.scratch import fill_nan, fresh
from nbdist.kernels.covariance import maps, packed
from nbdist.kernels.covariance.packed import OFF_SUPPORT, RANK
from nbdist.kernels.linalg.vectors import dot
from nbdist.kernels.special.elementary import INF


@kernel(allocates=True)
def _checked(positions: Any, d: int) -> Array:
    chosen, seen = np.empty(len(positions), np.intp), np.zeros(d, np.bool_)
    for k in range(len(chosen)):
        i = np.intp(positions[k])
        if not -d <= i < d or seen[i]:
            raise ValueError("indices must be distinct, and in range")
        chosen[k], seen[i] = i % d, True
    return chosen


@kernel(allocates=True)
def _from_integer(position: int, d: int) -> Array:
    return _checked((position,), d)


@kernel(allocates=True)
def _from_slice(positions: slice, d: int) -> Array:
    return np.arange(d)[positions].copy()


@kernel(allocates=True)
def _from_range(positions: range, d: int) -> Array:
    return _checked(np.arange(positions.start, positions.stop, positions.step), d)


@kernel(allocates=True)
def _from_mask(mask: Any, d: int) -> Array:
    if len(mask) != d:
        raise ValueError("the mask must have an item for each coordinate")
    return np.flatnonzero(np.asarray(mask))


def _type_coordinates(context: Any, indices: types.Type, d: types.Type) -> Call:
    item = getattr(indices, "dtype", None) if getattr(indices, "ndim", 1) == 1 else None
    function: Any
    if isinstance(indices, types.SliceType | types.Integer):
        function = _from_integer if isinstance(indices, types.Integer) else _from_slice
    elif isinstance(indices, types.RangeType):
        function = _from_range
    elif isinstance(item, types.Boolean | types.Integer):
        function = _checked if isinstance(item, types.Integer) else _from_mask
    else:
        raise errors.TypingError(f"indices must be integers, a mask or a slice, not {indices}")
    return call(function, context, indices, d)


@primitive(_type_coordinates)
def _coordinates(indices: Any, d: int) -> Array:
    """Return distinct coordinates from 0 to d - 1, given positions, a mask, a range or a slice."""


class _Maps(NamedTuple):
    marginal: Any
    affine: Any
    conditional: Any


@cached
def _source(dist: DistributionType) -> Any:
    """Return the kernel that gives a distribution's matrix in float64, without Spark's cutoff."""
    name, is_float32 = dist.family._matrix, dist.real == types.float32
    form, as_spark = dist.kind.forms[name].plain, dist.kind.singular == "spark"
    read, given = covariance.whole(name), covariance.given_of(form)
    pack = covariance.packer(form, is_float32, types.float64)

    def source(dist: Any) -> Array:
        cov = read(dist)
        if as_spark:  # noqa: SIM102 (Numba prunes this test, but not half of one)
            if packed.is_projected(cov):
                plain = pack(given(cov))
                if packed.is_valid(plain):
                    return plain
        if is_float32:
            return cov.astype(np.float64)
        return cov

    return kernel(allocates=True)(named(source, pack, dist.kind, dist.real))


@cached
def _result(form: Form, real: types.Type) -> Any:
    """Return the kernel that makes a `Covariance` of a map's status and packed array."""
    hold, finish = covariance.holder(form), covariance.finisher(real)

    @wrapping(finish, tag=form, allocates=True)
    def result(status: Real, d: int, k: int, out: Array) -> Any:
        return hold(finish(status, d, k, 0, out))

    return result


@cached
def _maps(dist: DistributionType, real: types.Type, any_float32: bool) -> _Maps:
    """Return the three methods, with results in `real`."""
    family, source, centre_name = dist.family, _source(dist), dist.family._centre
    form = dist.kind.forms[family._matrix]
    select, transform, regress = (
        each.on_packed(form.structure) for each in (maps.marginal, maps.affine, maps.regress)
    )
    derived, keeps_width = form.derived.structure, form.structure.is_closed
    observe, rescale = maps.observe.on_packed(derived), maps.rescale.on_packed(derived)
    sizes, dense_sizes = derived.sizes, MATRIX.structure.sizes
    result, dense_result = _result(form.derived, real), _result(MATRIX, real)
    is_t = has_kernel(family, "conditional_factor")
    conditional_factor: Any = getattr(family.kernels, "conditional_factor", None)
    is_float32, A_is_float32 = np.float64(dist.real == types.float32), np.float64(any_float32)
    epsilon = np.float64(np.finfo(np.float32 if any_float32 else np.float64).eps)
    number = np.dtype(str(real)).type

    def type_rebuilt(context: Any, dist: DistributionType, *changes: types.Type) -> Call:
        names = centre_name, family._matrix, "df"
        return construct_like(context, dist, dict(zip(names, changes, strict=False)))

    @primitive(type_rebuilt)
    def rebuilt(*args: Any) -> Any:
        """Return the distribution with a new centre and matrix, and perhaps `df`."""

    def marginal(dist: Any, indices: Any) -> Any:
        cov, loc = source(dist), get_field(dist, centre_name)
        chosen, k = _coordinates(indices, len(loc)), packed.dimensions(cov)[1] * keeps_width
        if not len(chosen):
            raise ValueError("indices must name at least one coordinate")
        out, centre = fresh(sizes(len(chosen), k).packed), np.empty(len(chosen), number)
        for i in range(len(chosen)):
            centre[i] = loc[chosen[i]]
        status = packed.status(cov) or select(cov, chosen, is_float32, out)
        return rebuilt(dist, centre, result(status, len(chosen), k, out))

    def affine(dist: Any, A: Array, b: Any) -> Any:
        cov, loc = source(dist), get_field(dist, centre_name)
        m, shifts = len(A), _as_vector(b)
        if not m or A.shape[1] != len(loc) or len(shifts) not in (1, m):
            raise ValueError("the shape of A or b does not fit the distribution")
        out, centre = fresh(dense_sizes(m, 0).packed), np.empty(m, number)
        for i in range(m):
            centre[i] = dot(A[i], loc) + shifts[i % len(shifts)]
        status = packed.status(cov) or transform(cov, A, is_float32, A_is_float32, out)
        return rebuilt(dist, centre, dense_result(status, m, 0, out))

    def conditional(dist: Any, indices: Any, values: Any) -> Any:
        cov, loc = source(dist), get_field(dist, centre_name)
        given, x = _coordinates(indices, len(loc)), _as_vector(values)
        rest, k = _others(given, len(loc)), packed.dimensions(cov)[1] * keeps_width
        if not len(rest) or len(x) != len(given):
            raise ValueError("indices must leave a coordinate free, and have a value each")
        own, m = sizes(len(given), k), len(rest)
        block, gain, out = fresh(own.packed), fresh((m, own.latent)), fresh(sizes(m, k).packed)
        whitened, given_loc, errors = np.zeros(own.observed), np.empty(len(x)), np.empty(len(x))
        for j in range(len(given)):
            given_loc[j] = loc[given[j]]
            errors[j] = epsilon * abs(x[j])
        status, length, rank = packed.status(cov), strong(0.0), strong(0.0)
        if not len(given):
            status = status or select(cov, rest, is_float32, out)
            gain.fill(strong(0.0))
        else:
            status = status or regress(cov, given, rest, errors, is_float32, block, gain, out)
            if not status:
                length, rank = observe(block, x, given_loc, epsilon, whitened), block[RANK]
        if not status and rank < len(given) and not length < INF:
            status = strong(OFF_SUPPORT)
        centre = np.empty(m, number)
        for i in range(m):
            centre[i] = loc[rest[i]] + (0.0 if status else dot(gain[i], whitened))
        if not (status or length < INF):
            fill_nan(centre)
        if is_t:
            df, residual = strong(get_field(dist, "df")), out
            if not status:
                out = fresh(len(residual))
                status = rescale(residual, conditional_factor(df, rank, length), out)
            return rebuilt(dist, centre, result(status, m, k, out), number(df + rank))
        return rebuilt(dist, centre, result(status, m, k, out))

    parts = source, select, result, any_float32
    return _Maps(
        *[kernel(allocates=True)(named(f, *parts)) for f in (marginal, affine, conditional)]
    )


@kernel(allocates=True)
def _others(given: Array, d: int) -> Array:
    rest, count = np.arange(d), 0
    for i in given:
        rest[i] = -1
    for i in range(d):
        if rest[i] >= 0:
            rest[count], count = i, count + 1
    return rest[:count]


@kernel(allocates=True)
def _from_number(value: Real) -> Array:
    return np.full(1, strong(zero(value) + value), np.float64)


@kernel(allocates=True)
def _from_sequence(values: Any) -> Array:
    vector = np.empty(len(values))
    for k in range(len(vector)):
        vector[k] = values[k]
    return vector


@kernel(allocates=True)
def _from_mixed_tuple(values: Any) -> Array:
    return _from_sequence(np.array(values))


def _type_as_vector(context: Any, ty: types.Type) -> Call:
    if isinstance(ty, types.Tuple) and len(ty) and all(map(number_type, ty)):
        return call(_from_mixed_tuple, context, ty)
    if hasattr(ty, "dtype") and getattr(ty, "ndim", 1) == 1 and number_type(ty.dtype):
        return call(_from_sequence, context, ty)
    if ty == weak or number_type(ty):
        return call(_from_number, context, ty)
    raise errors.TypingError(f"in compiled code, values and b are one vector or number, not {ty}")


@primitive(_type_as_vector)
def _as_vector(values: Any) -> Array:
    """Return a number or a sequence as a float64 vector."""


def _type_map(name: str, context: Any, dist: DistributionType, *args: types.Type) -> Call:
    if not dist.kind.parameters[dist.family._matrix].elliptical:
        python_only(dist.family, name)
    if on_cuda(context):
        raise errors.TypingError(f"a CUDA kernel cannot use {name}: do that in Python")
    if name == "affine":
        covariance.require_array("A", args[0], 2)
    numbers = [getattr(ty, "dtype", ty) for ty in args[name != "affine" :]]
    reals = [dist.real, *filter(None, map(number_type, numbers))]
    maps = _maps(dist, number_type(*reals), types.float32 in reals)
    return forward(getattr(maps, name), context, dist, *args)


type_marginal, type_affine, type_conditional = (
    functools.partial(_type_map, name) for name in _Maps._fields
)


def type_rank(context: Any, dist: DistributionType) -> Call:
    """Type ``dist.rank``."""
    name = dist.family._matrix
    inner = call(_rank, context, types.int32, dist.fields[name])
    return Call(
        inner.returns,
        lambda c, b, value: inner.emit(c, b, *[dist.get(b, value, k) for k in ("fault", name)]),
    )


@kernel
def _rank(fault: int, cov: Array) -> int:
    return 0 if fault else covariance.rank(cov)
