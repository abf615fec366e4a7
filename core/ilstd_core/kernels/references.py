"""Named tuples that kernels pass around as one pointer.

numba passes a tuple field by field, and an array as seven numbers or more. For `State` that makes
hundreds of arguments in every call, and writing them out took most of the time to compile.
"""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import numba.core.cgutils
import numba.core.typing.templates
import numba.extending

Class = TypeVar("Class", bound=type)
_core: Any = numba.core
_extending: Any = numba.extending


def by_reference(cls: Class) -> Class:
    """Mark a `NamedTuple` that is made in Python. Compiled code can only read its fields."""

    def type_of(value: Any, context: Any) -> Any:
        kinds = [_extending.typeof_impl(field, context) for field in value]
        return _Reference(_core.types.NamedTuple(kinds, cls))

    _extending.typeof_impl.register(cls)(type_of)
    return cls


def copied(context: Any, builder: Any, kind: Any, value: Any, place: Callable[[Any], Any]) -> Any:
    """Code for a lasting copy of an argument, whose references last only as long as the call.

    `place` gives a pointer to free space for a value of an LLVM type.
    """
    if not isinstance(kind, _Reference):
        return value
    whole = builder.load(_contents(context, builder, kind, value))
    for at, field in enumerate(kind.contents):
        copy = copied(context, builder, field, builder.extract_value(whole, at), place)
        whole = builder.insert_value(whole, copy, at)
    builder.store(whole, target := place(whole.type))
    return builder.bitcast(target, value.type)


class _Reference(_core.types.Type):  # type: ignore[misc]
    def __init__(self, contents: Any) -> None:
        self.contents = contents
        digest = hashlib.sha256(contents.name.encode()).hexdigest()[:12]
        super().__init__(f"{contents.instance_class.__name__}_{digest}")


class _Pointer(_core.datamodel.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, kind: _Reference) -> None:
        super().__init__(models, kind, _core.cgutils.voidptr_t)

    def from_argument(self, builder: Any, value: Any) -> Any:
        # A kernel is not to be inlined where its tuples are filled in: reads could move above that.
        if "alwaysinline" not in builder.function.attributes:
            builder.function.attributes.add("noinline")
        return value


class _Fields(_core.typing.templates.AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return dict(zip(kind.contents.fields, kind.contents, strict=True)).get(name)


def _contents(context: Any, builder: Any, kind: _Reference, pointer: Any) -> Any:
    return builder.bitcast(pointer, context.get_value_type(kind.contents).as_pointer())


def _read_field(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    whole = _contents(context, builder, kind, pointer)
    place = _core.cgutils.gep_inbounds(builder, whole, 0, kind.contents.fields.index(name))
    field = builder.load(place)
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


def _from_python(kind: _Reference, value: Any, unboxer: Any) -> Any:
    native, builder = unboxer.unbox(kind.contents, value), unboxer.builder
    place = _core.cgutils.alloca_once_value(builder, native.value)
    pointer = builder.bitcast(place, _core.cgutils.voidptr_t)
    return _extending.NativeValue(pointer, native.is_error, native.cleanup)


_extending.register_model(_Reference)(_Pointer)
_extending.infer_getattr(_Fields)
_extending.lower_getattr_generic(_Reference)(_read_field)
_extending.unbox(_Reference)(_from_python)
