"""Shorter LLVM code for what kernels mostly consist of: indexing, counted loops and arithmetic.

The time to compile goes by the length of that code, before any of it is optimized away. Whatever
is not named here is left to numba. tests/test_lowering.py checks the meaning against Python's.
"""

import operator
from collections import Counter
from typing import Any

from llvmlite import ir
from numba.core import cgutils, lowering, types
from numba.core.ir import Assign

from ssdstats.kernels.indexing import ZERO, Typed, at_least_zero, is_plain, locate, view_at

_ONE = cgutils.intp_t(1)
_END = cgutils.intp_t(types.intp.maxval)  # of a slice that has no stop
_RANGE = types.range_state64_type


class _Builder(ir.IRBuilder):
    def extract_value(self, record: Any, place: Any, name: str = "") -> Any:
        """A field that is known to have been put in is not taken out again."""
        path = list(place) if isinstance(place, list | tuple) else [place]
        while path and isinstance(record, ir.InsertValue) and len(record.indices) == 1:
            if record.indices[0] == path[0]:
                record, path = record.value, path[1:]
            else:
                record = record.aggregate
        return super().extract_value(record, path, name) if path else record


class LeanLower(lowering.Lower):
    """`kind` is the numba type that a result must have."""

    builder: Any

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = _Builder(self.entry_block)

    def _find_singly_assigned_variable(self) -> None:
        """Those that the first block sets once and for all need no place on the stack either."""
        super()._find_singly_assigned_variable()
        if self.context.enable_nrt:  # A reference count needs a place that can be cleared.
            return
        assigned = {
            label: [own.target.name for own in block.find_insts(Assign)]
            for label, block in self.blocks.items()
        }
        times = Counter(name for names in assigned.values() for name in names)
        self._singly_assigned_vars |= {name for name in assigned[self.firstblk] if times[name] == 1}

    def _typed(self, variable: Any) -> Typed:
        return self.typeof(variable.name), self.loadvar(variable.name)

    def _is_plain(self, array: Any, index: Any) -> bool:
        kinds = self.typeof(array.name), self.typeof(index.name)
        return is_plain(*kinds) and not self.context.enable_boundscheck

    def lower_getitem(self, kind: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if not self._is_plain(array, index):
            return super().lower_getitem(kind, expr, array, index, signature)
        array_type, whole = given = self._typed(array)
        address, extents = locate(self.context, self.builder, given, self._typed(index))
        if extents:
            found = view_at(self.builder, whole, address, extents)
        else:
            found = self.context.unpack_value(self.builder, array_type.dtype, address)
        self.incref(signature.return_type, found)
        return self.context.cast(self.builder, found, signature.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if self._is_plain(array, index):
            array_type, _ = given = self._typed(array)
            address, extents = locate(self.context, self.builder, given, self._typed(index))
            if not extents:
                item = self._cast_var(value, array_type.dtype)
                return self.context.pack_value(self.builder, array_type.dtype, item, address)
        return super().lower_setitem(array, index, value, signature)

    def lower_binop(self, kind: Any, expr: Any, function: Any) -> Any:
        """numba would first look for code that is special to a constant, which only powers have."""
        signature = self.fndesc.calltypes[expr]
        are_numbers = all(isinstance(own, types.Number) for own in signature.args)
        if function is operator.pow or not are_numbers:
            return super().lower_binop(kind, expr, function)
        operands = list(map(self._cast_var, (expr.lhs, expr.rhs), signature.args, strict=True))
        result = self.context.get_function(function, signature)(self.builder, operands)
        return self.context.cast(self.builder, result, signature.return_type, kind)

    def lower_expr(self, kind: Any, expr: Any) -> Any:
        match expr.op:
            case "call" if self._makes_interval(kind, expr):
                return self._interval(*[None, *expr.args][-2:])
            case "getiter" if self.typeof(expr.value.name) == _RANGE:
                start, stop, step = cgutils.unpack_tuple(
                    self.builder, self.loadvar(expr.value.name)
                )
                if step is _ONE:
                    return self._counter(start, stop)
            case "iternext" if self.typeof(expr.value.name) == _RANGE.iterator_type:
                return self._next(self.loadvar(expr.value.name))
        return super().lower_expr(kind, expr)

    def _makes_interval(self, kind: Any, call: Any) -> bool:
        """Whether it calls `range` or `slice`, and gives no step."""
        callee = getattr(self.typeof(call.func.name), "typing_key", None)
        has_step = len(call.args) == 3 or call.vararg is not None
        return not has_step and (callee, kind) in ((range, _RANGE), (slice, types.slice2_type))

    def _interval(self, start: Any, stop: Any) -> Any:
        def bound(variable: Any, default: Any) -> Any:
            is_open = variable is None or self.typeof(variable.name) == types.none
            return default if is_open else self._cast_var(variable, types.intp)

        fields = [bound(start, ZERO), bound(stop, _END), _ONE]
        return cgutils.make_anonymous_struct(self.builder, fields)

    def _counter(self, start: Any, stop: Any) -> Any:
        """A range's iterator: where its next value is, its stop, its step, and how many remain."""
        builder = self.builder
        left = at_least_zero(builder, builder.sub(stop, start))
        place, count = (cgutils.alloca_once_value(builder, own) for own in (start, left))
        return cgutils.make_anonymous_struct(builder, [place, stop, _ONE, count])

    def _next(self, counter: Any) -> Any:
        """The next value, and whether there was one."""
        builder = self.builder
        place, _, step, count = cgutils.unpack_tuple(builder, counter)
        value, left = builder.load(place), builder.load(count)
        is_valid = builder.icmp_signed(">", left, ZERO)
        with builder.if_then(is_valid):
            builder.store(builder.add(value, step), place)
            builder.store(builder.sub(left, _ONE, flags=["nsw"]), count)
        return cgutils.make_anonymous_struct(builder, [value, is_valid])
