"""The inner loops that resample flow, a block of output columns at a time."""

import numpy as np

from densefeed.samples import UNKNOWN_FLOW
from densefeed.transforms.kernels.vectors import Buffer, Vector, transposed, vectorised

COLUMNS = 8
"""How many output columns are made at once."""


@vectorised
def mark_unknown(source: Buffer, start: Vector, ahead: Vector, marked: Buffer, x: Vector) -> None:
    """Copy `COLUMNS` flow vectors from `start`, and replace each unknown value by NaN.

    It also prefetches the source, `ahead` pixels further on.
    """
    source.prefetch((start + ahead) * 2)
    values = source.load(start * 2, 2 * COLUMNS)
    unknown = abs(values) > UNKNOWN_FLOW  # This gives all ones, which as a float is a NaN.
    marked.store(x * 2, (values.view(np.int32) | unknown).view(np.float32))


@vectorised
def blend_columns(
    row: Buffer, lefts: Buffer, weights: Buffer, x: Vector, lines: Buffer, line: Vector
) -> None:
    """Interpolate float32 [w,2] between each column in `lefts` and the next, into `lines[line]`.

    The next column must exist, but has no effect where its weight is 0.
    """
    # Each load gives u and v of both columns.
    taps = [row.load(lefts.load(x + n).astype(np.int64) * 2, 4) for n in range(COLUMNS)]
    left_u, left_v, right_u, right_v = transposed(taps)
    weight = weights.load(x, COLUMNS)
    for component, (left, right) in enumerate([(left_u, right_u), (left_v, right_v)]):
        blended = left + weight * (right - left).kept_where(weight > 0)
        lines.store((line * 2 + component) * lines.stride(1) + x, blended)


@vectorised
def write_flow(
    lines: Buffer,
    rows: list[Vector],
    weight: Vector,
    xs: Buffer,
    x: Vector,
    u_terms: list[Vector],
    v_terms: list[Vector],
    limit: Vector,
    flow: Buffer,
    valid: Buffer,
    y: Vector,
) -> None:
    """Blend two `rows` of `lines`, [rows,2,N], and write `2 * COLUMNS` flow vectors of the output.

    With `u_terms` = (a, b, c, d), the new u is a * u + b * v + c * xs[x] + d. `v_terms` gives the
    new v in the same way. With one term each, they are only the factors that scale u and v. A flow
    vector is valid if both are smaller than `limit` in magnitude.
    """
    lanes, old = 2 * COLUMNS, []
    for component in range(2):
        above, below = (lines.load((r * 2 + component) * lines.stride(1) + x, lanes) for r in rows)
        old.append(above + (below - above) * weight)
    if len(u_terms) == 1:  # Adding 0 turns -0 into 0, as the other terms do.
        u, v = old[0] * u_terms[0] + 0.0, old[1] * v_terms[0] + 0.0
    else:
        u, v = (
            old[0] * of_u + old[1] * of_v + (xs.load(x, lanes) * of_x + constant)
            for of_u, of_v, of_x, constant in (u_terms, v_terms)
        )
    known = (abs(u) < limit) & (abs(v) < limit)
    target, room = y * valid.stride(0) + x, valid.stride(0) - x
    for index in (target, target + flow.stride(0)):
        flow.prefetch(index + valid.stride(0))
    valid.prefetch(target + valid.stride(0))
    flow.store(target, u.kept_where(known), room)
    flow.store(target + flow.stride(0), v.kept_where(known), room)
    valid.store(target, known.astype(np.int8) & 1, room)
