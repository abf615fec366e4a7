"""Calls of kernels whose arguments are converted once, to be made many times from compiled code.

Converting the learner's arrays takes numba ten times as long as a step. A prepared call keeps the
converted arguments, and reaches the kernel by its address, so the kernel is not compiled again.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ilstd_core.kernels.jit import kernel
from ilstd_core.kernels.references import copied
from ilstd_core.kernels.state import Array

_intrinsic: Any = intrinsic
_WORD = ir.IntType(64)
# A call is an array of words: the address of a function that repeats it, that of the kernel, the
# kernel's result, the arguments, and the tuples that they refer to.
_REPEATER, _KERNEL, _RESULT, _ARGUMENTS = 0, 1, 2, 8
_THREE = types.UniTuple(types.int64, 3)
_WORDS = 1024
_REPEAT = ir.FunctionType(ir.IntType(32), [_WORD.as_pointer()])
_addresses: dict[tuple[Any, int], int] = {}


class Prepared:
    """A call of a kernel that returns nothing, or three integers. Keep it while it may be made."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._arguments, self._words = arguments, np.empty(_WORDS, np.int64)
        _store(self._words, arguments)
        key = function, int(self._words[_REPEATER])  # There is one repeater for each signature.
        if key not in _addresses:
            signature = tuple(map(numba.typeof, arguments))
            function.compile(signature)
            compiled = function.overloads[signature]
            returned = compiled.signature.return_type
            assert returned == types.none or list(map(types.unliteral, returned)) == list(_THREE)
            name = compiled.fndesc.llvm_func_name
            _addresses[key] = compiled.library.get_pointer_to_function(name)
        self._words[_KERNEL] = _addresses[key]
        self.address = self._words.ctypes.data
        """What `make` takes."""


@_intrinsic  # type: ignore[untyped-decorator]
def make(_context: Any, _address: Any) -> Any:
    """Make the prepared call at an address, and return what the kernel does."""

    def build(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        words = builder.inttoptr(given[0], _WORD.as_pointer())
        status = builder.call(_function(builder, words, _REPEATER, _REPEAT), [words])
        returned = builder.or_(
            *(builder.icmp_signed("==", status, status.type(n)) for n in (0, -2))
        )
        with cgutils.if_unlikely(builder, builder.not_(returned)):
            context.call_conv.return_user_exc(builder, IndexError, ("a kernel has failed",))
        return builder.load(_at(builder, words, _RESULT, context.get_value_type(_THREE)))

    return _THREE(types.int64), build


@kernel
def _store(words: Array, arguments: tuple[Any, ...]) -> None:
    _write(words, arguments)


@_intrinsic  # type: ignore[untyped-decorator]
def _write(_context: Any, array: Any, arguments: Any) -> Any:
    """Put the arguments in a call's words, with a function that passes them to its kernel."""

    def build(context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        words, stored = context.make_array(array)(context, builder, given[0]).data, given[1].type
        used = _ARGUMENTS

        def place(kind: Any) -> Any:
            nonlocal used
            start, used = used, used + -(-context.get_abi_sizeof(kind) // 8)
            assert used <= _WORDS
            return _at(builder, words, start, kind)

        first, values = place(stored), cgutils.unpack_tuple(builder, given[1])
        copies = [
            copied(context, builder, *pair, place) for pair in zip(arguments, values, strict=True)
        ]
        builder.store(context.make_tuple(builder, arguments, copies), first)
        repeater = _repeater(context, builder.module, arguments, stored)
        builder.store(builder.ptrtoint(repeater, _WORD), _at(builder, words, _REPEATER, _WORD))
        return context.get_dummy_value()

    return types.void(array, arguments), build


def _repeater(context: Any, module: Any, arguments: Any, stored: Any) -> Any:
    function = ir.Function(module, _REPEAT, module.get_unique_name("repeat"))
    function.linkage = "internal"
    builder, words = ir.IRBuilder(function.append_basic_block()), function.args[0]
    kinds = tuple(arguments)
    callee = _function(builder, words, _KERNEL, context.call_conv.get_function_type(_THREE, kinds))
    values = cgutils.unpack_tuple(builder, builder.load(_at(builder, words, _ARGUMENTS, stored)))
    status, returned = context.call_conv.call_function(builder, callee, _THREE, kinds, values)
    builder.store(returned, _at(builder, words, _RESULT, returned.type))
    builder.ret(status.code)
    return function


def _at(builder: Any, words: Any, index: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(words, [_WORD(index)]), kind.as_pointer())


def _function(builder: Any, words: Any, index: int, kind: Any) -> Any:
    return builder.inttoptr(builder.load(_at(builder, words, index, _WORD)), kind.as_pointer())
