"""Non-linear features of standardised inputs, and what fitting them needs.

Each unit bends a projection p of the inputs. Even ones give |p|, which suits sharp edges, and odd
ones p/√(1 + p²), which suits plateaus. Arithmetic and square roots round alike on every machine.
"""

import math

from ilstd_core.kernels.jit import kernel
from ilstd_core.kernels.products import add_product
from ilstd_core.kernels.state import Array


@kernel
def expand(
    projection: Array, linear: int, inputs: Array, squashed: Array, sums: Array, out: Array
) -> None:
    """Begin each row of `out` with a 1, the first `linear` inputs, and the units.

    `projection` has a row for each input, then one for a constant. `squashed` gets what it is
    multiplied by, and the zeroed `sums` the product.
    """
    for t in range(len(inputs)):
        row, into = inputs[t], squashed[t]
        for i in range(row.size):  # Far from the data, units flatten and the linear terms go on.
            into[i] = row[i] / math.sqrt(math.sqrt(1 + 0.25 * row[i] * row[i]))
        into[row.size] = 1.0
    add_product(sums, squashed, projection)
    for t in range(len(inputs)):
        row, into, p = inputs[t], out[t], sums[t]
        into[0] = 1.0
        for i in range(linear):
            into[1 + i] = row[i]
        units = into[1 + linear :]
        for j in range(p.size):
            soft = p[j] / math.sqrt(1 + p[j] * p[j])
            units[j] = soft if j & 1 else abs(p[j])


@kernel
def scale_by_slopes(sums: Array, units: Array, gradient: Array) -> None:
    """Turn a gradient with respect to the units into one with respect to their projections."""
    for t in range(len(sums)):
        p, unit, into = sums[t], units[t], gradient[t]
        for j in range(p.size):
            rest = max(1 - unit[j] * unit[j], 0.0)
            into[j] *= rest * math.sqrt(rest) if j & 1 else math.copysign(1.0, p[j])


@kernel
def look_ahead(
    lanes: Array, ends: Array, discounts: Array, returns: Array, last: Array, later: Array
) -> None:
    """Turn each row's reward in `returns` into its return, as far as its episode is known.

    `last` gets the row where that stops, and `discounts` the discount of that row's next state.
    `later` is scratch of −1, one per lane.
    """
    for t in range(lanes.size - 1, -1, -1):
        following, last[t] = later[lanes[t]], t
        if following >= 0 and not ends[t]:
            for k in range(returns.shape[1]):
                returns[t, k] += discounts[t] * returns[following, k]
            discounts[t] *= discounts[following]
            last[t] = last[following]
        later[lanes[t]] = t
