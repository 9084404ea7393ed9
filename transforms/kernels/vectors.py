"""Writes SIMD code for kernels, where LLVM does not vectorise a plain loop well.

A function with the `vectorised` decorator runs once, when a kernel that calls it is compiled. It
gets a `Buffer` for each array and a `Vector` for each number, and their operations emit LLVM's
instructions in place of the call. So its loops are unrolled, and it cannot branch on a value.
LLVM translates the instructions for any CPU.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from densefeed.transforms.kernels.copying import emit_prefetch

_LANE_NUMBER = ir.IntType(32)


def vectorised(function: Callable[..., None]) -> Callable[..., None]:
    """Make `function` callable from kernels.

    Array arguments must be C-contiguous. `function` receives each tuple argument as a list.
    """

    def typed(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            function(*_wrapped(context, builder, signature.args[0], arguments[0]))

        return numba.void(numba.types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typed)  # type: ignore[no-any-return]


def _wrapped(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, numba.types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return [_wrapped(context, builder, *item) for item in items]
    if not isinstance(kind, numba.types.Array):
        return Vector(builder, value, np.dtype(str(numba.types.unliteral(kind))))
    if kind.layout != "C":
        raise TypeError(f"A vectorised function cannot take {kind}, which is not C-contiguous.")
    array = context.make_array(kind)(context, builder, value)
    return Buffer(context, builder, array, np.dtype(str(kind.dtype)))


def _llvm_type(dtype: np.dtype[Any], lanes: int | None) -> Any:
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


@dataclass(frozen=True)
class Vector:
    """Several numbers of one dtype, or a single number. Integers wrap around.

    The second operand of an operation is converted to the first one's dtype and length.
    """

    builder: Any
    value: Any
    dtype: np.dtype[Any]

    @property
    def lanes(self) -> int | None:
        """How many numbers there are. It is None for a single number."""
        return getattr(self.value.type, "count", None)

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._with("fadd" if self.dtype.kind == "f" else "add", other)

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._with("fsub" if self.dtype.kind == "f" else "sub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._with("fmul" if self.dtype.kind == "f" else "mul", other)

    def __and__(self, other: "Vector | int") -> "Vector":
        return self._with("and_", other)

    def __or__(self, other: "Vector | int") -> "Vector":
        return self._with("or_", other)

    def __rshift__(self, bits: int) -> "Vector":
        return self._with("ashr" if self.dtype.kind == "i" else "lshr", bits)

    def __lt__(self, other: "Vector | float") -> "Vector":
        """Signed integers of the same size: -1 where the comparison holds, and 0 elsewhere."""
        name = {"f": "fcmp_ordered", "i": "icmp_signed", "u": "icmp_unsigned"}[self.dtype.kind]
        holds = getattr(self.builder, name)("<", self.value, self._like(other))
        mask = np.dtype(f"i{self.dtype.itemsize}")
        return Vector(self.builder, self.builder.sext(holds, _llvm_type(mask, self.lanes)), mask)

    def __gt__(self, other: "Vector | float") -> "Vector":
        return Vector(self.builder, self._like(other), self.dtype) < self

    def __abs__(self) -> "Vector":
        """The magnitudes of float32 values."""
        return (self.view(np.int32) & 0x7FFFFFFF).view(np.float32)

    def kept_where(self, mask: "Vector") -> "Vector":
        """The values where a comparison's result `mask` holds, and 0 elsewhere."""
        return (self.view(mask.dtype) & mask).view(self.dtype)

    def view(self, dtype: DTypeLike) -> "Vector":
        """The same bytes as another dtype."""
        new = np.dtype(dtype)
        lanes = self.lanes and self.lanes * self.dtype.itemsize // new.itemsize
        return Vector(self.builder, self.builder.bitcast(self.value, _llvm_type(new, lanes)), new)

    def astype(self, dtype: DTypeLike) -> "Vector":
        """Convert between integer types, or from float64 to float32."""
        old, new = self.dtype, np.dtype(dtype)
        if (old.kind == "f") != (new.kind == "f"):
            raise TypeError(f"A vector of {old} cannot be converted to {new}.")
        if new.itemsize <= old.itemsize:
            convert = self.builder.fptrunc if old.kind == "f" else self.builder.trunc
        else:
            convert = self.builder.sext if old.kind == "i" else self.builder.zext
        return Vector(self.builder, convert(self.value, _llvm_type(new, self.lanes)), new)

    def repeat(self, lanes: int) -> "Vector":
        """A single number, `lanes` times."""
        empty = _llvm_type(self.dtype, 1)(ir.Undefined)
        first = self.builder.insert_element(empty, self.value, _LANE_NUMBER(0))
        return Vector(self.builder, first, self.dtype).take([0] * lanes)

    def take(self, lanes: Iterable[int], more: "Vector | None" = None) -> "Vector":
        """The values at constant indices. The indices of `more` follow those of this vector."""
        order = list(lanes)
        numbers = ir.VectorType(_LANE_NUMBER, len(order))(order)
        taken = self.builder.shuffle_vector(self.value, (more or self).value, numbers)
        return Vector(self.builder, taken, self.dtype)

    def join(self, other: "Vector") -> "Vector":
        """This vector followed by another of the same length."""
        return self.take(range(2 * self.value.type.count), other)

    def _with(self, instruction: str, other: "Vector | float") -> "Vector":
        value = getattr(self.builder, instruction)(self.value, self._like(other))
        return Vector(self.builder, value, self.dtype)

    def _like(self, other: "Vector | float") -> Any:
        if not isinstance(other, Vector):
            other = Vector(self.builder, _llvm_type(self.dtype, None)(other), self.dtype)
        other = other.astype(self.dtype)
        return other.repeat(self.lanes).value if self.lanes and not other.lanes else other.value


@dataclass(frozen=True)
class Buffer:
    """An array, addressed by flat index. With NUMBA_BOUNDSCHECK set, the indices are checked."""

    context: Any
    builder: Any
    array: Any
    dtype: np.dtype[Any]

    def stride(self, axis: int) -> Vector:
        """How many values lie between two neighbours along `axis`."""
        lengths = cgutils.unpack_tuple(self.builder, self.array.shape)[axis + 1 :]
        first = Vector(self.builder, ir.IntType(64)(1), np.dtype(np.int64))
        return math.prod((Vector(self.builder, n, first.dtype) for n in lengths), start=first)

    def load(self, index: Vector | int, lanes: int | None = None) -> Vector:
        """`lanes` values from `index` on, or a single value."""
        value = self.builder.load(self._pointer(index, lanes), align=1)
        return Vector(self.builder, value, self.dtype)

    def look_up(self, index: Vector, order: Vector) -> Vector:
        """The uint8 values at `index + order`, where `order` is 16 bytes that are each below 16."""
        builder, values = self.builder, self.load(index, 16).value
        if "+ssse3" in self.context.codegen().magic_tuple()[2].split(","):
            kind = ir.FunctionType(values.type, [values.type] * 2)
            name = "llvm.x86.ssse3.pshuf.b.128"
            shuffle = cgutils.get_or_insert_function(builder.module, kind, name)
            return Vector(builder, builder.call(shuffle, [values, order.value]), self.dtype)
        result = values.type(ir.Undefined)
        for lane in map(_LANE_NUMBER, range(16)):
            value = builder.extract_element(values, builder.extract_element(order.value, lane))
            result = builder.insert_element(result, value, lane)
        return Vector(builder, result, self.dtype)

    def prefetch(self, index: Vector) -> None:
        """Start loading the cache line that holds `index`, which may lie outside the array."""
        pointer = self.builder.gep(self.array.data, [index.astype(np.int64).value])
        emit_prefetch(self.builder, self.builder.bitcast(pointer, cgutils.voidptr_t), cache=1)

    def store(self, index: Vector | int, values: Vector, room: Vector | None = None) -> None:
        """Write `values` from `index` on. If `room` is given, write at most that many."""
        builder, value = self.builder, values.astype(self.dtype).value
        if room is None:
            builder.store(value, self._pointer(index, values.lanes), align=1)
            return
        fits = builder.icmp_signed(">=", room.value, room.value.type(values.lanes))
        with builder.if_else(fits, likely=True) as (whole, partial):
            with whole:
                self.store(index, values)
            with partial:
                spare = cgutils.alloca_once_value(builder, value)
                target = self._pointer(index, None)
                cgutils.raw_memcpy(builder, target, spare, room.value, self.dtype.itemsize)

    def _pointer(self, index: Vector | int, lanes: int | None) -> Any:
        builder, number = self.builder, ir.IntType(64)
        first = index.astype(np.int64).value if isinstance(index, Vector) else number(index)
        if self.context.enable_boundscheck:
            for end in (first, builder.add(first, number((lanes or 1) - 1))):
                cgutils.do_boundscheck(self.context, builder, end, self.array.nitems)
        pointer = builder.gep(self.array.data, [first])
        return builder.bitcast(pointer, _llvm_type(self.dtype, lanes).as_pointer())


def transposed(rows: list[Vector]) -> list[Vector]:
    """Transpose eight vectors of four 32-bit values into four vectors of eight.

    Each shuffle stays within a vector's 128-bit halves, because crossing between them is slower.
    """
    a, b, c, d = (rows[n].join(rows[n + 4]) for n in range(4))
    columns = []
    for pairs in ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)):
        upper, lower = a.take(pairs, b), c.take(pairs, d)
        for lanes in ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)):
            columns.append(upper.take(lanes, lower))
    return columns
