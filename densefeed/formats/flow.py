"""Flow files: .flo, .pfm, .npy, 16-bit .png and Spring's .flo5, told apart by extension.

Flow is float32 [H,W,2] in pixels, u to the right and v down.
"""

import io
import os
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import cv2
import numpy as np

from densefeed.errors import ConfigError, DataError, damaged
from densefeed.extras import imported
from densefeed.formats import npy
from densefeed.formats.decoders import decoder
from densefeed.formats.images import decode_with_opencv
from densefeed.formats.limits import MOST_INFLATION, check_size, overclaimed
from densefeed.samples import UNKNOWN_FLOW, Array
from densefeed.storage.folder import read_file
from densefeed.storage.store import PathLike
from densefeed.storage.writing import write_bytes

FLOW_SUFFIXES = r"\.(?:flo|pfm|png|flo5)"

PngEncoding: TypeAlias = Literal["kitti", "tartanair", "dsec", "virtual_kitti"]
"""How a 16-bit PNG stores flow. KITTI has u, v and validity in red, green and blue, in units of
1/64 pixel. DSEC uses 1/128 pixel. TartanAir V2 has u in blue and an occlusion code in red. In
Virtual KITTI, the 16 bits span from minus to plus the frame's width or height."""

_PFM_HEADER = re.compile(rb"PF\s+(\d{1,9})\s+(\d{1,9})\s+([-+]?)[\d.]+(?:[eE][-+]?\d+)? *\r?\n")
_PNG_ZERO, _PNG_MIDDLE, _PNG_UNITS_PER_PIXEL = 32768, 32767.5, 64
_TARTANAIR_CLIPPED = 200  # lower codes mean occlusion, where the vector is still correct


def read_flow(path: PathLike) -> tuple[Array, Array]:
    """The flow, with 0 where it is unknown, and a bool [H,W] that is true where it is known."""
    return split_valid(decode_flow(read_file(path), path))


@decoder("formats.flow.read_marked_flow")
def decode_flow(data: bytes, path: PathLike) -> Array:
    """The flow, with unknown vectors marked in the values themselves; see `UNKNOWN_FLOW`."""
    return _codec(path)[0](data, path)


@decoder("formats.flow.read_png_flow")
def decode_png_flow(data: bytes, path: PathLike, encoding: PngEncoding) -> Array:
    """Like `decode_flow`, for a PNG in any of the encodings."""
    blue, green, red = _png_channels(data, path)
    # A u under 256 would mean over 508 pixels to the left, so such a red channel must be a mask.
    red_is_mask = red.max() < 256
    if encoding == "tartanair":
        if not red_is_mask:
            raise DataError(
                f"{path} has no mask in its red channel, so it is not TartanAir's flow. Set"
                " dataset.png_encoding=kitti or dsec: command=check tells which fits."
            )
        return _from_units(blue, green, red >= _TARTANAIR_CLIPPED, _PNG_UNITS_PER_PIXEL)
    if red_is_mask and blue.max() >= 256:
        raise DataError(
            f"{path} has a mask in its red channel and flow in its blue, as TartanAir V2 has. Set"
            " dataset.png_encoding=tartanair."
        )
    if encoding == "virtual_kitti":
        height, width = red.shape
        flow = _from_units(red, green, blue == 0, _PNG_MIDDLE, zero=_PNG_MIDDLE)
        flow[..., 0] *= width - 1
        flow[..., 1] *= height - 1
        return flow
    return _from_units(red, green, blue == 0, 128 if encoding == "dsec" else _PNG_UNITS_PER_PIXEL)


def decode_tartanair_codes(data: bytes, path: PathLike) -> Array:
    """TartanAir V2's occlusion codes, uint16 [H,W]. The code is 0 where frame 2 shows the pixel."""
    return _png_channels(data, path)[2]


def split_valid(marked: Array) -> tuple[Array, Array]:
    """The result of `read_flow`, from flow [H,W,2] whose unknown vectors are marked."""
    known = np.abs(marked) <= UNKNOWN_FLOW
    valid = known[..., 0] & known[..., 1]
    return np.where(valid[..., None], marked, np.float32(0)), valid


def write_flow(path: PathLike, flow: Array, valid: Array | None = None) -> None:
    """Write flow [H,W,2]. Vectors that are not finite, or not `valid`, are written as unknown."""
    flow = np.asarray(flow, np.float32)
    if flow.ndim != 3 or flow.shape[2] != 2:
        raise ConfigError(f"The flow for {path} has shape {flow.shape}, but must be [H,W,2].")
    flow, known = split_valid(flow)
    write_bytes(path, _codec(path)[1](flow, known if valid is None else known & (valid != 0)))


def _decode_flo(data: bytes, path: PathLike) -> Array:
    if len(data) < 12 or not data.startswith(b"PIEH"):
        raise damaged(path, "is not a .flo file: it lacks the 12-byte PIEH header")
    width, height = struct.unpack_from("<ii", data, 4)
    return _floats(data, path, "<f4", 12, (height, width, 2))


def _encode_flo(flow: Array, valid: Array) -> bytes:
    header = struct.pack("<4sii", b"PIEH", flow.shape[1], flow.shape[0])
    return header + np.where(valid[..., None], flow, 1e10).astype("<f4").tobytes()


def _decode_pfm(data: bytes, path: PathLike) -> Array:
    if data.startswith(b"Pf"):
        raise DataError(
            f"{path} is not a three-channel .pfm file: it has one channel, as a disparity map"
            " has. Use the dataset's flow files instead."
        )
    header = _PFM_HEADER.match(data)
    if header is None:
        raise damaged(path, "is not a three-channel .pfm file: it lacks the PF header")
    shape = (int(header[2]), int(header[1]), 3)
    bottom_up = _floats(data, path, "<f4" if header[3] == b"-" else ">f4", header.end(), shape)
    flow = np.empty((*shape[:2], 2), np.float32)
    for channel in range(2):  # far faster than copying both channels at once
        flow[..., channel] = bottom_up[::-1, :, channel]
    return flow


def _encode_pfm(flow: Array, valid: Array) -> bytes:
    channels = np.zeros((*valid.shape, 3), "<f4")
    channels[..., :2] = np.where(valid[..., None], flow, np.nan)
    return b"PF\n%d %d\n-1.0\n" % valid.shape[::-1] + channels[::-1].tobytes()


def _floats(data: bytes, path: PathLike, dtype: str, offset: int, shape: tuple[int, ...]) -> Array:
    height, width, channels = shape
    check_size(path, height, width)
    expected = offset + 4 * height * width * channels
    if len(data) != expected:
        raise damaged(path, f"holds {len(data):,} bytes, but {height}x{width} needs {expected:,}")
    return np.frombuffer(data, dtype, offset=offset).reshape(shape)


def _decode_npy(data: bytes, path: PathLike) -> Array:
    header = npy.decode_header(data, path)
    shape, dtype = header.shape, header.dtype
    if dtype.kind not in "fi" or len(shape) != 3 or 2 not in (shape[0], shape[2]):
        raise DataError(
            f"{path} holds {dtype} of shape {shape}. Save u and v in pixels, as floats of shape"
            " (H, W, 2) or (2, H, W)."
        )
    check_size(path, *(shape[:2] if shape[2] == 2 else shape[1:]))
    values = header.values(data, path)
    with np.errstate(over="ignore", invalid="ignore"):  # vectors that overflow count as unknown
        return (values if shape[2] == 2 else values.transpose(1, 2, 0)).astype(np.float32, "C")


def _encode_npy(flow: Array, valid: Array) -> bytes:
    np.save(buffer := io.BytesIO(), np.where(valid[..., None], flow, np.float32(np.nan)))
    return buffer.getvalue()


def _decode_png(data: bytes, path: PathLike) -> Array:
    valid, v, u = _png_channels(data, path)
    return _from_units(u, v, valid == 0, _PNG_UNITS_PER_PIXEL)


def _png_channels(data: bytes, path: PathLike) -> Sequence[Array]:
    """Blue, green and red, each uint16 [H,W]."""
    pixels = decode_with_opencv(data, path, cv2.IMREAD_UNCHANGED)
    if pixels.dtype != np.uint16 or pixels.shape[2:] != (3,):
        raise DataError(
            f"{path} is not KITTI flow, which is a 16-bit RGB PNG. If it is a colour picture of the"
            " flow, save the vectors themselves with densefeed.formats.write_flow."
        )
    return cv2.split(pixels)


def _from_units(u: Array, v: Array, unknown: Array, units: float, zero: float = _PNG_ZERO) -> Array:
    flow = cv2.merge([u, v]).astype(np.float32)
    flow -= zero
    flow /= units
    flow.view(np.complex64)[..., 0][unknown] = complex(np.nan, np.nan)  # u and v in one pass
    return flow


def _encode_png(flow: Array, valid: Array) -> bytes:
    units = np.rint(flow.astype(np.float64) * _PNG_UNITS_PER_PIXEL + _PNG_ZERO).clip(0, 65535)
    pixels = np.dstack([valid, units[..., 1] * valid, units[..., 0] * valid]).astype(np.uint16)
    return cv2.imencode(".png", pixels)[1].tobytes()


def _h5py() -> Any:
    return imported("h5py", "A .flo5 file", "formats")


def _decode_flo5(data: bytes, path: PathLike) -> Array:
    h5py = _h5py()
    try:
        with h5py.File(io.BytesIO(data)) as file:
            flow = file["flow"]
            if len(flow.shape) != 3 or flow.shape[2] != 2:
                raise DataError(
                    f"{path} holds flow of shape {flow.shape}, not [H,W,2]. Save it in that shape."
                )
            check_size(path, *flow.shape[:2])
            if flow.nbytes > MOST_INFLATION * len(data):
                raise overclaimed(path, *flow.shape[:2])
            return np.asarray(flow, np.float32)
    except (OSError, KeyError, ValueError, TypeError, AttributeError, OverflowError, RuntimeError):
        raise damaged(path, "is not an HDF5 file with a dataset named flow") from None


def _encode_flo5(flow: Array, valid: Array) -> bytes:
    buffer = io.BytesIO()
    with _h5py().File(buffer, "w") as file:
        marked = np.where(valid[..., None], flow, np.nan)
        file.create_dataset("flow", data=marked, compression="gzip", compression_opts=5)
    return buffer.getvalue()


_Codec = tuple[Callable[[bytes, PathLike], Array], Callable[[Array, Array], bytes]]
_CODECS: dict[str, _Codec] = {
    ".flo": (_decode_flo, _encode_flo),
    ".pfm": (_decode_pfm, _encode_pfm),
    ".png": (_decode_png, _encode_png),
    ".npy": (_decode_npy, _encode_npy),
    ".flo5": (_decode_flo5, _encode_flo5),
}


def _codec(path: PathLike) -> _Codec:
    codec = _CODECS.get(os.path.splitext(path)[1].lower())
    if codec is None:
        raise DataError(f"{path} is not named as a flow file. Use one of: {', '.join(_CODECS)}.")
    return codec
