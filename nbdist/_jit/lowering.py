"""Turn the typed IR of nbdist's own kernels into LLVM IR that is much shorter than Numba's.

Writing, parsing and optimising that IR all take time in proportion to its length. Numba keeps most
variables on the stack and clears them after their last use. Here a variable that is assigned once
is an LLVM value, and the commonest operations are emitted directly.
"""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils, lowering, types
from numba.core import ir as numba_ir
from numba.core.ir_utils import find_topo_order
from numba.core.registry import cpu_target

from nbdist._jit.calls import Call
from nbdist._jit.operations import direct_call
from nbdist._jit.primitives import array_field

_ARRAY_ATTRIBUTES = {"shape": "shape", "strides": "strides", "size": "nitems"}
_PAIR_FIELDS = {"pair_first": 0, "pair_second": 1}


def _declare_inline(context: Any, module: ir.Module, fndesc: Any) -> ir.Function:
    """Declare a kernel that takes each argument whole. Numba passes an array as seven or more."""
    form = context.call_conv.get_function_type(fndesc.restype, ())
    form = ir.FunctionType(
        form.return_type, [*form.args, *map(context.get_value_type, fndesc.argtypes)]
    )
    function = cgutils.get_or_insert_function(module, form, fndesc.mangled_name)
    function.attributes.add("alwaysinline")
    return function


def call_inline(context: Any, builder: ir.IRBuilder, fndesc: Any, values: Any) -> ir.Value:
    """Emit a call to a kernel that `InlineLowering` has lowered. It must not raise."""
    function = _declare_inline(context, builder.module, fndesc)
    with builder.goto_entry_block():
        result = builder.alloca(function.args[0].type.pointee)
        exception = builder.alloca(callconv.excinfo_ptr_t)

    def conformed(value: ir.Value, ty: types.Type) -> ir.Value:
        """Return a value in its type's layout. Callers may give a tuple as a struct or array."""
        if isinstance(ty, types.Omitted):  # the callee knows its value
            return context.get_constant_null(ty)
        model = context.data_model_manager[ty]
        if value.type == model.get_value_type():
            return value
        return model.from_argument(builder, model.as_argument(builder, value))

    builder.call(function, [result, exception, *map(conformed, values, fndesc.argtypes)])
    return context.get_returned_value(builder, fndesc.restype, builder.load(result))


@functools.cache
def _resolve_operator(function: Any, args: tuple[types.Type, ...]) -> tuple[Any, Any]:
    """Return the key of an operator's implementation, and its signature."""
    context = cpu_target.typing_context
    ty = context.resolve_value_type(function)
    signature = ty.get_call_type(context, args, {})
    return ty.get_impl_key(signature), signature


class KernelLowering(lowering.Lower):
    """Lowers a function that was in SSA form, and has no generator, `try` or debug information."""

    def init(self) -> None:
        self.values: dict[str, ir.Value] = {}
        self.on_stack = self._find_stack_variables()

    def _find_stack_variables(self) -> set[str]:
        """Return the variables that are assigned twice, or hold a reference beyond their block."""
        assigned, found = set(), set()
        for block in self.blocks.values():
            local = set()
            for statement in block.body:
                if isinstance(statement, numba_ir.Assign):
                    name = statement.target.name
                    if name in assigned:
                        found.add(name)
                    assigned.add(name)
                    local.add(name)
                elif isinstance(statement, numba_ir.Del):
                    name = statement.value
                    if name not in local and self._is_counted(self.typeof(name)):
                        found.add(name)
        return found

    def _is_counted(self, ty: types.Type) -> bool:
        return self.context.enable_nrt and _holds_references(ty)

    def emit_environment_object(self) -> None:
        """Emit nothing. Code that needs Numba's environment declares it."""

    def lower_function_body(self) -> ir.Block:
        entry = self.builder.block
        self.pyapi = None
        for label in self.blocks:
            self.blkmap[label] = self.function.append_basic_block(f"B{label}")
        for label in find_topo_order(self.func_ir.blocks):  # so that values precede their uses
            self.builder.position_at_end(self.blkmap[label])
            for statement in self.func_ir.blocks[label].body:
                try:
                    self.lower_inst(statement)
                except Exception as error:
                    error.add_note(f"while lowering {statement} at {statement.loc}")
                    raise
        return entry

    def lower_inst(self, statement: Any) -> Any:
        self.loc = statement.loc
        if isinstance(statement, numba_ir.Assign):
            name = statement.target.name
            return self.storevar(self.lower_assign(self.typeof(name), statement), name)
        if isinstance(statement, numba_ir.Del):
            return self.delvar(statement.value)
        if isinstance(statement, numba_ir.StaticSetItem) and self._is_array(statement.target):
            signature = self.fndesc.calltypes[statement]
            variables = statement.target, statement.index_var, statement.value
            return self.lower_setitem(*variables, signature)
        return super().lower_inst(statement)

    # Variables

    def getvar(self, name: str) -> ir.Value:
        if name not in self.varmap:
            ty = self.context.get_value_type(self.typeof(name))
            self.varmap[name] = cgutils.alloca_once(self.builder, ty)
        return self.varmap[name]

    def loadvar(self, name: str) -> ir.Value:
        return self.builder.load(self.getvar(name)) if name in self.on_stack else self.values[name]

    def storevar(self, value: ir.Value, name: str, argidx: int | None = None) -> None:
        if name in self.on_stack:
            self._release(name)
            self.builder.store(value, self.getvar(name))
        else:
            self.values[name] = value

    def delvar(self, name: str) -> None:
        if self._release(name) and name in self.on_stack:
            slot = self.getvar(name)
            self.builder.store(slot.type.pointee(None), slot)

    def _release(self, name: str) -> bool:
        """Drop the references that a variable holds, and tell whether it can hold any."""
        if is_counted := self._is_counted(self.typeof(name)):
            self.decref(self.typeof(name), self.loadvar(name))
        return is_counted

    def incref(self, ty: types.Type, value: ir.Value) -> None:
        if self._is_counted(ty):
            super().incref(ty, value)

    # Operations

    def _is_array(self, variable: numba_ir.Var) -> bool:
        ty = self.typeof(variable.name)
        return type(ty) is types.Array and not isinstance(ty.dtype, types.Record)

    def _cast(self, variable: numba_ir.Var, ty: types.Type) -> ir.Value:
        name = variable.name
        return self.context.cast(self.builder, self.loadvar(name), self.typeof(name), ty)

    def _emit(self, call: Call, values: Any, result: types.Type) -> ir.Value:
        value = call.emit(self.context, self.builder, *values)
        return self.context.cast(self.builder, value, call.returns, result)

    def lower_expr(self, result: types.Type, expr: numba_ir.Expr) -> ir.Value:
        if expr.op in _PAIR_FIELDS:
            value = self.builder.extract_value(self.loadvar(expr.value.name), _PAIR_FIELDS[expr.op])
            self.incref(result, value)
            return value
        if expr.op == "getattr" and expr.attr in _ARRAY_ATTRIBUTES and self._is_array(expr.value):
            array = self.loadvar(expr.value.name)
            return array_field(self.builder, array, _ARRAY_ATTRIBUTES[expr.attr])
        if expr.op == "static_getitem" and expr.index_var and self._is_array(expr.value):
            signature = self.fndesc.calltypes[expr]
            return self.lower_getitem(result, expr, expr.value, expr.index_var, signature)
        return super().lower_expr(result, expr)

    def lower_getitem(self, result: Any, expr: Any, target: Any, index: Any, signature: Any) -> Any:
        names = target.name, index.name
        if call := direct_call(operator.getitem, tuple(map(self.typeof, names))):
            return self._emit(call, map(self.loadvar, names), result)
        return super().lower_getitem(result, expr, target, index, signature)

    def lower_setitem(self, target: Any, index: Any, item: Any, signature: Any) -> Any:
        names = target.name, index.name, item.name
        if call := direct_call(operator.setitem, tuple(map(self.typeof, names))):
            return call.emit(self.context, self.builder, *map(self.loadvar, names))
        return super().lower_setitem(target, index, item, signature)

    def lower_call(self, result: types.Type, expr: numba_ir.Expr) -> ir.Value:
        callee, signature = self.typeof(expr.func.name), self.fndesc.calltypes[expr]
        if not expr.kws and (call := direct_call(callee, signature.args)):
            values = self.fold_call_args(callee, signature, expr.args, expr.vararg, ())
            return self._emit(call, values, result)
        return super().lower_call(result, expr)

    def lower_binop(self, result: types.Type, expr: numba_ir.Expr, function: Any) -> ir.Value:
        if function in (operator.pow, operator.ipow):  # Numba expands a constant exponent
            return super().lower_binop(result, expr, function)
        typed = self.fndesc.calltypes[expr]
        values = list(map(self._cast, (expr.lhs, expr.rhs), typed.args))
        emit = self.context.get_function(*_resolve_operator(function, typed.args))
        return self.context.cast(
            self.builder, emit(self.builder, values), typed.return_type, result
        )


class InlineLowering(KernelLowering):
    """Lowers a kernel for `call_inline`."""

    def setup_function(self, fndesc: Any) -> None:
        self.function = _declare_inline(self.context, self.module, fndesc)
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = ir.IRBuilder(self.entry_block)
        self.call_helper = self.call_conv.init_call_helper(self.builder)

    def extract_function_arguments(self) -> None:
        self.fnargs = self.call_conv.get_arguments(self.function)


@functools.cache
def _holds_references(ty: types.Type) -> bool:
    return cpu_target.target_context.data_model_manager[ty].contains_nrt_meminfo()
