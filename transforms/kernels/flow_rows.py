"""Resampling a row of flow along x, in vector instructions.

LLVM does not vectorise a loop that reads at arbitrary columns, so the instructions are written out.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from densefeed.compiled import kernel
from densefeed.samples import UNKNOWN_FLOW, Array

COLUMNS = 8
"""How many output columns are made at once."""


@kernel
def blend_columns(row: Array, lefts: Array, rights: Array, weights: Array, line: Array) -> None:
    """Interpolate marked flow, float32 [w,2], between the uint32 columns `lefts` and `rights`.

    `line` is float32 [2,N], and gets NaN where either vector is unknown. N must be a multiple of
    `COLUMNS`.
    """
    for x in range(0, len(weights), COLUMNS):
        _blend(row, lefts, rights, weights, line, x)


@intrinsic  # type: ignore[untyped-decorator]
def _blend(_: Any, row: Any, lefts: Any, rights: Any, weights: Any, line: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row, lefts, rights, weights, line = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:5], arguments[:5], strict=True)
        )
        x, floats = arguments[5], ir.VectorType(ir.FloatType(), COLUMNS).as_pointer()
        weight = builder.load(builder.bitcast(builder.gep(weights.data, [x]), floats), align=4)
        ends = [_gather(builder, row.data, builder.gep(c.data, [x])) for c in (lefts, rights)]
        starts = x, builder.add(x, builder.extract_value(line.shape, 1))  # of u, and of v
        for start, left, right in zip(starts, *ends, strict=True):
            value = builder.fadd(left, builder.fmul(weight, builder.fsub(right, left)))
            builder.store(value, builder.bitcast(builder.gep(line.data, [start]), floats), align=4)

    return numba.void(row, lefts, rights, weights, line, numba.intp), generate


def _gather(builder: Any, row: Any, columns: Any) -> list[Any]:
    """The vectors of u and of v at `COLUMNS` columns of a row, with NaN for an unknown value."""
    index = ir.IntType(32)
    floats, integers = ir.VectorType(ir.FloatType(), COLUMNS), ir.VectorType(index, COLUMNS)
    pairs, halves = builder.bitcast(row, ir.DoubleType().as_pointer()), []
    # In this order, one shuffle within the 128-bit lanes separates u from v.
    for chosen in ((0, 1, 4, 5), (2, 3, 6, 7)):
        half = ir.VectorType(ir.DoubleType(), len(chosen))(ir.Undefined)
        for place, number in enumerate(chosen):
            column = builder.load(builder.gep(columns, [index(number)]))
            pair = builder.load(builder.gep(pairs, [builder.zext(column, ir.IntType(64))]), align=4)
            half = builder.insert_element(half, pair, index(place))
        halves.append(builder.bitcast(half, integers))
    limit, components = builder.bitcast(floats([UNKNOWN_FLOW] * COLUMNS), integers), []
    for first in (0, 1):
        order = integers([first + lane for lane in (0, 2, 8, 10, 4, 6, 12, 14)])
        bits = builder.shuffle_vector(*halves, order)
        # The bits of positive floats are ordered as their values are, and all ones is a NaN.
        magnitude = builder.and_(bits, integers([0x7FFFFFFF] * COLUMNS))
        unknown = builder.sext(builder.icmp_signed(">", magnitude, limit), integers)
        components.append(builder.bitcast(builder.or_(bits, unknown), floats))
    return components
