"""Flow files: .flo, .pfm, KITTI's 16-bit .png and Spring's .flo5, told apart by extension.

Flow is float32 [H,W,2] in pixels, u to the right and v down.
"""

import io
import os
import re
import struct
from collections.abc import Callable
from types import ModuleType

import cv2
import numpy as np

from densefeed.errors import ConfigError, DataError
from densefeed.formats.files import (
    MOST_INFLATION,
    PathLike,
    check_size,
    damaged,
    overclaimed,
    read_bytes,
    write_bytes,
)
from densefeed.formats.images import decode
from densefeed.samples import UNKNOWN_FLOW, Array

FLOW_SUFFIXES = r"\.(?:flo|pfm|png|flo5)"

_PFM_HEADER = re.compile(rb"PF\s+(\d{1,9})\s+(\d{1,9})\s+([-+]?)[\d.]+(?:[eE][-+]?\d+)? *\r?\n")
_PNG_ZERO, _PNG_STEPS_PER_PIXEL = 32768, 64


def read_flow(path: PathLike) -> tuple[Array, Array]:
    """The flow, 0 where unknown, and where it is known as bool [H,W]."""
    return split_valid(read_marked_flow(path))


def read_marked_flow(path: PathLike) -> Array:
    """The flow with unknown vectors marked in it (see `UNKNOWN_FLOW`), which saves a pass."""
    return _codec(path)[0](read_bytes(path), path)


def split_valid(marked: Array) -> tuple[Array, Array]:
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
    header = _PFM_HEADER.match(data)
    if header is None:
        raise damaged(path, "is not a three-channel .pfm file: it lacks the PF header")
    shape = (int(header[2]), int(header[1]), 3)
    bottom_up = _floats(data, path, "<f4" if header[3] == b"-" else ">f4", header.end(), shape)
    flow = np.empty((*shape[:2], 2), np.float32)
    for channel in range(2):  # far faster than one copy with an inner run of two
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


def _decode_png(data: bytes, path: PathLike) -> Array:
    pixels = decode(data, path, cv2.IMREAD_UNCHANGED)
    if pixels.dtype != np.uint16 or pixels.shape[2:] != (3,):
        raise damaged(path, "is not KITTI flow, which is a 16-bit RGB PNG")
    valid, v, u = cv2.split(pixels)
    flow = cv2.merge([u, v]).astype(np.float32)
    flow -= _PNG_ZERO
    flow /= _PNG_STEPS_PER_PIXEL
    flow.view(np.complex64)[..., 0][valid == 0] = complex(np.nan, np.nan)
    return flow


def _encode_png(flow: Array, valid: Array) -> bytes:
    steps = np.rint(flow.astype(np.float64) * _PNG_STEPS_PER_PIXEL + _PNG_ZERO).clip(0, 65535)
    pixels = np.dstack([valid, steps[..., 1] * valid, steps[..., 0] * valid]).astype(np.uint16)
    return cv2.imencode(".png", pixels)[1].tobytes()


def _h5py() -> ModuleType:
    try:
        import h5py
    except ImportError:
        raise ConfigError(".flo5 files need h5py. Install it with: pip install h5py") from None
    module: ModuleType = h5py
    return module


def _decode_flo5(data: bytes, path: PathLike) -> Array:
    h5py = _h5py()
    try:
        with h5py.File(io.BytesIO(data)) as file:
            flow = file["flow"]
            if len(flow.shape) != 3 or flow.shape[2] != 2:
                raise damaged(path, f"holds flow of shape {flow.shape}, not [H,W,2]")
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
    ".flo5": (_decode_flo5, _encode_flo5),
}


def _codec(path: PathLike) -> _Codec:
    codec = _CODECS.get(os.path.splitext(path)[1].lower())
    if codec is None:
        raise DataError(f"{path} is not named as a flow file. Use one of: {', '.join(_CODECS)}.")
    return codec
