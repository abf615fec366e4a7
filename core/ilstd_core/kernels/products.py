"""The matrix product within a step, at close to the speed of BLAS.

BLAS orders a sum by the shape of the whole product, so its bits would depend on how rows were
batched. Here each entry is one chain of multiply-adds in order of depth, however it is divided.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from ilstd_core.kernels.jit import primitive
from ilstd_core.kernels.native import call, compiled_as
from ilstd_core.kernels.state import Array

# A tile of the result stays in half of the vector registers, which hides their latency.
_LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
_TILE_ROWS, _TILE_COLUMNS = _LANES, 2 * _LANES
# So many columns of the right factor stay in the cache while all rows pass over them.
_STRIP = 1024


def _tile(rows: int, vectors: int, lanes: int) -> Any:
    """Make the operation c[i : i + rows, j : j + vectors · lanes] += a[i : …] @ b[:, j : …]."""
    word, index = ir.IntType(64), ir.IntType(32)
    vector = ir.VectorType(ir.DoubleType(), lanes)
    places = [(row, part) for row in range(rows) for part in range(vectors)]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        c, a, b = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        i, j = arguments[3:]

        def at(array: Any, row: Any, column: Any, kind: Any = vector) -> Any:
            down, across = cgutils.unpack_tuple(builder, array.strides)
            offset = builder.add(builder.mul(row, down), builder.mul(column, across))
            start = builder.bitcast(array.data, cgutils.voidptr_t)
            return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())

        def spread(number: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), number, index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, lanes)(None))

        tile_rows = [builder.add(i, word(row)) for row in range(rows)]
        columns = [builder.add(j, word(part * lanes)) for part in range(vectors)]
        targets = [at(c, tile_rows[row], columns[part]) for row, part in places]
        sums = [cgutils.alloca_once_value(builder, builder.load(t, align=8)) for t in targets]
        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as depth:
            right = [builder.load(at(b, depth.index, column), align=8) for column in columns]
            left = [
                spread(builder.load(at(a, row, depth.index, ir.DoubleType()))) for row in tile_rows
            ]
            for total, (row, part) in zip(sums, places, strict=True):
                terms = left[row], right[part], builder.load(total)
                builder.store(call(builder, f"llvm.fmuladd.v{lanes}f64", vector, *terms), total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=8)
        return context.get_dummy_value()

    @compiled_as(types.none, build)
    def tile(c: Array, a: Array, b: Array, i: int, j: int) -> None:
        down, across = slice(i, i + rows), slice(j, j + vectors * lanes)
        for depth in range(len(b)):
            c[down, across] += a[down, depth, None] * b[depth, across]

    return tile


_block, _row, _entry = _tile(_TILE_ROWS, 2, _LANES), _tile(1, 16 // _LANES, _LANES), _tile(1, 1, 1)


@primitive
def add_product(c: Array, a: Array, b: Array) -> None:
    """c += a @ b. The rows of `c` and `b` must be contiguous; `a` may have any strides."""
    rows, columns = c.shape
    tall, wide = rows - rows % _TILE_ROWS, columns - columns % 16
    for first in range(0, wide, _STRIP):
        last = min(first + _STRIP, wide)
        for i in range(0, tall, _TILE_ROWS):
            for j in range(first, last, _TILE_COLUMNS):
                _block(c, a, b, i, j)
        for i in range(tall, rows):
            for j in range(first, last, 16):
                _row(c, a, b, i, j)
    for i in range(rows):
        for j in range(wide, columns):
            _entry(c, a, b, i, j)
