"""Take bits from a NumPy `Generator` in compiled code, from any number of threads."""

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np.random.distributions import random_standard_normal

from nbdist._jit.calls import Call, primitive

_LOCKS = 61  # so that threads with generators of their own rarely wait for the same one
_SPACING = 16  # 32-bit words, which gives each lock a cache line
_WORD = ir.IntType(64)
_BITS = types.NumPyRandomBitGeneratorType("bit_generator")


@contextlib.contextmanager
def _locked(context: Any, builder: ir.IRBuilder, value: Any, ty: types.Type) -> Iterator[Any]:
    """Emit the body while a generator's lock is held, and give it the bit generator."""
    rng = cgutils.create_struct_proxy(ty)(context, builder, value)
    source = cgutils.create_struct_proxy(_BITS)
    bits = source(context, builder, rng.bit_generator)

    name, table = "nbdist_generator_locks", ir.ArrayType(cgutils.int32_t, _LOCKS * _SPACING)
    if name not in builder.module.globals:
        locks = ir.GlobalVariable(builder.module, table, name)
        locks.linkage, locks.initializer, locks.align = "linkonce_odr", table(None), 64
    place = builder.mul(builder.urem(bits.state, _WORD(_LOCKS)), _WORD(_SPACING))
    lock = builder.gep(builder.module.globals[name], [_WORD(0), place])

    waiting, holding = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(waiting)
    builder.position_at_end(waiting)
    taken = builder.atomic_rmw("xchg", lock, cgutils.int32_t(1), "acquire")
    builder.cbranch(cgutils.is_null(builder, taken), holding, waiting)
    builder.position_at_end(holding)
    yield bits
    builder.store_atomic(cgutils.int32_t(0), lock, "release", 4)


def _type_two_words(context: Any, ty: types.Type) -> Call:
    def emit(context: Any, builder: ir.IRBuilder, value: Any) -> Any:
        with _locked(context, builder, value, ty) as bits:
            form = ir.FunctionType(_WORD, [_WORD]).as_pointer()
            step = builder.inttoptr(bits.fnptr_next_uint64, form)
            words = [builder.call(step, [bits.state]) for _ in range(2)]
        return cgutils.pack_array(builder, words)

    return Call(types.UniTuple(types.uint64, 2), emit)


@primitive(_type_two_words)
def two_words(rng: Any) -> Any:
    """Return two uint64. Numba's own steps take no lock, and so repeat themselves in `prange`."""


def _type_standard_normal(context: Any, ty: types.Type) -> Call:
    def emit(context: Any, builder: ir.IRBuilder, value: Any) -> Any:
        with _locked(context, builder, value, ty) as bits:
            return context.compile_internal(
                builder, random_standard_normal, types.float64(_BITS), [bits._getvalue()]
            )

    return Call(types.float64, emit)


@primitive(_type_standard_normal)
def standard_normal(rng: Any) -> float:
    """Return ``rng.standard_normal()``, drawn under the generator's lock."""
    return rng.standard_normal()
