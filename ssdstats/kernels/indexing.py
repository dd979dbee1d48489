"""LLVM code for indexing an array by integers and by slices without a step.

The meaning is NumPy's. numba's own code allows for every kind of index, and so is about four times
as long.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

_MEMINFO, _PARENT, _SIZE, _ITEMSIZE, _DATA, _SHAPE, _STRIDES = range(7)  # an array's fields
ZERO = cgutils.intp_t(0)

Typed = tuple[Any, Any]  # a numba type, and a value of it


def is_plain(kind: Any, index: Any) -> bool:
    parts = index if isinstance(index, types.BaseTuple) else [index]
    is_array = isinstance(kind, types.Array) and kind.aligned
    return is_array and all(
        isinstance(part, types.Integer) or part == types.slice2_type for part in parts
    )


def at_least_zero(builder: Any, value: Any) -> Any:
    return builder.select(builder.icmp_signed(">", value, ZERO), value, ZERO)


def _wrapped(builder: Any, index: Any, extent: Any) -> Any:
    """A negative index counts from the end."""
    if isinstance(index, ir.Constant):
        return index if index.constant >= 0 else builder.add(index, extent)
    is_negative = builder.icmp_signed("<", index, ZERO)
    return builder.select(is_negative, builder.add(index, extent), index)


def _clipped(builder: Any, bound: Any, extent: Any) -> Any:
    if isinstance(bound, ir.Constant) and bound.constant == 0:
        return bound
    bound = at_least_zero(builder, _wrapped(builder, bound, extent))
    return builder.select(builder.icmp_signed(">", bound, extent), extent, bound)


def _address(builder: Any, array: Typed, starts: list[Any]) -> Any:
    """Of the item at these places along the first axes, and at 0 along the rest."""
    kind, value = array
    data = builder.extract_value(value, _DATA)
    if kind.layout == "C":  # Counting in items lets loops vectorize.
        offset = starts[0]
        for axis in range(1, kind.ndim):
            offset = builder.mul(offset, builder.extract_value(value, [_SHAPE, axis]))
            offset = builder.add(offset, starts[axis]) if axis < len(starts) else offset
        return builder.gep(data, [offset])
    offset = ZERO
    for axis, start in enumerate(starts):
        stride = builder.extract_value(value, [_STRIDES, axis])
        offset = builder.add(offset, builder.mul(start, stride))
    first_byte = builder.bitcast(data, cgutils.voidptr_t)
    return builder.bitcast(builder.gep(first_byte, [offset]), data.type)


def locate(context: Any, builder: Any, array: Typed, index: Typed) -> tuple[Any, dict[int, Any]]:
    """The address of the first item, and the extent that is left of each axis that stays."""
    kind, value = array
    parts = [index]
    if isinstance(index[0], types.BaseTuple):
        parts = list(zip(index[0], cgutils.unpack_tuple(builder, index[1]), strict=True))
    extents = {axis: builder.extract_value(value, [_SHAPE, axis]) for axis in range(kind.ndim)}
    starts = []
    for axis, (part_kind, part) in enumerate(parts):
        extent = extents[axis]
        if isinstance(part_kind, types.Integer):
            start = context.cast(builder, part, part_kind, types.intp)
            starts.append(_wrapped(builder, start, extent) if part_kind.signed else start)
            del extents[axis]
        else:
            bounds = cgutils.unpack_tuple(builder, part, 2)
            start, stop = (_clipped(builder, bound, extent) for bound in bounds)
            starts.append(start)
            extents[axis] = at_least_zero(builder, builder.sub(stop, start))
    return _address(builder, array, starts), extents


def view_at(builder: Any, array: Any, address: Any, extents: dict[int, Any]) -> Any:
    """From what `locate` gives."""
    size, *others = extents.values()
    for extent in others:
        size = builder.mul(size, extent, flags=["nsw"])
    fields = {own: builder.extract_value(array, own) for own in (_MEMINFO, _PARENT, _ITEMSIZE)}
    strides = [builder.extract_value(array, [_STRIDES, axis]) for axis in extents]
    fields |= {_SIZE: size, _DATA: address, _STRIDES: cgutils.pack_array(builder, strides)}
    fields[_SHAPE] = cgutils.pack_array(builder, list(extents.values()))
    return cgutils.make_anonymous_struct(builder, [fields[own] for own in sorted(fields)])
