"""Each function is optimized once.

numba would optimize a function alone, and again in every caller up the chain, which takes half of
the time to compile. Here a helper is optimized only within the kernels that call it, and a kernel
is not copied into its callers: they find its machine code by name. This builds on numba's private
classes, and tests/test_dependencies.py pins what it assumes.
"""

from typing import Any

from llvmlite.binding import Linkage, parse_assembly
from numba.core import codegen

from ssdstats.kernels.pipeline import LeanCompiler

_KERNEL = "kernel "  # A library keeps its name in the cache, but not its class.
_WRAPPER = "_ZN7cpython"  # how the name begins of the function that Python calls


class _Library(codegen.JITCodeLibrary):
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        """The passes over a whole kernel include these."""
        module.data_layout = self._codegen._data_layout

    def _reached(self, found: dict[Any, None]) -> dict[Any, None]:
        """What it calls, itself or through helpers. Each comes after one of its callers."""
        for called in self._linking_libraries:
            if called not in found:
                found[called] = None
                if isinstance(called, _HelperLibrary):
                    called._reached(found)
        return found

    def _link_callees(self, module: Any) -> None:
        """Only what is already in demand gets linked, so numba's own libraries come last."""
        reached = self._reached({})
        helpers = [own for own in reached if isinstance(own, _HelperLibrary)]
        for own in helpers:
            module.link_in(own._final_module, preserve=True)
        for own in reached:
            if not (own in helpers or _is_kernel(own)):
                module.link_in(own._get_module_for_linking(), preserve=True)


class _HelperLibrary(_Library):
    def finalize(self) -> None:
        """It gets no machine code, and its callees are left for a kernel to link."""
        for function in _exported(self._final_module):
            function.linkage = Linkage.linkonce_odr
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """For a caller that numba compiles in its own way."""
        module = self._final_module.clone()
        self._link_callees(module)
        return module


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        for function in _exported(self._final_module):
            # A kernel takes its records as constant, so it stays out of its wrapper.
            function.add_function_attribute("noinline")
            if function.name.startswith(_WRAPPER):  # It is long, and runs once a call.
                function.add_function_attribute("optnone")
        self.kernels = [own for own in self._reached({}) if _is_kernel(own)]
        self._link_callees(self._final_module)
        self._linking_libraries = []
        super().finalize()

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    def serialize_using_object_code(self) -> tuple[str, str, tuple[bytes, bytes]]:
        """numba would store all its source too, for callers to copy, and parse that at each load.

        It needs no more of it than the name of the function that Python calls.
        """
        names = (function.name for function in _exported(self._final_module))
        (wrapper,) = (name for name in names if name.startswith(_WRAPPER))
        outline = parse_assembly(f'define linkonce_odr void @"{wrapper}"() {{ ret void }}')
        return self.name, "object", (self._get_compiled_object(), outline.as_bitcode())


def _exported(module: Any) -> list[Any]:
    defined = (function for function in module.functions if not function.is_declaration)
    return [function for function in defined if function.linkage == Linkage.external]


def _is_kernel(library: Any) -> bool:
    return bool(library.name.startswith(_KERNEL))


class KernelCompiler(LeanCompiler):
    def compile_extra(self, function: Any) -> Any:
        name = _KERNEL + function.__qualname__
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), name)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def _compile_bytecode(self) -> Any:
        self.state.func_id.unique_id = 0  # Its name must be the same in every process.
        return super()._compile_bytecode()


class HelperCompiler(LeanCompiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags.no_compile = True
        state.library = library = _HelperLibrary(state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        # Callers find a function by its entry point. Any built-in that is unique to it will do.
        result = result._replace(entry_point=library.__dir__)
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [library])
        return result
