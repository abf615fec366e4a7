"""Dense matrix products and solves, at close to the speed of BLAS.

BLAS may order a sum by its number of threads or by the shape of the whole product. Here each entry
of a product is one chain of multiply-adds in order of depth, however the work is divided.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ilstd_core.kernels.jit import kernel, primitive
from ilstd_core.kernels.state import Array

# A tile of the result stays in half of the vector registers, which hides their latency.
_LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
_TILE_ROWS, _TILE_COLUMNS = _LANES, 2 * _LANES
# So many columns of the right factor stay in the cache while all rows pass over them.
_STRIP = 128
PANEL = 16
"""Elimination takes this many rows at a time. More speeds its products and slows the rest."""
_LEAST_PIVOT = 1e-14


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
        shape = ir.FunctionType(vector, [vector] * 3)
        fuse = cgutils.get_or_insert_function(builder.module, shape, f"llvm.fmuladd.v{lanes}f64")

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
                product = builder.call(fuse, [left[row], right[part], builder.load(total)])
                builder.store(product, total)
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.load(total), target, align=8)
        return context.get_dummy_value()

    def typed(_context: Any, c: Any, a: Any, b: Any, _i: Any, _j: Any) -> Any:
        return types.void(c, a, b, types.int64, types.int64), build

    return intrinsic(typed)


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


@kernel
def multiply_into(c: Array, a: Array, b: Array) -> None:
    """`add_product`, for Python."""
    add_product(c, a, b)


@kernel
def eliminate_rows(m: Array, width: int, first: int, last: int) -> None:
    """Eliminate columns `first` to `last` of the system [A | B], in the first `width` columns of m.

    Each panel of rows is multiplied by minus the inverse of its diagonal block. There is no
    pivoting: A is scaled, has a ridge, and is close to positive definite.
    """
    for top in range(first, last, PANEL):
        end = top + PANEL
        for pivot in range(top, end):
            _clear_column(m[top:end], pivot - top, pivot, top, width)
        add_product(m[end:, end:width], m[end:, top:end], m[top:end, end:width])


@kernel
def substitute_back(m: Array, width: int) -> None:
    """Finish `eliminate_rows`: replace B with −A⁻¹B."""
    n = len(m)
    for top in range(n - 2 * PANEL, -1, -PANEL):
        end = top + PANEL
        add_product(m[top:end, n:width], m[top:end, end:n], m[end:, n:width])


@primitive
def _clear_column(panel: Array, row: int, column: int, first: int, last: int) -> None:
    pivot, source = panel[row, column], panel[row, first:last]
    factor = -1 / pivot if abs(pivot) > _LEAST_PIVOT else 0.0  # Or the unknown comes out as 0.
    for i in range(source.size):
        source[i] *= factor
    for other in range(PANEL):
        target, multiple = panel[other, first:last], panel[other, column]
        if other != row:
            for i in range(source.size):
                target[i] += multiple * source[i]
