"""Letting Ctrl-C through while a kernel runs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ssdstats.kernels.compiler import helper, in_kernels

_BETWEEN_CHECKS = 2e7  # operations; taking the GIL more often would hold up other threads


@intrinsic
def _run_signal_handlers(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        python = context.get_python_api(builder)
        routine = ir.FunctionType(ir.IntType(32), [])
        check = cgutils.get_or_insert_function(builder.module, routine, "PyErr_CheckSignals")
        state = python.gil_ensure()
        status = builder.call(check, [])
        python.gil_release(state)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
            context.call_conv.return_exc(builder)  # A handler has raised it already.

    return types.void(), generate


@in_kernels(lambda: _run_signal_handlers())
def _check_signals() -> None:
    """Python does that by itself."""


@helper
def allow_interrupt(operations: float) -> float:
    """Raise KeyboardInterrupt if it is due, unless little has been done since the last check.

    Returns the operations that are still unchecked, for the caller to add to.
    """
    if operations < _BETWEEN_CHECKS:
        return operations
    _check_signals()
    return 0.0
