"""The loss of a JPEG with 4:2:0 chroma, computed with libjpeg's integer arithmetic.

The result equals that of encoding and decoding a file. Huffman coding loses nothing and takes most
of a codec's time, so it is left out. numba widens integers to 64 bits, so each is cast back to 32.
"""

import functools
import io

import numpy as np
from PIL import Image, JpegImagePlugin

from densefeed.compiled import kernel
from densefeed.samples import Array

_i = np.int32
_BLOCKS = 32
"""How many blocks of 8x8 are transformed at once. They are held as flat int32 [8,8,_BLOCKS]."""

_DCT = np.array(  # The cosines in 13-bit fixed point, with the rounding of libjpeg's "islow".
    [
        [8192, 8192, 8192, 8192, 8192, 8192, 8192, 8192],
        [11363, 9633, 6437, 2260, -2260, -6437, -9633, -11363],
        [10703, 4433, -4433, -10703, -10703, -4433, 4433, 10703],
        [9633, -2259, -11362, -6436, 6436, 11362, 2259, -9633],
        [8192, -8192, -8192, 8192, 8192, -8192, -8192, 8192],
        [6437, -11362, 2261, 9633, -9633, -2261, 11362, -6437],
        [4433, -10704, 10704, -4433, -4433, 10704, -10704, 4433],
        [2260, -6436, 9633, -11363, 11363, -9633, 6436, -2260],
    ],
    _i,
)
_INVERSE_DCT = _DCT.T.copy()


def compress(image: Array, quality: int) -> None:
    """Give uint8 RGB [3,H,W] the loss of a JPEG of that quality, in place."""
    _, height, width = image.shape
    margins = ((0, 0), (0, height % 2), (0, -width % 16))
    padded = np.pad(image, margins, "edge") if height % 2 or width % 16 else image
    padded = np.ascontiguousarray(padded)
    _compress(padded, width, _quantization_steps(quality))
    if padded is not image:
        image[...] = padded[:, :height, :width]


@functools.cache
def _quantization_steps(quality: int) -> Array:
    """int32 [2,8,8], for luma and for chroma, as read from a small file of that quality."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=quality)
    tables = JpegImagePlugin.JpegImageFile(io.BytesIO(file.getvalue())).quantization
    return np.array([tables[0], tables[1]], _i).reshape(2, 8, 8)


@kernel
def _compress(image: Array, width: int, steps: Array) -> None:
    """The image has an even height, and has been padded from `width` to a multiple of 16."""
    _, height, columns = image.shape
    luma, chroma = np.empty_like(image[0]), np.empty((2, height // 2, columns // 2), np.uint8)
    rows = np.empty((2, 2, columns), np.uint8)
    for y in range(height):
        _to_ycbcr(image[0, y], image[1, y], image[2, y], luma[y], rows[0, y % 2], rows[1, y % 2])
        for channel in range(2 * (y % 2)):  # This runs only after every second row.
            _halve(rows[channel, 0], rows[channel, 1], chroma[channel, y // 2])
    _quantize(luma, steps[0])
    _quantize(chroma[0], steps[1])
    _quantize(chroma[1], steps[1])
    sums, half = np.empty(columns // 2 + 2, _i), (width + 1) // 2
    for y in range(height):
        # The second nearest row of chroma is above for an even y, and below for an odd y.
        other = min(max(y // 2 + 2 * (y % 2) - 1, 0), height // 2 - 1)
        for channel in range(2):
            near, far = chroma[channel, y // 2, :half], chroma[channel, other, :half]
            _double(near, far, sums, rows[channel, 0])
        _to_rgb(luma[y], rows[0, 0], rows[1, 0], image[0, y], image[1, y], image[2, y])


@kernel
def _to_ycbcr(red: Array, green: Array, blue: Array, luma: Array, cb: Array, cr: Array) -> None:
    for x in range(len(luma)):
        luma[x] = _i(19595 * _i(red[x]) + 38470 * _i(green[x]) + 7471 * _i(blue[x]) + 32768) >> 16
    for x in range(len(luma)):
        r, g, b = _i(red[x]), _i(green[x]), _i(blue[x])
        cb[x] = 128 + (_i(32768 * b - 11059 * r - 21709 * g + 32767) >> 16)
        cr[x] = 128 + (_i(32768 * r - 27439 * g - 5329 * b + 32767) >> 16)


@kernel
def _to_rgb(luma: Array, cb: Array, cr: Array, red: Array, green: Array, blue: Array) -> None:
    for x in range(len(luma)):
        red[x] = _level(luma[x] + (_i(91881 * (_i(cr[x]) - 128) + 32768) >> 16))
        blue[x] = _level(luma[x] + (_i(116130 * (_i(cb[x]) - 128) + 32768) >> 16))
    for x in range(len(luma)):
        change = _i(32768 - 22554 * (_i(cb[x]) - 128) - 46802 * (_i(cr[x]) - 128))
        green[x] = _level(luma[x] + (change >> 16))


@kernel
def _level(value: int) -> np.int32:
    return min(max(_i(value), _i(0)), _i(255))


@kernel
def _halve(upper: Array, lower: Array, out: Array) -> None:
    for x in range(len(out)):
        total = _i(upper[2 * x]) + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
        out[x] = _i(total + 1 + (x & 1)) >> 2


@kernel
def _double(near: Array, far: Array, sums: Array, out: Array) -> None:
    """Interpolate a row of chroma, with weights of 3 to 1 along each axis."""
    count = len(near)
    if count <= 2:  # libjpeg repeats the values of so narrow an image.
        for x in range(2 * count):
            out[x] = near[x // 2]
        return
    for x in range(count):
        sums[x + 1] = 3 * _i(near[x]) + far[x]
    sums[0], sums[count + 1] = sums[1], sums[count]
    for x in range(count):
        out[2 * x] = _i(3 * sums[x + 1] + sums[x] + 8) >> 4
        out[2 * x + 1] = _i(3 * sums[x + 1] + sums[x + 2] + 7) >> 4


@kernel
def _quantize(plane: Array, steps: Array) -> None:
    """Round the DCT coefficients of uint8 [h,w] to multiples of `steps`. 8 must divide w."""
    height, width = plane.shape
    first, second = np.zeros(64 * _BLOCKS, _i), np.zeros(64 * _BLOCKS, _i)
    for top in range(0, height, 8):
        for left in range(0, width, 8 * _BLOCKS):
            for y in range(8):
                row, into = plane[min(top + y, height - 1), left:], first[y * _BLOCKS :]
                for block in range(min(len(row) // 8, _BLOCKS)):
                    for x in range(8):
                        into[8 * x * _BLOCKS + block] = _i(row[8 * block + x]) - 128
            _transform(_DCT, first, 11, second)
            _transform(_DCT, second, 15, first)
            for u in range(8):
                for v in range(8):
                    step = steps[v, u]
                    for block in range(_BLOCKS):
                        value = first[(8 * u + v) * _BLOCKS + block]  # 8 times the coefficient
                        count = _i(np.float32(_i(abs(value) + 4 * step)) / np.float32(8 * step))
                        second[(8 * v + u) * _BLOCKS + block] = step * (
                            count if value > 0 else _i(-count)
                        )
            _transform(_INVERSE_DCT, second, 11, first)
            _transform(_INVERSE_DCT, first, 18, second)
            for y in range(min(8, height - top)):
                row, result = plane[top + y, left:], second[8 * y * _BLOCKS :]
                for block in range(min(len(row) // 8, _BLOCKS)):
                    for x in range(8):
                        row[8 * block + x] = _level(result[x * _BLOCKS + block] + 128)


@kernel
def _transform(matrix: Array, blocks: Array, bits: int, out: Array) -> None:
    """Multiply along the blocks' first axis, round `bits` bits off, and swap the two axes."""
    bits &= 31  # This shows LLVM that the shifts fit in 32 bits.
    for k in range(8):
        m0, m1, m2, m3, m4, m5, m6, m7 = matrix[k]
        weights = (m0, m1, m2, m3, m4, m5, m6, m7)
        for j in range(8):
            for block in range(_BLOCKS):
                total = _i(1 << bits >> 1)
                for n in range(8):
                    total = _i(total + weights[n] * blocks[(8 * n + j) * _BLOCKS + block])
                out[(8 * j + k) * _BLOCKS + block] = total >> bits
