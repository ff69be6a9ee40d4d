"""`Covariance` in compiled code: building one, and its members."""

import functools
from typing import Any

import numpy as np
from numba.core import errors, types

from nbdist._core.covariance.covariance import Covariance
from nbdist._core.covariance.packing import MEMORY, unpacking
from nbdist._core.covariance.structures import LOW_RANK, MATRIX, Form
from nbdist._jit import Array, Real, Result, kernel, like, view, zero
from nbdist._jit.calls import Call, lent, on_cuda, primitive
from nbdist._jit.classes.types import CovarianceType, member
from nbdist._jit.compiler import call, forward
from nbdist._jit.decorator import wrapping
from nbdist._jit.deferred import insist
from nbdist._jit.overlap import clash, coincide, spans_meet
from nbdist._jit.primitives import uncounted
from nbdist._jit.public import number_type
from nbdist._jit.scratch import empty_for, fill_nan, fresh
from nbdist.kernels.covariance import forms, packed
from nbdist.kernels.covariance.packed import dimension, has_whitener, is_valid
from nbdist.kernels.covariance.singular import spark


@functools.cache
def sealer(form: Form, real: types.Type) -> Any:
    """Return the kernel that records a float64 packed array's status, and stores it as `real`."""
    sizes, narrow = form.structure.sizes, real == types.float32

    @wrapping(sizes, tag=real, allocates=True)
    def seal(status: Real, d: int, k: int, out: Array) -> Array:
        if status != packed.OK:
            packed.spoil(insist(status), d, k, d * sizes(d, k).columns, out)
        if narrow:
            return out.astype(np.float32)
        return out

    return seal


@functools.cache
def packer(form: Form, coarse: bool, real: types.Type, as_spark: bool = False) -> Any:
    """Return the kernel that packs a matrix in float64, and stores it as `real`."""
    pack, settle = form.pack, spark.settle if as_spark else form.settle or form.pack
    sizes, seal, flag = form.structure.sizes, sealer(form, real), np.float64(coarse)
    square, has_factors, uncertain = form.is_dense, form is LOW_RANK, bool(form.settle)
    narrow = real == types.float32

    @wrapping(pack, settle, seal, tag=(form, coarse), simd=False, allocates=True)
    def factor(given: Array) -> Array:
        d, k = len(given), (given.shape[-1] - 1) * has_factors
        if d == 0 or (square and given.shape[-1] != d):
            raise ValueError("a covariance must be square, and not empty")
        out = fresh(sizes(d, k).packed)
        status = pack(given, flag, out)
        if uncertain:  # noqa: SIM102 (Numba prunes this test, but not half of one)
            if status == packed.SINGULAR:
                status = settle(given, flag, out)
        if narrow:
            return seal(status, d, k, out)
        if status != packed.OK:  # passing `out` on would cost the usual case a reference count
            seal(status, d, k, view(out, 0, out.shape))
        return out

    return factor


@functools.cache
def adapter(form: Form, real: types.Type) -> Any:
    """Return the kernel that copies a packed covariance under Spark's rule, as `real`."""
    adapt, factors, seal = form.structure.adapt, form.structure.factors, sealer(form, real)

    @wrapping(adapt, factors, seal, allocates=True)
    def adapted(cov: Array) -> Array:
        out = cov.astype(np.float64)
        status = adapt(out) if is_valid(out) else out[packed.STATUS]
        return seal(status, dimension(cov), factors(cov), out)

    return adapted


@functools.cache
def over_stack(function: Any, rank: int, ndim: int) -> Any:
    """Extend a kernel that packs an item with `rank` axes to an array with `ndim` more."""
    if not ndim:
        return function

    @wrapping(function, tag=(rank, ndim), allocates=True)
    def pack_all(given: Array) -> Array:
        if not given.size:
            raise ValueError("a stack of covariances must not be empty")
        first = function(given[origin])
        out = np.empty(given.shape[:ndim] + first.shape, first.dtype)
        for index in np.ndindex(given.shape[:ndim]):
            own, place = first if index == origin else function(given[index]), out[index]
            for k in range(np.uint64(len(own))):
                place[k] = own[k]
        return out

    origin = (0,) * ndim
    return pack_all


@functools.cache
def given_of(form: Form) -> Any:
    """Return the kernel that views what a packed covariance was built from."""
    sizes, factors, is_matrix = form.structure.sizes, form.structure.factors, form.rank == 2

    @wrapping(sizes, factors)
    def given(cov: Array) -> Array:
        d = dimension(cov)
        columns = sizes(d, factors(cov)).columns
        if is_matrix:
            return Result(view(cov, len(cov) - d * columns, (d, columns)))
        return Result(view(cov, len(cov) - d, (d,)))

    return given


@functools.cache
def holder(form: Form) -> Any:
    """Return the function that makes a `Covariance` of a packed array."""

    def typer(context: Any, array: types.Array) -> Call:
        ty = CovarianceType(array.dtype, form)
        return lent(Call(ty, ty.holding))

    @primitive(typer)
    def hold(cov: Array) -> Covariance:
        return Covariance.from_packed(cov, form)

    return hold


@functools.cache
def _multiplier(form: Form) -> Any:
    structure = form.structure
    rescale, factors, sizes = structure.rescale, structure.factors, structure.sizes
    seal = sealer(form, types.float64)

    @wrapping(rescale, seal, allocates=True)
    def multiplied(cov: Array, factor: Real) -> Array:
        d, k = dimension(cov), factors(cov)
        out = fresh(sizes(d, k).packed)
        status = rescale(cov.astype(np.float64), factor, out)
        return seal(status, d, k, out).astype(cov.dtype)

    return multiplied


def type_whole(context: Any, dist: Any, name: str) -> Call:
    """Return the call that gives a distribution's packed matrix, times its factor if it has one."""
    form = dist.kind.forms[name]
    if not form.base:
        return dist.lend(name)
    if dist.batch_ndim or on_cuda(context):
        raise errors.TypingError(f"read {name} on the CPU, from one member of the batch")
    fields = form.fields(name)
    inner = call(_multiplier(form.base), context, *map(dist.members.get, fields))
    return Call(
        inner.returns,
        lambda c, b, value: inner.emit(c, b, *[dist.get(b, value, k) for k in fields]),
    )


@functools.cache
def whole(name: str) -> Any:
    """Return `type_whole` as a function of a distribution, for kernels."""

    @primitive(lambda context, dist: type_whole(context, dist, name))
    def read(dist: Any) -> Array:
        return dist._values[name].packed

    return read


def require_array(name: str, ty: types.Type, ndim: int, stacked: bool = False) -> None:
    """Refuse anything but a real array with `ndim` axes, or with more if it may be `stacked`."""
    is_real = isinstance(ty, types.Array) and number_type(ty.dtype)
    if not (is_real and (ty.ndim >= ndim if stacked else ty.ndim == ndim)):
        wanted = f"a real array with {ndim} axes{' or more' * stacked}"
        raise errors.TypingError(f"in compiled code, {name} must be {wanted}, not {ty}")


def construct(form: Form, context: Any, given: types.Type) -> Call:
    """Return the call that builds a `Covariance`."""
    if on_cuda(context):
        raise errors.TypingError("build a Covariance in Python, and pass nbdist.cuda.to_device(it)")
    require_array("a covariance", given, form.rank, stacked=True)
    ty = CovarianceType(number_type(given.dtype), form, given.ndim - form.rank)
    pack = packer(form, given.dtype == types.float32, ty.real)
    inner = call(over_stack(pack, form.rank, ty.batch_ndim), context, given)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        value = uncounted(context, builder, given, value)
        return ty.holding(context, builder, inner.emit(context, builder, value))

    return Call(ty, emit)


@kernel(allocates=True)
def _from_low_rank(factor: Array, diagonal: Array | Real) -> Array:
    d, k = factor.shape
    variances = np.asarray(diagonal).ravel()
    if k == 0 or len(variances) != (d if np.asarray(diagonal).ndim else 1):
        raise ValueError("factor has no columns, or diagonal does not fit it")
    given = np.empty((d, k + 1), type(like(zero(factor, diagonal), 1.0)))
    for i in range(d):
        for j in range(k):
            given[i, j] = factor[i, j]
        given[i, k] = variances[i % len(variances)]
    return given


def construct_low_rank(context: Any, factor: types.Type, diagonal: types.Type) -> Call:
    """Return the call to `from_low_rank`."""
    require_array("factor", factor, 2)
    if not number_type(diagonal):
        require_array("diagonal", diagonal, 1)
    return chain(
        forward(_from_low_rank, context, factor, diagonal),
        context,
        functools.partial(construct, LOW_RANK),
    )


def chain(first: Call, context: Any, typer: Any) -> Call:
    """Return the call that passes the result of `first` to the call that `typer` gives for it."""
    second = typer(context, first.returns)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        between = first.emit(context, builder, *values)
        result = second.emit(context, builder, between)
        if context.enable_nrt:
            context.nrt.decref(builder, first.returns, between)
        return result

    return Call(second.returns, emit)


def _type_as_covariance(context: Any, given: Any) -> Call:
    if isinstance(given, CovarianceType):
        return lent(Call(given, lambda context, builder, value: value))
    return construct(MATRIX, context, given)


@primitive(_type_as_covariance)
def as_covariance(given: Array | Covariance) -> Covariance:
    """Return a matrix as a `Covariance`, unless it is one."""
    return given if isinstance(given, Covariance) else Covariance(given)


def _type_unpacked(context: Any, ty: CovarianceType) -> Call:
    inner = call(ty.form.unpack, context, ty.members["packed"])
    return Call(inner.returns, lambda c, b, value: inner.emit(c, b, ty.get(b, value, "packed")))


@primitive(_type_unpacked)
def unpacked(cov: Covariance) -> Any:
    """Return a `Covariance` with the verbs that kernels use."""
    return cov.form.unpack(cov.packed)


@functools.cache
def _matrix_member(write: Any, inverts: bool) -> Any:
    @wrapping(write, tag=MEMORY, allocates=True)
    def read(cov: Array) -> Array:
        d = dimension(cov)
        if 16 * d * d > MEMORY:
            raise MemoryError("the dense matrix is too large for this machine's memory")
        out = np.empty((d, d), cov.dtype)
        if has_whitener(cov) if inverts else is_valid(cov):
            write(cov, out)
        else:
            fill_nan(out)
        return out

    return read


def _stored_matrix(context: Any, array_type: types.Array, form: Form) -> Call:
    """Return the call that views the matrix as it was given, and keeps its owner alive."""
    views = call(given_of(form), context, array_type.copy(readonly=True))
    ty = views.returns

    def emit(context: Any, builder: Any, value: Any) -> Any:
        matrix = views.emit(context, builder, value)
        array = context.make_array(ty)(context, builder, matrix)
        array.meminfo = context.make_array(array_type)(context, builder, value).meminfo
        if context.enable_nrt:
            context.nrt.incref(builder, array_type, value)
        return array._getvalue()

    return Call(ty, emit)


def attribute(context: Any, array_type: types.Array, form: Form, name: str) -> Call | None:
    """Return the call that reads an attribute from a packed covariance."""
    numbers = {"rank": packed.rank, "logdet": packed.logdet, "valid": is_valid}
    if name not in (*numbers, "matrix", "cholesky", "precision"):
        return None
    if array_type.ndim > 1:
        raise errors.TypingError(f"pick one member of the batch before reading {name}")
    if name in numbers:
        return call(numbers[name], context, array_type)
    if name == form.method.removeprefix("from_"):
        return _stored_matrix(context, array_type, form)
    if on_cuda(context):
        raise errors.TypingError(f"a CUDA kernel cannot form the {name}: pass it as an array")
    # prange hoists an attribute out of its loop, so a writable one would be shared.
    write = unpacking(form.unpack, getattr(form.structure, name))
    formed = call(_matrix_member(write, name == "precision"), context, array_type)
    return formed._replace(returns=formed.returns.copy(readonly=True))


def matrix_of(context: Any, dist: Any, name: str) -> Call:
    """Return the call that reads a distribution's matrix."""
    form = dist.kind.forms[name].plain
    return chain(
        type_whole(context, dist, name), context, lambda c, ty: attribute(c, ty, form, "matrix")
    )


@functools.cache
def _transform(function: Any) -> Any:
    needs_work = bool(function.work)

    @wrapping(function, allocates=True)
    def transform(self: Any, x: Array, out: Array, work: Array) -> Array:
        cov = member(self, "packed")
        d, unit = dimension(cov), like(cov, 1.0) * like(x, 1.0)
        result = empty_for(out, (d,), unit)
        if (
            len(x) != d
            or len(result) != d
            or not (has_whitener(cov) if needs_work else is_valid(cov))
        ):
            fill_nan(result)
        elif needs_work:  # it inverts, and copies x to the scratch first, so `out` may overlap x
            scratch = empty_for(work, (d,), unit)
            if len(scratch) < d or clash(work, result) or clash(work, x):
                fill_nan(result)
            else:
                function(cov, x, result, scratch)
        elif clash(out, x) and not (coincide(x, result) and not packed.fault(cov, True)):
            fill_nan(result)
        else:
            function(cov, x, result)
        return Result(result)

    return transform


@functools.cache
def _transform_rows(function: Any) -> Any:
    transform = _transform(function)

    @wrapping(transform, allocates=True)
    def transform_rows(self: Any, x: Array, out: Array, work: Array) -> Array:
        cov = member(self, "packed")
        d, unit = dimension(cov), like(cov, 1.0) * like(x, 1.0)
        result, scratch = empty_for(out, x.shape, unit), empty_for(work, (d,), unit)
        if x.shape[1] != d or result.shape != x.shape:
            raise ValueError("the shape of x or out does not fit the covariance")
        rows = x.copy() if spans_meet(x, result) or clash(work, x) else x
        if clash(work, result):
            raise ValueError("work overlaps out")
        for i in range(len(x)):
            transform(self, rows[i], result[i], scratch)
        return result

    return transform_rows


METHODS = {"whiten": forms.whiten, "colorize": forms.colorize, "solve": forms.solve}


def method(name: str, context: Any, ty: CovarianceType, x: types.Type, *optional: Any) -> Call:
    """Return the call to `whiten`, `colorize` or `solve`, on a vector or on rows."""
    if ty.batch_ndim:
        raise errors.TypingError(f"{name} needs one Covariance: index the batch in Python")
    most = 1 if on_cuda(context) else 2
    if not (isinstance(x, types.Array) and 1 <= x.ndim <= most and number_type(x.dtype)):
        raise errors.TypingError(f"{name} takes a real vector, or on the CPU rows of them, not {x}")
    wrap = _transform if x.ndim == 1 else _transform_rows
    return forward(wrap(unpacking(ty.form.unpack, METHODS[name])), context, ty, x, *optional)
