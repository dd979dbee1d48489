"""numba's passes over a function, less the work that kernels have no use for."""

from typing import Any

from numba.core import compiler, compiler_machinery, targetconfig, typed_passes, untyped_passes

from ssdstats.kernels.lowering import LeanLower

# Kernels have no closures, and no expressions over whole arrays that could be fused.
_UNNEEDED = (untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites)
# The first marks where variables die, which only reference counts need. The second depends on it.
_FOR_REFERENCE_COUNTS = (typed_passes.IRLegalization, typed_passes.AnnotateTypes)
_shared_flags: dict[bool, Any] = {}  # by whether the function may allocate


class _Passes(compiler_machinery.PassManager):
    def run(self, state: Any) -> None:
        """numba looks built-ins up by their caller's flags, and compiles them anew for each set."""
        if state.flags.nrt not in _shared_flags:
            flags = _shared_flags[state.flags.nrt] = state.flags.copy()
            flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = False
        with targetconfig.ConfigStack().enter(_shared_flags[state.flags.nrt]):
            super().run(state)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "ssdstats_lowering"
    lowering_class = LeanLower


class LeanCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        usual = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        lean = _Passes(usual.pipeline_name)
        unneeded = _UNNEEDED + (() if self.state.flags.nrt else _FOR_REFERENCE_COUNTS)
        for each, description in usual.passes:
            own = _Lowering if each is typed_passes.NativeLowering else each
            if own not in unneeded:
                lean.add_pass(own, description)
        lean.finalize()
        return [lean]
