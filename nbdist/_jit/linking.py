"""The LLVM modules of kernels, which are linked and optimised once, by their final caller.

Numba's own libraries link, optimise and generate machine code at every level of a call tree.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary


def loop_hints(module: ir.Module, *hints: str) -> ir.MDValue:
    """Return the metadata that gives one loop some of LLVM's ``llvm.loop.*`` hints."""
    nodes = [module.add_metadata([f"llvm.loop.{hint}"]) for hint in hints]
    node = ir.MDValue(module, nodes, name=str(len(module.metadata)))
    node.operands = (node, *node.operands)
    return node


def hint_loops(module: ir.Module, hint: str) -> None:
    """Give a hint to each loop that has none. A loop is a branch to an earlier block."""
    for function in module.functions:
        hints: dict[ir.Block, Any] = {}
        for block in function.blocks:
            hints[block] = None
            for target in block.terminator.operands if block.terminator.opname == "br" else ():
                if isinstance(target, ir.Block) and target in hints:
                    hints[target] = hints[target] or loop_hints(module, hint)
                    block.terminator.metadata.setdefault("llvm.loop", hints[target])


class EntryLibrary(JITCodeLibrary):
    """The code of a function that Python calls."""

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Tidy each function. The whole program is optimised later, once it has been inlined.

        Code that counts references gets Numba's own passes, which must pair those counts up first.
        """
        module.data_layout = self._codegen._data_layout
        functions = list(module.functions)
        counts_references = any(function.name == "NRT_incref" for function in functions)
        for function in functions:
            if function.is_declaration:
                continue
            if counts_references:
                passes, builder = self._codegen._function_pass_manager()
            else:
                builder = self._codegen._pass_builder()
                passes = binding.create_new_function_pass_manager()
                passes.add_sroa_pass()
                passes.add_instruction_combine_pass()
                passes.add_simplify_cfg_pass()
            passes.run(function, builder)


class KernelLibrary(EntryLibrary):
    """The code of one kernel, and the libraries of those that it calls."""

    _final_module: binding.ModuleRef
    _shared_module: binding.ModuleRef | None

    def __init__(self, codegen: Any, name: str, loop_hint: str) -> None:
        super().__init__(codegen, name)
        self.loop_hint = loop_hint

    def add_ir_module(self, module: ir.Module) -> None:
        hint_loops(module, self.loop_hint)
        super().add_ir_module(module)

    def finalize(self) -> None:
        """Let the kernel be linked many times, and be dropped once it has been inlined."""
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        for callee in self._linking_libraries:
            self._reload_init.update(callee._reload_init)
        self._finalized = True

    def _get_module_for_linking(self) -> binding.ModuleRef:
        """Return a module with the kernel and all that it calls, directly or not."""
        self._ensure_finalized()
        if self._shared_module is None:
            module = self._final_module.clone()
            # The linker takes only what is already referred to, so callers must come first.
            for callee in reversed(_callees_first(self, {})):
                is_kernel = isinstance(callee, KernelLibrary)
                part = callee._final_module if is_kernel else callee._get_module_for_linking()
                module.link_in(part, preserve=True)
            self._shared_module = module
        return self._shared_module

    def bitcode(self) -> bytes:
        """Return the kernel and all that it calls, for `load_bitcode` in another process."""
        return self._get_module_for_linking().as_bitcode()

    def load_bitcode(self, bitcode: bytes) -> None:
        """Take the code from `bitcode`, in place of compiling it."""
        self._final_module = self._shared_module = binding.parse_bitcode(bitcode)
        self._finalized = True


def _callees_first(library: KernelLibrary, found: dict[Any, None]) -> dict[Any, None]:
    """Add the libraries that a kernel needs to the ordered set `found`, each after its callees."""
    for callee in library._linking_libraries:
        if callee not in found:
            if isinstance(callee, KernelLibrary):
                _callees_first(callee, found)
            found[callee] = None
    return found
