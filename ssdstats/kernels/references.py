"""Named tuples that kernels pass to each other by address.

numba spells a tuple out at every call, with seven or more arguments for each array in it. The
solver's state would take hundreds, which are slow to compile and to pass.
"""

import hashlib
from typing import Any

from llvmlite import ir
from numba.core import cgutils, imputils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        digest = hashlib.sha256(target.name.encode()).hexdigest()[:12]
        super().__init__(f"{target.instance_class.__name__}_{digest}")

    @property
    def key(self) -> Any:
        return self.target


def by_reference[Class: type](record: Class) -> Class:
    """For a named tuple that only Python makes. Kernels may read its fields, by name."""
    as_tuple = typeof_impl.dispatch(tuple)
    typeof_impl.register(record, lambda value, context: _Reference(as_tuple(value, context)))
    return record


@register_model(_Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager[kind.target].get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return dict(zip(kind.target.fields, kind.target, strict=True)).get(name)


def _as_constant(module: Any) -> Any:
    """The alias tag of memory that no store changes, so that loads can move out of loops."""
    number = ir.IntType(64)
    kind = module.add_metadata(["field", module.add_metadata(["records"]), number(0)])
    return module.add_metadata([kind, kind, number(0), number(1)])


@lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, kind: _Reference, address: Any, name: str) -> Any:
    place = kind.target.fields.index(name)
    value = builder.load(cgutils.gep_inbounds(builder, address, 0, place))
    value.set_metadata("tbaa", _as_constant(builder.module))
    return imputils.impl_ret_borrowed(context, builder, kind.target[place], value)


@unbox(_Reference)
def _unbox(kind: _Reference, given: Any, call: Any) -> NativeValue:
    """Onto the stack of the wrapper that Python calls, which outlasts the kernel."""
    native = call.unbox(kind.target, given)
    address = cgutils.alloca_once(call.builder, native.value.type)
    call.builder.store(native.value, address)

    def release() -> None:
        if native.cleanup is not None:
            native.cleanup()
        if call.context.enable_nrt:
            call.context.nrt.decref(call.builder, kind.target, call.builder.load(address))

    return NativeValue(address, native.is_error, release)
