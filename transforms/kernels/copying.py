"""Memory copies that numba cannot express. Each is inlined into the kernel that calls it."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LINE = 64
"""The bytes in a line of the CPU's cache."""

# On these server CPUs, non-temporal stores are slower than stores to prefetched lines.
_SLOW_PAST_THE_CACHE = ("skylake-avx512", "cascadelake", "cooperlake")
_AHEAD = 32 * LINE


@intrinsic  # type: ignore[untyped-decorator]
def copy_values(_: Any, source: Any, start: Any, target: Any, at: Any, count: Any) -> Any:
    """Copy `count` values between C-contiguous arrays of one dtype, by flat index.

    A point is copied in one instruction. A loop or a slice would take several for each value.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin, destination, size = _spans(context, builder, signature, arguments)
        cgutils.raw_memcpy(builder, destination, origin, size, 1)

    return numba.void(source, numba.intp, target, numba.intp, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def stream_values(_: Any, source: Any, start: Any, target: Any, at: Any, count: Any) -> Any:
    """Like `copy_values`, but whole cache lines use non-temporal stores where those are faster.

    Call `fence` after the last copy. Avoid ending inside a cache line. Also avoid slicing an array
    between two calls, because its atomic reference count waits for all pending stores.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin, destination, size = _spans(context, builder, signature, arguments)
        number, line = size.type, ir.VectorType(ir.IntType(64), LINE // 8).as_pointer()
        head = builder.and_(builder.neg(builder.ptrtoint(destination, number)), number(LINE - 1))
        head = builder.select(builder.icmp_signed("<", head, size), head, size)
        tail = builder.sub(size, builder.and_(builder.sub(size, head), number(LINE - 1)))
        with cgutils.for_range_slice(builder, head, tail, number(LINE)) as (offset, _):
            read, written = (
                builder.bitcast(builder.gep(end, [offset]), line) for end in (origin, destination)
            )
            store = builder.store(builder.load(read, align=1), written, align=LINE)
            if context.codegen().magic_tuple()[1] in _SLOW_PAST_THE_CACHE:
                ahead = builder.gep(destination, [builder.add(offset, number(_AHEAD))])
                emit_prefetch(builder, ahead, cache=2)
            else:
                store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        for offset, length in ((number(0), head), (tail, builder.sub(size, tail))):
            with builder.if_then(builder.icmp_signed(">", length, number(0)), likely=False):
                ends = (builder.gep(end, [offset]) for end in (destination, origin))
                cgutils.raw_memcpy(builder, *ends, length, 1)

    return numba.void(source, numba.intp, target, numba.intp, numba.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def fence(_: Any) -> Any:
    """Make the streamed lines visible to other threads."""

    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate


def emit_prefetch(builder: Any, address: Any, cache: int) -> None:
    """Prefetch a byte pointer's line into the L1 or L2 cache. The address need not be valid."""
    # The arguments mean: for reading, the cache level, and data.
    arguments = [address, *map(ir.IntType(32), (0, 4 - cache, 1))]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), arguments)


def _spans(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """Return the source address, the target address and the byte count.

    With NUMBA_BOUNDSCHECK set, the ranges are checked.
    """
    kinds, count = signature.args, arguments[4]
    if not (kinds[0].dtype == kinds[2].dtype and kinds[0].layout == kinds[2].layout == "C"):
        raise TypeError(f"Cannot copy from {kinds[0]} to {kinds[2]}.")
    pointers = []
    for which in (0, 2):
        array = context.make_array(kinds[which])(context, builder, arguments[which])
        first = arguments[which + 1]
        if context.enable_boundscheck:
            for index in (first, count, builder.add(first, count)):
                beyond = builder.add(array.nitems, count.type(1))
                cgutils.do_boundscheck(context, builder, index, beyond)
        pointers.append(builder.bitcast(builder.gep(array.data, [first]), cgutils.voidptr_t))
    itemsize = context.get_abi_sizeof(context.get_data_type(kinds[0].dtype))
    return pointers[0], pointers[1], builder.mul(count, count.type(itemsize))
