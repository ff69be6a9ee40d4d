"""Let long kernels notice Ctrl-C, and call back into Python.

Python runs signal handlers on its main thread only. There, `interrupted` runs them now and then.
If one raises, the exception is held while the kernels return, and is raised by `rethrow` or else as
soon as Python resumes. Kernels on other threads stop within `stopping`.
"""

import _thread
import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types

from nbdist._jit.calls import Call, on_cuda, primitive
from nbdist._jit.scratch import call_libc

_PERIOD = 2**21  # the steps between two checks for signals, each of which takes the GIL

# The words of the state that Python and compiled code have in common.
_MAIN = 0  # the main thread's identifier
_STEPS = 1  # since the last check
_HELD = 2  # whether an exception is held
_STOPPING = 3  # whether other threads must stop
_STOPS = 4  # see `stops`
_EXCEPTION = 5  # the held exception's type, value and traceback
_state = (ctypes.c_size_t * (_EXCEPTION + 3))()

_exported: list[Any] = []  # a symbol does not own its function
_WORD, _INT, _VOID = cgutils.intp_t, cgutils.int32_t, ir.VoidType()
_ULONG = ir.IntType(8 * ctypes.sizeof(ctypes.c_ulong))


def _reset() -> None:
    _state[_MAIN], _state[_STOPPING] = threading.main_thread().ident or 0, 0


_reset()
binding.add_symbol("nbdist_interrupts", ctypes.addressof(_state))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


@contextlib.contextmanager
def stopping() -> Iterator[None]:
    """Make `interrupted` true on every thread but the main one."""
    _state[_STOPS] += 1
    _state[_STOPPING] = 1
    try:
        yield
    finally:
        _state[_STOPPING] = 0
        _state[_STOPS] += 1


def stops() -> int:
    """Return a count that changes whenever `stopping` begins or ends. It is odd in between."""
    return _state[_STOPS]


def _place(builder: Any, index: int) -> ir.Value:
    state = builder.module.globals.get("nbdist_interrupts") or ir.GlobalVariable(
        builder.module, ir.ArrayType(_WORD, len(_state)), "nbdist_interrupts"
    )
    return builder.gep(state, [_INT(0), _INT(index)])


def _is_set(builder: Any, index: int) -> ir.Value:
    return cgutils.is_not_null(builder, builder.load_atomic(_place(builder, index), "monotonic", 8))


def _on_main(builder: Any) -> ir.Value:
    own = builder.zext(call_libc(builder, "PyThread_get_thread_ident", _ULONG), _WORD)
    return builder.icmp_unsigned("==", own, builder.load(_place(builder, _MAIN)))


def _restore(builder: Any) -> None:
    """Make the held exception the current one."""
    builder.store(_WORD(0), _place(builder, _HELD))
    parts = [builder.load(_place(builder, _EXCEPTION + k)) for k in range(3)]
    call_libc(
        builder, "PyErr_Restore", _VOID, *[builder.inttoptr(p, cgutils.voidptr_t) for p in parts]
    )


def _delivery(module: ir.Module) -> ir.Function:
    """Return a pending call for Python, which raises the exception if it is still held."""
    form = ir.FunctionType(_INT, [cgutils.voidptr_t])
    function = ir.Function(module, form, module.get_unique_name("deliver"))
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    with builder.if_then(_is_set(builder, _HELD)):
        _restore(builder)
        builder.ret(_INT(-1))
    builder.ret(_INT(0))
    return function


def _run_handlers(context: Any, builder: Any) -> None:
    python = context.get_python_api(builder)
    gil = python.gil_ensure()
    with builder.if_then(
        cgutils.is_neg_int(builder, call_libc(builder, "PyErr_CheckSignals", _INT))
    ):
        places = [_place(builder, _EXCEPTION + k) for k in range(3)]
        pointer = cgutils.voidptr_t.as_pointer()
        call_libc(builder, "PyErr_Fetch", _VOID, *[builder.bitcast(p, pointer) for p in places])
        builder.store(_WORD(1), _place(builder, _HELD))
        delivery = _delivery(builder.module)
        call_libc(builder, "Py_AddPendingCall", _INT, delivery, cgutils.voidptr_t(None))
    python.gil_release(gil)


def _type_interrupted(context: Any, ty: types.Type) -> Call:
    def emit(context: Any, builder: Any, steps: ir.Value) -> ir.Value:
        main, count = _on_main(builder), _place(builder, _STEPS)
        with builder.if_then(builder.and_(main, builder.not_(_is_set(builder, _HELD)))):
            total = builder.add(builder.load(count), context.cast(builder, steps, ty, types.intp))
            due = builder.icmp_unsigned(">=", total, _WORD(_PERIOD))
            builder.store(builder.select(due, _WORD(0), total), count)
            with cgutils.if_unlikely(builder, due):
                _run_handlers(context, builder)
        return builder.select(main, _is_set(builder, _HELD), _is_set(builder, _STOPPING))

    return Call(types.boolean, (lambda *_: cgutils.false_bit) if on_cuda(context) else emit)


@primitive(_type_interrupted)
def interrupted(steps: float) -> bool:
    """Count some work, in steps of a few nanoseconds, and tell whether to give it up.

    A kernel that gives up returns without raising, and marks its result as having no value.
    """
    return False


def _emit_rethrow(context: Any, builder: Any) -> None:
    with cgutils.if_unlikely(builder, builder.and_(_is_set(builder, _HELD), _on_main(builder))):
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        _restore(builder)
        python.gil_release(gil)
        context.call_conv.return_exc(builder)


@primitive(lambda context: Call(types.none, _emit_rethrow))
def rethrow() -> None:
    """Raise the exception that `interrupted` holds, if any, in a kernel that may raise."""


def export(symbol: str, function: Callable[..., Any], *argtypes: Any) -> None:
    """Let compiled code call a Python function by a C name. It returns 1 for a true result, else 0.

    Ctrl-C cannot pass through compiled code, so it is raised again once Python resumes.
    """

    @ctypes.CFUNCTYPE(ctypes.c_int, *argtypes)
    def exported(*args: Any) -> bool:
        try:
            return bool(function(*args))
        except KeyboardInterrupt:
            pass
        # Python checks for signals after each call that it makes, and would raise it here.
        (_,) = map(_thread.interrupt_main, [signal.SIGINT])
        return True

    _exported.append(exported)
    binding.add_symbol(symbol, ctypes.cast(exported, ctypes.c_void_p).value)


def callback(function: Callable[..., bool]) -> Callable[..., bool]:
    """Let kernels call a Python function of floats, on any thread. It is false if that raises."""
    symbol = f"nbdist_{function.__name__}"

    def guarded(*args: float) -> bool:
        try:
            return function(*args)
        except Exception:
            return False

    def typer(context: Any, *tys: types.Type) -> Call:
        def emit(context: Any, builder: Any, *values: ir.Value) -> ir.Value:
            pairs = zip(values, tys, strict=True)
            args = [context.cast(builder, value, ty, types.float64) for value, ty in pairs]
            return cgutils.is_not_null(builder, call_libc(builder, symbol, _INT, *args))

        return Call(types.boolean, emit)

    export(symbol, guarded, *[ctypes.c_double] * function.__code__.co_argcount)
    return primitive(typer)(function)
