"""Named tuples that kernels pass around as one pointer, by numba's extension interface.

numba passes a tuple field by field, and an array as seven numbers or more. For `State` that makes
hundreds of arguments, which take most of the time to compile and ten times as long as a step to
convert. So such a tuple is written out once, as an array of words, and kernels get its address.
"""

import array
import functools
import hashlib
import struct
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate

Class = TypeVar("Class", bound=type)
_extending: Any = extending
_WORD = ir.IntType(64)
_as_word, _as_bytes = struct.Struct("q").unpack, struct.Struct("d").pack


def by_reference(cls: Class) -> Class:
    """Mark a `NamedTuple` that is made in Python. Compiled code can only read its fields."""
    names = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    return cast(Class, type(cls.__name__, (cls, Marked), names))


def reference(value: Any) -> "_Address":
    """What a kernel is given for a marked tuple, which is written out the first time."""
    return value.reference  # type: ignore[no-any-return]


class Marked:
    """The base of the tuples that go by reference."""

    def __getattr__(self, name: str) -> Any:
        if name != "reference":
            raise AttributeError(f"{type(self).__name__} has no {name}")
        fields, words = tuple(cast(Any, self)), array.array("q")
        kinds = tuple([_write(field, words) for field in fields])
        address = _Address(words.buffer_info()[0])
        address.held = fields, words
        address._numba_type_ = _reference_type(type(self).__name__, cast(Any, self)._fields, kinds)
        return self.__dict__.setdefault(name, address)

    def __getstate__(self) -> None:
        """A copy has arrays of its own, and so is written out anew."""


class _Address(int):
    held: object  # What must not be freed while the address is in use.
    _numba_type_: Any


def _write(value: Any, words: "array.array[int]") -> Any:
    """Add a value to `words`, and return its kind, as `_numba_type` takes it."""
    if isinstance(value, np.ndarray):
        words.extend((value.ctypes.data, *value.shape))
        if not (contiguous := value.flags.c_contiguous):
            words.extend(value.strides)
        return value.dtype, value.ndim, "C" if contiguous else "A"
    if isinstance(value, Marked):
        words.append(value.reference)
        return value.reference._numba_type_
    if isinstance(value, tuple):
        return type(value), tuple([_write(field, words) for field in value])
    if isinstance(value, float):
        words.extend(_as_word(_as_bytes(value)))
        return types.float64
    words.append(int(value))
    return types.boolean if isinstance(value, bool | np.bool_) else types.int64


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return kind
    if isinstance(kind[0], np.dtype):
        return types.Array(numba.from_dtype(kind[0]), *kind[1:])
    return types.BaseTuple.from_types([_numba_type(field) for field in kind[1]], kind[0])


@functools.cache
def _reference_type(name: str, fields: tuple[str, ...], kinds: tuple[Any, ...]) -> "_Reference":
    return _Reference(name, dict(zip(fields, map(_numba_type, kinds), strict=True)))


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"{name}_{hashlib.sha256(repr(fields).encode()).hexdigest()[:12]}")


@_extending.register_model(_Reference)
class _Pointer(_extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, kind: _Reference) -> None:
        super().__init__(models, kind, _WORD)


@_extending.infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return kind.fields.get(name)


def _length(kind: Any) -> int:
    """How many words `_write` gives a value of this type."""
    if isinstance(kind, types.Array):
        return int(1 + kind.ndim * (1 if kind.layout == "C" else 2))
    return sum(map(_length, kind)) if isinstance(kind, types.BaseTuple) else 1


def _read_field(context: Any, builder: Any, kind: _Reference, address: Any, name: str) -> Any:
    kinds = list(kind.fields.values())
    at = sum(map(_length, kinds[: list(kind.fields).index(name)]))
    words = builder.inttoptr(address, _WORD.as_pointer())

    def word(stored: Any = _WORD) -> Any:
        nonlocal at
        place, at = builder.gep(words, [_WORD(at)], inbounds=True), at + 1
        loaded = builder.load(builder.bitcast(place, stored.as_pointer()))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    def read(field: Any) -> Any:
        if isinstance(field, types.BaseTuple):
            return context.make_tuple(builder, field, [read(each) for each in field])
        if field == types.boolean:
            return builder.trunc(word(), ir.IntType(1))
        if not isinstance(field, types.Array):
            return word(context.get_value_type(field))
        item = context.get_data_type(field.dtype)
        data, shape = word(item.as_pointer()), [word() for _ in range(field.ndim)]
        strides = [size := _WORD(context.get_abi_sizeof(item))]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        strides = strides if field.layout == "C" else [word() for _ in shape]
        made = context.make_array(field)(context, builder)
        parts = {"data": data, "shape": shape, "strides": strides, "itemsize": size}
        context.populate_array(made, meminfo=None, **parts)
        return made._getvalue()

    return read(kind.fields[name])


def _from_python(_kind: _Reference, value: Any, unboxer: Any) -> Any:
    return _extending.NativeValue(unboxer.pyapi.long_as_longlong(value))


_extending.lower_getattr_generic(_Reference)(_read_field)
_extending.unbox(_Reference)(_from_python)
