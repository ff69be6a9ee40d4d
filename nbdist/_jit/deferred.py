"""Functions that are compiled on their own, when running code first reaches them.

Large and nearly singular matrices take much code, which most programs never run. A caller holds
only a name, and asks Python for the address once. BLAS and LAPACK are called only from such code.
"""

import ctypes
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba.core import cgutils, sigutils, types
from numba.extending import get_cython_function_address

from nbdist._jit.cache import blas_is_ilp64
from nbdist._jit.calls import Call, on_cuda, primitive
from nbdist._jit.compiler import compiled
from nbdist._jit.decorator import kernel, named
from nbdist._jit.interrupts import export
from nbdist._jit.numbers import Lanes, weak
from nbdist._jit.primitives import strong, uncounted
from nbdist._jit.scratch import call_libc

F = TypeVar("F", bound=Callable[..., Any])

_INT = ir.IntType(32)
_ROUTINES: dict[str, str] = {}  # the SciPy module of each routine that is not yet linked


@functools.cache
def _address(key: bytes) -> int:
    module, name, signature = key.decode().split(":")
    function = getattr(importlib.import_module(module), name).body
    for routine, library in list(_ROUTINES.items()):
        binding.add_symbol(f"nbdist_{routine}", get_cython_function_address(library, routine))
        _ROUTINES.pop(routine, None)

    def entry(operands: Any) -> float:
        return strong(function(*operands))

    args = (types.Tuple(sigutils.normalize_signature(signature)[0]),)
    result = compiled(named(entry, function), args, _nrt=True, no_cpython_wrapper=True)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _resolve(key: bytes, address: Any) -> None:
    address[0] = _address(key)


export("nbdist_resolve", _resolve, ctypes.c_char_p, ctypes.POINTER(ctypes.c_size_t))


def _general(ty: types.Type) -> types.Type:
    """Return the type that serves all arguments like this one, so that few versions compile."""
    if isinstance(ty, types.Array):
        return types.Array(ty.dtype, ty.ndim, ty.layout if ty.ndim == 1 else "A")
    if ty == weak or isinstance(ty, types.Float):
        return types.float64
    return types.intp if isinstance(ty, types.Integer) else types.unliteral(ty)


def _type_call(function: Any, context: Any, *args: types.Type) -> Call:
    if on_cuda(context) or any(isinstance(getattr(ty, "dtype", ty), Lanes) for ty in args):
        return Call(types.float64, lambda *_: ir.DoubleType()(math.nan))
    if blas_is_ilp64():
        raise RuntimeError(
            "nbdist calls BLAS and LAPACK with 32-bit integers (LP64), but this SciPy was built for"
            " 64-bit ones (ILP64): install a standard build of SciPy"
        )
    whole = types.Tuple([_general(ty) for ty in args])
    key = f"{function.__module__}:{function.__name__}:{tuple(whole)!r}"

    def emit(context: Any, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        module = builder.module
        kept = cgutils.add_global_variable(module, cgutils.intp_t, "address")
        kept.linkage, kept.initializer = "internal", cgutils.intp_t(0)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(kept))):
            call_libc(
                builder, "nbdist_resolve", _INT, context.insert_const_string(module, key), kept
            )
        operands = [
            uncounted(context, builder, old, value)
            if isinstance(old, types.Array)
            else context.cast(builder, value, old, new)
            for value, old, new in zip(values, args, whole, strict=True)
        ]
        result = cgutils.alloca_once_value(builder, ir.DoubleType()(math.nan))
        address = builder.load(kept)
        with cgutils.if_likely(builder, cgutils.is_not_null(builder, address)):
            convention, signature = context.call_conv, (types.float64, [whole])
            target = builder.inttoptr(
                address, convention.get_function_type(*signature).as_pointer()
            )
            packed = context.make_tuple(builder, whole, operands)
            status, value = convention.call_function(builder, target, *signature, [packed])
            builder.store(builder.select(status.is_ok, value, builder.load(result)), result)
        return builder.load(result)

    return Call(types.float64, emit)


def deferred(function: F) -> F:
    """Make a kernel of a module's function, which may allocate and returns a float.

    The result is NaN if it did not run: on a GPU, on SIMD lanes, out of memory, or because
    Ctrl-C stopped its compilation.
    """
    body = kernel(allocates=True)(function)

    @primitive(functools.partial(_type_call, body))
    def call_by_address(*args: Any) -> float:
        return math.nan

    def stub(*args: Any) -> float:
        return call_by_address(*args)

    caller: Any = kernel(named(stub, body))
    caller.body, caller.__doc__ = body, body.__doc__
    return cast(F, caller)


@kernel(simd=True)
def ran(result: float) -> bool:
    """Tell whether a deferred function ran."""
    return result == result


@kernel(allocates=True)
def must_run(result: float) -> float:
    """Return a deferred function's result, and raise if it did not run."""
    if not ran(result):
        raise MemoryError("nbdist ran out of memory for a matrix, or was interrupted")
    return result


def routine(name: str, library: str) -> Any:
    """Return a routine of SciPy's "blas" or "lapack", for deferred functions to call.

    It takes integers, character codes, floats and arrays. LAPACK's `info` is its result.
    """
    _ROUTINES[name] = f"scipy.linalg.cython_{library}"

    def typer(context: Any, *args: types.Type) -> Call:
        def emit(context: Any, builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
            def pointer(ty: types.Type, value: ir.Value) -> ir.Value:
                if isinstance(ty, types.Array):
                    return context.make_array(ty)(context, builder, value).data
                stored = types.int32 if isinstance(ty, types.Integer) else types.float64
                return cgutils.alloca_once_value(builder, context.cast(builder, value, ty, stored))

            info = cgutils.alloca_once_value(builder, _INT(0))
            pointers = list(map(pointer, args, values))
            if library == "lapack":
                pointers.append(info)
            untyped = [builder.bitcast(each, cgutils.voidptr_t) for each in pointers]
            call_libc(builder, f"nbdist_{name}", ir.VoidType(), *untyped)
            return builder.load(info)

        return Call(types.int32, emit)

    @primitive(typer)
    def call(*args: Any) -> int:
        raise NotImplementedError(f"{name} is for compiled code")

    return call
