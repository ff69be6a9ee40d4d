"""A short Numba pipeline for nbdist's own kernels.

Kernels use little of Python, so most of Numba's two dozen passes find nothing to do, but each
analyses the function afresh. Users' kernels, and ours that need more, get Numba's own pipeline.
"""

import contextlib
import inspect
from types import CodeType, FunctionType
from typing import Any

from numba.core import (
    analysis,
    compiler,
    ir_utils,
    rewrites,
    ssa,
    transforms,
    typed_passes,
    typeinfer,
    types,
    untyped_passes,
)
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass

from nbdist._jit.linking import EntryLibrary
from nbdist._jit.lowering import InlineLowering, KernelLowering
from nbdist._jit.operations import direct_call

_NEED_OTHER_PASSES = {"isinstance", "hasattr", "literally", "literal_unroll", "prange"}


def is_simple(function: FunctionType) -> bool:
    """Tell whether `KernelCompiler` has all the passes that a function needs."""
    code = function.__code__
    return not (
        inspect.isgeneratorfunction(function)
        or code.co_exceptiontable  # `try` or `with`
        or any(isinstance(constant, CodeType) for constant in code.co_consts)
        or _NEED_OTHER_PASSES.intersection(code.co_names)
    )


@register_pass(mutates_CFG=True, analysis_only=False)
class _Simplify(FunctionPass):
    """Drop the branches that the arguments' types rule out, and convert to SSA form."""

    _name = "nbdist_simplify"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        code.blocks = transforms.canonicalize_cfg(code.blocks)
        analysis.rewrite_semantic_constants(code, state.args)
        _prune_branches(code, state.args)
        # The registry's own `apply` ends with an analysis of lifetimes, which nothing here reads.
        for rewrite_class in rewrites.rewrite_registry.rewrites["before-inference"]:
            rewrite = rewrite_class(state)
            for label in code.blocks:
                while rewrite.match(code, code.blocks[label], None, None):
                    code.blocks[label] = rewrite.apply()
        untyped_passes.RewriteDynamicRaises().run_pass(state)
        ssa.reconstruct_ssa(code)
        code._definitions = ir_utils.build_definitions(code.blocks)
        _prune_branches(code, state.args)
        return True


def _prune_branches(code: Any, args: tuple[types.Type, ...]) -> None:
    if len(code.blocks) > 1:
        analysis.dead_branch_prune(code, args)


class _Resolver:
    """Numba's typing context, with a memory.

    Inference visits each statement until no type changes, and Numba searches its templates at every
    visit. Operators are remembered for all kernels. Other calls are remembered for one, since Numba
    chooses their code by the flags of whichever function typed them last.
    """

    operators: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(self, context: Any) -> None:
        self.context = context
        self.calls: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

    def resolve_function_type(self, function: Any, args: Any, kws: dict[str, Any]) -> Any:
        known = self.calls if isinstance(function, types.Type) else self.operators
        key = function, tuple(args), tuple(kws.items())
        if known.get(key) is None:
            if not kws and (call := direct_call(function, key[1])):
                known[key] = call.returns(*args)
            else:
                known[key] = self.context.resolve_function_type(function, args, kws)
        return known[key]


class _PassOnWarnings:
    """Stands for Numba's collector of warnings, which resets Python's filters at each statement."""

    def catch_warnings(self, **place: Any) -> Any:
        return contextlib.nullcontext()


@register_pass(mutates_CFG=True, analysis_only=False)
class _InferTypes(FunctionPass):
    """Infer the types, and then leave SSA form."""

    _name = "nbdist_infer_types"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code, context = state.func_ir, state.typingctx
        inferer = typeinfer.TypeInferer(_Resolver(context), code, _PassOnWarnings())
        with context.callstack.register(state.targetctx.target, inferer, code.func_id, state.args):
            for index, (name, ty) in enumerate(zip(code.arg_names, state.args, strict=True)):
                inferer.seed_argument(name, index, ty)
            inferer.build_constraint()
            inferer.propagate()
            state.typemap, state.return_type, state.calltypes = inferer.unify()
        typed_passes.PreLowerStripPhis()._strip_phi_nodes(code)
        code._definitions = ir_utils.build_definitions(code.blocks)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lower(typed_passes.NativeLowering):
    _name = "nbdist_lower"
    lowering_class = KernelLowering


@register_pass(mutates_CFG=True, analysis_only=False)
class _LowerInline(typed_passes.NativeLowering):
    _name = "nbdist_lower_inline"
    lowering_class = InlineLowering


class KernelCompiler(compiler.CompilerBase):
    """Compiles a function that `is_simple`."""

    lowering: Any = _Lower

    def define_pipelines(self) -> list[PassManager]:
        passes = [
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            _Simplify,
            _InferTypes,
        ]
        if self.state.flags.nrt:  # fuse array expressions, and free each array after its last use
            passes += [typed_passes.NopythonRewrites, typed_passes.IRLegalization]
        manager = PassManager("nopython")
        for each in *passes, self.lowering, typed_passes.NoPythonBackend:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


class InlineCompiler(KernelCompiler):
    """Compiles a function that `is_simple`, for `call_inline`."""

    lowering = _LowerInline


class EntryCompiler(compiler.Compiler):
    """Compiles a function that Python calls, with Numba's own passes."""

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = EntryLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()
