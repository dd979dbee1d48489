"""Each function is optimized once.

numba would optimize a function alone, and again in every caller up the chain, which takes half of
the time to compile. Here a helper is optimized only within the kernels that call it, and a kernel
is not copied into its callers: they find its machine code by name. This builds on numba's private
classes, and tests/test_dependencies.py pins what it assumes.
"""

from typing import Any

from numba.core import codegen, compiler

_KERNEL = "kernel "  # A library keeps its name in the cache, but not its class.


class _Library(codegen.JITCodeLibrary):
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        """The passes over a whole kernel include these."""
        module.data_layout = self._codegen._data_layout

    def _hold_back_kernels(self) -> None:
        """Those that it calls, itself or through helpers."""
        called = self._linking_libraries
        self.kernels = {own: None for own in called if _is_kernel(own)}
        for own in called:
            if isinstance(own, _HelperLibrary):
                self.kernels |= own.kernels
        self._linking_libraries = [own for own in called if not _is_kernel(own)]

    def finalize(self) -> None:
        self._hold_back_kernels()
        super().finalize()


class _HelperLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """No machine code is made, since Python never calls it."""
        self._finalize_dynamic_globals()
        self._finalized = True


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


def _is_kernel(library: Any) -> bool:
    return bool(library.name.startswith(_KERNEL))


class KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        name = _KERNEL + function.__qualname__
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), name)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def _compile_bytecode(self) -> Any:
        self.state.func_id.unique_id = 0  # Its name must be the same in every process.
        return super()._compile_bytecode()


class HelperCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags.no_compile = True
        state.library = library = _HelperLibrary(state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        # Callers find a function by its entry point. Any built-in that is unique to it will do.
        result = result._replace(entry_point=library.__dir__)
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [library])
        return result
