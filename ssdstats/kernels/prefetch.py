"""Asking the processor for memory before it is needed."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import in_kernels

_HINTS = (0, 3, 1)  # for reading, into the nearest cache, and of data


@intrinsic
def _request(context: Any, values: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        data = context.make_array(values)(context, builder, given[0]).data
        pointer = builder.bitcast(builder.gep(data, [given[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        routine = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(routine, [pointer, *map(cgutils.int32_t, _HINTS)])

    return types.void(values, types.int64), generate


@in_kernels(lambda values, place: _request(values, place))
def prefetch(values: Array, place: int) -> None:
    """Only a hint, so the place may be past the end."""
