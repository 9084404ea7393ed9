"""Per-pixel operations on planar uint8 frames, which OpenCV would first have to interleave."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from densefeed.compiled import brief_kernel, kernel
from densefeed.samples import Array

_w = np.uint32
_RED, _GREEN, _BLUE, _HALF, _BITS = _w(9798), _w(19235), _w(3735), _w(1 << 14), _w(15)


@kernel
def luma(red: Array, green: Array, blue: Array, out: Array) -> None:
    """Compute BT.601 luma, rounded as OpenCV does. Each array is uint8 [N]."""
    for n in range(len(out)):
        total = _w(_RED * red[n]) + _w(_GREEN * green[n]) + _w(_BLUE * blue[n]) + _HALF
        out[n] = _w(total) >> _BITS


@kernel
def count_levels(frames: Array, spans: Array) -> Array:
    """int64 [C,256]: each channel's histogram over all frames [F,C,H,W], inside the spans."""
    counts = np.zeros((frames.shape[1], 256), np.int64)
    for frame, channel, y in np.ndindex(frames.shape[:3]):
        for level in frames[frame, channel, y, spans[frame, y, 0] : spans[frame, y, 1]]:
            counts[channel, level] += 1
    return counts


@brief_kernel
def gamma_table(power: float) -> Array:
    """uint8 [256]: each level, on a scale of 0 to 1, raised to `power`."""
    table = np.empty(256, np.uint8)
    for level in range(256):
        table[level] = 255 * (level * (1 / 255)) ** power + 0.5
    return table


def look_up(frame: Array, table: Array) -> None:
    """Replace each value of a contiguous uint8 `frame` by its entry in uint8 [256]."""
    _look_up(np.frombuffer(frame.data, np.uint8), table)


@kernel
def _look_up(values: Array, table: Array) -> None:
    changes = table.copy()
    for n in range(256):
        if n % 128 >= 16:
            changes[n] ^= table[n - 16]
    done = _shuffle_through(np.int64(values.ctypes.data), len(values), changes)
    rest = values[done:]
    for n in range(len(rest)):
        rest[n] = table[rest[n]]


@intrinsic  # type: ignore[untyped-decorator]
def _shuffle_through(_: Any, address: Any, count: Any, changes: Any) -> Any:
    """Look up 32 bytes at a time, and return how many were done. Without AVX2 that is none.

    A shuffle looks bytes up in one row of 16 entries, and gives 0 for a negative index. Each half
    of the table has 8 rows. `changes` holds each row XORed with the one before it in its half, so
    the XOR of the rows up to a byte's own row is that byte's entry. In a photo, neighbouring
    bytes mostly lie in one half, and the other half is skipped.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, length, number = arguments[0], arguments[1], arguments[1].type
        if "+avx2" not in context.codegen().magic_tuple()[2].split(","):
            return number(0)
        row, vector = (ir.VectorType(ir.IntType(8), lanes) for lanes in (16, 32))
        kind = ir.FunctionType(vector, [vector, vector])
        shuffle = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pshuf.b")
        subtract = cgutils.get_or_insert_function(builder.module, kind, "llvm.ssub.sat.v32i8")
        word, result = ir.IntType(32), cgutils.alloca_once(builder, vector)
        table = context.make_array(signature.args[2])(context, builder, arguments[2]).data
        first, twice = builder.bitcast(table, row.as_pointer()), [*range(16)] * 2
        order = ir.VectorType(word, 32)(twice)
        loaded = (builder.load(builder.gep(first, [number(n)]), align=1) for n in range(16))
        rows = [builder.shuffle_vector(each, each, order) for each in loaded]
        whole = builder.and_(length, number(-32))
        with cgutils.for_range_slice(builder, number(0), whole, number(32)) as (offset, _):
            pointer = builder.inttoptr(builder.add(start, offset), vector.as_pointer())
            values = builder.load(pointer, align=1)
            builder.store(vector([0] * 32), result)
            for half in range(2):
                index = builder.xor(values, vector([128 * half] * 32))
                in_half = builder.bitcast(builder.icmp_signed(">=", index, vector([0] * 32)), word)
                with builder.if_then(builder.icmp_signed("!=", in_half, word(0))):
                    total = builder.load(result)
                    for entries in rows[8 * half : 8 * half + 8]:
                        total = builder.xor(total, builder.call(shuffle, [entries, index]))
                        index = builder.call(subtract, [index, vector([16] * 32)])
                    builder.store(total, result)
            builder.store(builder.load(result), pointer, align=1)
        return whole

    return numba.int64(numba.int64, numba.int64, changes), generate
