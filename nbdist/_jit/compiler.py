"""The `kernel` decorator, and the compilation of kernels for each target."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, overload

from llvmlite import ir
from numba import typeof
from numba.core import compiler, config, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from nbdist._jit.cache import DIGEST, is_ours
from nbdist._jit.calls import Call, expose, on_cuda
from nbdist._jit.counting import count
from nbdist._jit.numbers import WeakFloat

F = TypeVar("F", bound=Callable[..., Any])


class Result(NamedTuple("Result", [("array", Any)])):
    """An array for a kernel to return, which CUDA refuses bare. The caller gets the array."""

    def __new__(cls, array: Any) -> Any:
        return array  # in the simulator


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(
    *,
    simd: bool = ...,
    inline: bool = ...,
    work: int = ...,
    allocates: bool = ...,
    unroll: bool = ...,
) -> Callable[[F], F]: ...
def kernel(
    function: Any = None,
    /,
    *,
    simd: bool = False,
    inline: bool = True,
    work: int = 0,
    allocates: bool = False,
    unroll: bool = False,
) -> Any:
    """Make a plain function callable from CPU and CUDA code.

    Inside it, division by zero gives infinity or NaN, and a caller's ``fastmath`` has no
    effect. With `simd`, and throughout nbdist, Python floats and integers take the precision
    of the numbers they meet.

    Parameters
    ----------
    function : callable
        It takes positional arguments, and neither allocates nor raises.
    simd : bool
        Promise that any number may be a vector of numbers: the function chooses with
        `select`, and branches only on `any_lane`, shapes and a covariance's header.
    inline : bool
        Copy the body into each caller. Large functions with several callers compile
        faster without.
    work : int
        The length of its ``work`` argument, as a multiple of a point's size.
    allocates : bool
        Allow it to create arrays and to raise, on the CPU.
    unroll : bool
        On a GPU, write out its loops wherever their lengths are known.
    """

    def decorate(function: Any) -> Any:
        if not hasattr(function, "simd"):
            expose(function, lambda context, *args: call(function, context, *args))
        function.simd, function.inline, function.work = simd, inline, work
        function.allocates, function.unroll = allocates, unroll
        return function

    return decorate if function is None else decorate(function)


def named(function: F, *parts: Any) -> F:
    """Name a closure after what it closes over; symbols and cache files go by the name."""
    names = [
        f"{p.__module__}.{p.__qualname__}" if hasattr(p, "__qualname__") else str(p) for p in parts
    ]
    function.__qualname__ = f"{function.__name__}[{','.join(names)}]"
    foreign = [p.__module__ for p in parts if hasattr(p, "__qualname__") and not is_ours(p)]
    function.__module__ = foreign[0] if foreign else function.__module__
    return function


def wrapping(*inner: Any, tag: Any = "", **options: Any) -> Callable[[F], F]:
    """Make a kernel of a closure over the kernels `inner`; it is SIMD if they all are."""
    inherited = {"simd": all(k.simd for k in inner), "work": max(k.work for k in inner)}
    return lambda function: kernel(**inherited | options)(named(function, *inner, tag))


def call(function: Any, context: Any, *args: types.Type) -> Call:
    """Compile a kernel for `args`, and return the call to it."""
    code = function.__code__
    fixed = code.co_argcount
    packs = bool(code.co_flags & inspect.CO_VARARGS)
    packed = (*args[:fixed], types.BaseTuple.from_types(args[fixed:])) if packs else args
    result = (_for_cuda if on_cuda(context) else _for_cpu)(function, packed)
    # A path for errors would stop Numba from pruning the caller's reference counts.
    may_raise = function.allocates or config.BOUNDSCHECK or not is_ours(function)

    def emit(context: Any, builder: Any, *values: Any, on_error: Any = None) -> Any:
        if packs:
            values = (*values[:fixed], context.make_tuple(builder, packed[-1], values[fixed:]))
        context.add_linking_libs([result.library])
        target = builder, result.fndesc, result.signature, values
        if may_raise and on_error is None:
            return context.call_internal(*target)
        status, value = context.call_internal_no_propagate(*target)
        if may_raise:
            with builder.if_then(status.is_error, likely=False):
                on_error()
        return value

    returns = result.signature.return_type
    if getattr(returns, "instance_class", None) is Result:
        return Call(
            returns[0], lambda c, builder, *v: builder.extract_value(emit(c, builder, *v), 0)
        )
    return Call(returns, emit)


def forward(function: Any, context: Any, *args: types.Type) -> Call:
    """Return a call to a kernel that passes each omitted argument as its default's value."""
    defaults = {i: _weak(ty.value) for i, ty in enumerate(args) if isinstance(ty, types.Omitted)}
    tys = [
        typeof(defaults[i]) if i in defaults else types.unliteral(ty) for i, ty in enumerate(args)
    ]
    inner = call(function, context, *tys)

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        filled = [
            context.get_constant_generic(builder, tys[i], defaults[i]) if i in defaults else value
            for i, value in enumerate(values)
        ]
        return inner.emit(context, builder, *filled)

    return Call(inner.returns, emit)


def is_none(ty: types.Type) -> bool:
    """Tell whether an optional argument was left out, or given as None."""
    return ty == types.none or ty == types.Omitted(None)


def _weak(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_weak, value))
    return WeakFloat(value) if type(value) is float else value


def _weakened(function: Any, for_gpu: bool = False) -> FunctionType:
    """Copy a kernel with weak floats for its float constants, and a tuple for ``*args``."""
    code = function.__code__
    packs = bool(code.co_flags & inspect.CO_VARARGS)
    # Weak floats are unknown to most of Numba, which a user's scalar code may well call.
    weakens = function.simd or function.__globals__.get("__name__", "").startswith("nbdist.")
    weaken = _weak if weakens else lambda value: value
    code = code.replace(
        co_consts=weaken(code.co_consts),
        co_argcount=code.co_argcount + packs,
        co_flags=code.co_flags & ~inspect.CO_VARARGS,
    )
    scope = function.__globals__
    scope = scope | {name: weaken(scope[name]) for name in code.co_names if name in scope}
    if for_gpu and weakens:  # Numba refuses another meaning for the name itself
        code = code.replace(co_names=tuple(".count" if n == "range" else n for n in code.co_names))
        scope[".count"] = count
    copy = FunctionType(code, scope, function.__name__, None, function.__closure__)
    copy.__qualname__ = f"{function.__qualname__}_{DIGEST[:8]}"
    copy.weakened = weakens  # type: ignore[attr-defined]
    return copy


def loop_hints(module: ir.Module, *hints: str) -> ir.MDValue:
    """Return the metadata that gives one loop some of LLVM's ``llvm.loop.*`` hints."""
    nodes = [module.add_metadata([f"llvm.loop.{hint}"]) for hint in hints]
    node = ir.MDValue(module, nodes, name=str(len(module.metadata)))
    node.operands = (node, *node.operands)
    return node


def _hint_loops(module: ir.Module, hint: str) -> None:
    """Give a hint to each loop that has none."""
    for function in module.functions:
        hints: dict[ir.Block, Any] = {}
        for block in function.blocks:
            hints[block] = None
            for target in block.terminator.operands if block.terminator.opname == "br" else ():
                if isinstance(target, ir.Block) and target in hints:
                    hints[target] = hints[target] or loop_hints(module, hint)
                    block.terminator.metadata.setdefault("llvm.loop", hints[target])


class _Deferred(JITCodeLibrary):
    """LLVM code that only its final caller optimises and turns into machine code.

    Numba does both at every level of a call tree, which triples the time to a first result.
    """

    def add_ir_module(self, module: ir.Module) -> None:
        # Loops over a few coordinates only lose by being unrolled for an unknown length.
        _hint_loops(module, "unroll.runtime.disable")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def _for_cpu(function: Any, args: tuple[types.Type, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    flags.nrt = function.allocates
    flags.forceinline = function.inline
    flags.boundscheck = bool(config.BOUNDSCHECK)
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Deferred(target.codegen(), function.__qualname__)
    return compiler.compile_extra(
        typing, target, _weakened(function), args, None, flags, {}, library=library
    )


@functools.cache
def _for_cuda(function: Any, args: tuple[types.Type, ...]) -> Any:
    from numba import cuda

    device = cuda.jit(device=True, forceinline=function.inline)(_weakened(function, for_gpu=True))
    result = device.compile_device(args)
    if function.unroll:
        _hint_loops(result.library._module, "unroll.full")
    return result
