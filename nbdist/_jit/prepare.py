"""Turn a kernel into the function that Numba compiles, the same way on every Python."""

import functools
import inspect
import operator
from types import CodeType, FunctionType
from typing import Any

from numba.core import rewrites

from nbdist._jit.numbers import WeakFloat
from nbdist._jit.pipeline import is_simple
from nbdist._jit.ranges import count
from nbdist._jit.sources import are_ours, sources_of, version


def weaken(value: Any) -> Any:
    """Return a constant, or a function's code, with weak floats in place of Python's."""
    if type(value) is tuple:
        return tuple(map(weaken, value))
    if type(value) is CodeType:
        return value.replace(co_consts=weaken(value.co_consts))
    return WeakFloat(value) if type(value) is float else value


def is_ours(function: Any) -> bool:
    """Tell whether a kernel's own code is nbdist's. It may still call a user's."""
    return are_ours(frozenset([function.__globals__.get("__name__", "")]))


def prepared(function: Any, for_gpu: bool = False) -> FunctionType:
    """Copy a kernel with weak floats for its float constants, and a tuple for ``*args``."""
    code, scope = function.__code__, function.__globals__
    packs = bool(code.co_flags & inspect.CO_VARARGS)
    code = code.replace(
        co_argcount=code.co_argcount + packs, co_flags=code.co_flags & ~inspect.CO_VARARGS
    )
    # Weak floats are unknown to most of Numba, which a user's scalar code may well call.
    weakens = function.simd or is_ours(function)
    if weakens:
        code = weaken(code)
        scope = {name: weaken(value) for name, value in scope.items()}
    if weakens if for_gpu else is_ours(function) and is_simple(function):
        # Numba refuses another meaning for the name itself.
        code = code.replace(co_names=tuple(".count" if n == "range" else n for n in code.co_names))
        scope[".count"] = count
    copy = FunctionType(code, scope, function.__name__, None, function.__closure__)
    copy.__qualname__ = f"{function.__qualname__}_{version(sources_of(function))[:8]}"
    copy.weakened = weakens  # type: ignore[attr-defined]
    return copy


class _RestoreTuples:
    """Undo Python 3.14's choice of a list for the tuple in ``for x in (a, *b)``.

    A kernel cannot allocate one. Only the list's own block builds it and reads it.
    """

    def match(self, code: Any, block: Any, *_: Any) -> bool:
        if not hasattr(code.func_id.func, "weakened"):
            return False
        self.block = block
        values: list[Any] = [getattr(statement, "value", None) for statement in block.body]
        self.steps = [(getattr(value, "op", None), value) for value in values]
        read = {v.value.name for op, v in self.steps if op == "getiter"}
        read |= {v.lhs.name for op, v in self.steps if op == "binop" and v.fn is operator.contains}
        built = [s for s, (op, _) in zip(block.body, self.steps, strict=True) if op == "build_list"]
        self.found = next((s for s in built if s.target.is_temp and s.target.name in read), None)
        return self.found is not None

    def apply(self) -> Any:
        start: Any = self.found
        Expr, Assign, name, so_far = type(start.value), type(start), start.target.name, start.target
        body, methods = [], {}
        for statement, (op, value) in zip(self.block.body, self.steps, strict=True):
            if statement is start:
                statement.value = Expr.build_tuple(value.items, value.loc)
            elif op == "getattr" and value.value.name == name:
                methods[statement.target.name] = value.attr
                continue
            elif op == "call" and value.func.name in methods:
                more = value.args[0]
                if methods[value.func.name] == "append":
                    body.append(Assign(Expr.build_tuple([more], value.loc), value.func, value.loc))
                    more = value.func
                statement.value = Expr.binop(operator.add, so_far, more, value.loc)
                so_far = statement.target
            elif op == "getiter" and value.value.name == name:
                value.value = so_far
            elif op == "binop" and value.lhs.name == name:
                value.lhs = so_far
            body.append(statement)
        self.block.body = body
        return self.block


@functools.cache
def register_rewrites(registry: Any = rewrites) -> None:
    """Teach the rewrites above to a compiler: Numba's, or numba-cuda's."""
    registry.register_rewrite("before-inference")(
        type("RestoreTuples", (_RestoreTuples, registry.Rewrite), {})
    )
