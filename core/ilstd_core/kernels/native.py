"""The few operations that numba lacks, each in Python and as the instructions that replace it."""

import inspect
import struct
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending, types

Function = TypeVar("Function", bound=Callable[..., Any])
_numba: Any = numba
_extending: Any = extending
_WORD, _FLAG, _POINTER = ir.IntType(64), ir.IntType(32), ir.IntType(8).as_pointer()


def compiled_as(returns: Any, build: Callable[..., Any]) -> Callable[[Function], Function]:
    """Have compiled code run what `build` generates, in place of the decorated function."""

    def register(function: Function) -> Function:
        def typer(_context: Any) -> Any:
            def result(*_kinds: Any) -> Any:
                return returns

            cast(Any, result).pysig = inspect.signature(function)
            return result

        _extending.type_callable(function)(typer)
        _extending.lower_builtin(function, types.VarArg(types.Any))(build)
        return function

    return register


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Generate a call of a function of CPython's or LLVM's."""
    shape = ir.FunctionType(returns, [each.type for each in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, shape, name)
    return builder.call(function, arguments)


@compiled_as(types.int64, lambda _context, builder, _kinds, given: builder.bitcast(given[0], _WORD))
def bits(value: float) -> int:
    """A float's bits as an int64. They order non-negative floats, and integer maxima vectorise."""
    return int(struct.unpack("q", struct.pack("d", value))[0])


def _read_clock(_context: Any, builder: Any, _kinds: Any, _given: Any) -> Any:
    if sys.version_info < (3, 13):
        return call(builder, "_PyTime_GetPerfCounter", _WORD)
    with builder.goto_entry_block():
        now = builder.alloca(_WORD)
    call(builder, "PyTime_PerfCounterRaw", _FLAG, now)
    return builder.load(now)


@compiled_as(types.int64, _read_clock)
def nanoseconds() -> int:
    """The time, through the function of CPython's that needs no GIL."""
    return time.perf_counter_ns()


def _prefetch(context: Any, builder: Any, kinds: Any, given: Any) -> Any:
    data = context.make_array(kinds.args[0])(context, builder, given[0]).data
    address = builder.bitcast(builder.gep(data, [given[1]]), _POINTER)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _FLAG(1), _FLAG(3), _FLAG(1))
    return context.get_dummy_value()


@compiled_as(types.none, _prefetch)
def prefetch(array: Any, index: int) -> None:
    """Start loading `array[index]` into the cache."""


def _add_four(_context: Any, builder: Any, _kinds: Any, given: Any) -> Any:
    vector = ir.VectorType(ir.DoubleType(), 4)
    address, terms = builder.bitcast(given[0], vector.as_pointer()), vector(ir.Undefined)
    for at, term in enumerate(given[1:]):
        terms = builder.insert_element(terms, term, _FLAG(at))
    sums = builder.fadd(builder.load(address, align=8), terms)
    builder.store(sums, address, align=8)
    return builder.extract_element(sums, _FLAG(3))


@compiled_as(types.float64, _add_four)
def add_four(record: Any, a: float, b: float, c: float, d: float) -> float:
    """Add to a record's first four fields as one vector, and return the last of those.

    Left to itself, LLVM would vectorise across records, with scatters that are ten times slower.
    """
    for at, term in enumerate((a, b, c, d)):
        record[at] += term
    return float(record[3])


def _release(_context: Any, builder: Any, _kinds: Any, _given: Any) -> Any:
    if _numba.config.BOUNDSCHECK:  # A failed check would leave the kernel without the GIL.
        return _WORD(0)
    return builder.ptrtoint(call(builder, "PyEval_SaveThread", _POINTER), _WORD)


@compiled_as(types.int64, _release)
def release_gil() -> int:
    """In a `brief_kernel`, let other threads run. Pass the result, unless 0, to `take_gil`."""
    return 0


def _take(context: Any, builder: Any, _kinds: Any, given: Any) -> Any:
    call(builder, "PyEval_RestoreThread", ir.VoidType(), builder.inttoptr(given[0], _POINTER))
    return context.get_dummy_value()


@compiled_as(types.none, _take)
def take_gil(thread: int) -> None:
    """Reverse `release_gil`."""
