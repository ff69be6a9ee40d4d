"""`Covariance` in compiled code: building one, and its members."""

import functools
from typing import Any

import numpy as np
from numba.core import errors, types

from nbdist._core.compiled.types import CovarianceType, member
from nbdist._core.covariance import Covariance
from nbdist._core.packing import DIAGONAL, MATRIX, Form
from nbdist._engine.elementwise import number_type
from nbdist._jit import Array, Real, kernel, like, view
from nbdist._jit.calls import Call, lent, on_cuda, primitive
from nbdist._jit.compiler import Result, call, forward, wrapping
from nbdist._jit.scratch import empty_for, fill_nan, same_start, spans_meet
from nbdist.kernels import covariance, factoring, forms
from nbdist.kernels.covariance import DIMENSION, GENERAL, HEADER, LAYOUT, LOGDET, RANK
from nbdist.kernels.elementary import NAN


@kernel(inline=False, allocates=True)
def _settle(given: Array, single: Real, needs: Real, out: Array) -> Real:
    work = np.empty(factoring.settle_work(len(given)))
    return factoring.settle(given, single, needs, out, work)


@functools.cache
def packer(form: Form, single: bool, real: types.Type) -> Any:
    """Return the kernel that packs a matrix in float64, and stores it as `real`."""
    pack, square, narrow = form.pack, form.rank == 2, real == types.float32
    flag, needs = (
        np.float64(single),
        np.float64(factoring.SUPPORT_AND_ROOT if form is MATRIX else factoring.INVERSE),
    )
    uncertain = form.pack in (factoring.pack_matrix, factoring.pack_precision)

    @wrapping(pack, tag=(single, real), simd=False, allocates=True)
    def factor(given: Array) -> Array:
        d = len(given)
        if d == 0 or given.shape[-1] != d:
            raise ValueError("a covariance must be square, and not empty")
        height = d if square else 1
        out = np.empty(factoring.packed_size(d, height))
        status = pack(given, flag, out)
        if uncertain:  # noqa: SIM102 (Numba prunes this test, but not half of one)
            if status == factoring.UNSURE:
                status = _settle(given, flag, needs, out)
        if status != factoring.OK:
            out[LOGDET] = NAN
            fill_nan(view(out, HEADER, (d + 2 * height * d,)))
        if narrow:
            return out.astype(np.float32)
        return out

    return factor


def require_array(name: str, ty: types.Type, ndim: int) -> None:
    """Refuse anything but a real array with `ndim` axes."""
    if not (isinstance(ty, types.Array) and ty.ndim == ndim and number_type(ty.dtype)):
        raise errors.TypingError(
            f"in compiled code, {name} must be a real array with {ndim} axes, not {ty}."
            " Build a batch in Python, pass it in and index it."
        )


def construct(form: Form, context: Any, given: types.Type) -> Call:
    """Return the call that builds a `Covariance`."""
    if on_cuda(context):
        raise errors.TypingError("build a Covariance in Python, and pass nbdist.cuda.to_device(it)")
    require_array("a covariance", given, form.rank)
    ty = CovarianceType(number_type(given.dtype), form)
    inner = call(packer(form, given.dtype == types.float32, ty.real), context, given)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        return context.make_tuple(builder, ty.state, [inner.emit(context, builder, value)])

    return Call(ty, emit)


def _type_as_covariance(context: Any, given: Any) -> Call:
    if isinstance(given, CovarianceType):
        return lent(Call(given, lambda context, builder, value: value))
    return construct(MATRIX, context, given)


@primitive(_type_as_covariance)
def as_covariance(given: Array | Covariance) -> Covariance:
    """Return a matrix as a `Covariance`, unless it is one."""
    return given if isinstance(given, Covariance) else Covariance(given)


@kernel
def is_valid(cov: Array) -> bool:
    """Tell whether a packed covariance came from a proper matrix."""
    return cov[LOGDET] == cov[LOGDET]


@kernel
def dimension(cov: Array) -> int:
    """Return a packed covariance's dimension."""
    return int(cov[DIMENSION])


@kernel
def _rank(cov: Array) -> int:
    return int(cov[RANK]) if is_valid(cov) else 0


@functools.cache
def _matrix_member(write: Any) -> Any:
    needs_work = bool(write.work)

    @wrapping(write, allocates=True)
    def read(cov: Array) -> Array:
        d = dimension(cov)
        out = np.empty((d, d), cov.dtype)
        if needs_work:
            write(cov, out, np.empty(d, cov.dtype))
        else:
            write(cov, out)
        if not is_valid(cov):
            fill_nan(out)
        return out

    return read


def _stored_matrix(context: Any, packed: types.Array) -> Call:
    """Return the call that views the matrix as it was given, and keeps its owner alive."""
    views = call(_given, context, packed)
    ty = views.returns

    def emit(context: Any, builder: Any, value: Any) -> Any:
        matrix = views.emit(context, builder, value)
        array = context.make_array(ty)(context, builder, matrix)
        array.meminfo = context.make_array(packed)(context, builder, value).meminfo
        if context.enable_nrt:
            context.nrt.incref(builder, packed, value)
        return array._getvalue()

    return Call(ty, emit)


@kernel
def _given(cov: Array) -> Array:
    return Result(factoring.matrices(cov, dimension(cov), dimension(cov))[2])


def attribute(context: Any, packed: types.Array, form: Form, name: str) -> Call | None:
    """Return the call that reads an attribute from a packed covariance."""
    numbers = {"rank": _rank, "logdet": covariance.logdet, "valid": is_valid}
    matrices = {"matrix": forms.matrix, "cholesky": forms.lower_root, "precision": forms.precision}
    if name not in numbers | matrices:
        return None
    if packed.ndim > 1:
        raise errors.TypingError(f"pick one member of the batch before reading {name}")
    if name in numbers:
        return call(numbers[name], context, packed)
    if name == form.method.removeprefix("from_") and form is not DIAGONAL:
        return _stored_matrix(context, packed)
    if on_cuda(context):
        raise errors.TypingError(f"a CUDA kernel cannot form the {name}: pass it as an array")
    # prange hoists an attribute out of its loop, so a writable one would be shared.
    formed = call(_matrix_member(matrices[name]), context, packed)
    return formed._replace(returns=formed.returns.copy(readonly=True))


@functools.cache
def _transform(function: Any) -> Any:
    needs_work = bool(function.work)

    @wrapping(function, allocates=True)
    def transform(self: Any, x: Array, out: Array, work: Array) -> Array:
        cov = member(self, "packed")
        d, unit = dimension(cov), like(cov, 1.0) * like(x, 1.0)
        result = empty_for(out, (d,), unit)
        if len(x) != d or len(result) != d or not is_valid(cov):
            fill_nan(result)
        elif needs_work:
            scratch = empty_for(work, (d,), unit)
            if len(scratch) < d:
                fill_nan(result)
            else:
                function(x, cov, result, scratch)
        elif cov[LAYOUT] == GENERAL and same_start(x, result):
            fill_nan(result)
        else:
            function(x, cov, result)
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
        rows = x.copy() if spans_meet(x, result) else x
        for i in range(len(x)):
            transform(self, rows[i], result[i], scratch)
        return result

    return transform_rows


METHODS = {
    "whiten": covariance.whiten_point,
    "colorize": covariance.colorize_point,
    "solve": covariance.solve_point,
}


def method(name: str, context: Any, ty: CovarianceType, x: types.Type, *optional: Any) -> Call:
    """Return the call to `whiten`, `colorize` or `solve`, on a vector or on rows."""
    if ty.batch_ndim:
        raise errors.TypingError(f"{name} needs one Covariance: index the batch in Python")
    most = 1 if on_cuda(context) else 2
    if not (isinstance(x, types.Array) and 1 <= x.ndim <= most and number_type(x.dtype)):
        raise errors.TypingError(f"{name} takes a real vector, or on the CPU rows of them, not {x}")
    wrap = _transform if x.ndim == 1 else _transform_rows
    return forward(wrap(METHODS[name]), context, ty, x, *optional)
