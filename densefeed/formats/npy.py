"""NumPy's .npy and .npz files, which are never unpickled."""

import io
import math
import os
import threading
import zipfile
import zlib
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from densefeed.errors import DataError, damaged
from densefeed.formats.limits import check_size
from densefeed.samples import Array
from densefeed.storage.store import MAX_FILE_BYTES, PathLike

SIGNATURE = b"\x93NUMPY"

# NumPy parses a header with `ast`, which fails in Python 3.11.7 if two threads use it at once.
_parsing = threading.RLock()
if hasattr(os, "register_at_fork"):  # a fork must not inherit the lock from another thread
    os.register_at_fork(
        before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release
    )


class Header(NamedTuple):
    """A .npy file's header. The values begin at the byte `start`."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    start: int

    def values(self, data: bytes, path: PathLike) -> Array:
        """A view of the values in `data`, which must hold exactly as many as the header claims."""
        if min(self.shape, default=0) < 0 or not self.dtype.itemsize:
            raise damaged(path, f"claims {self.dtype} of shape {self.shape}, which is impossible")
        if spare := len(data) - self.start - math.prod(self.shape) * self.dtype.itemsize:
            misfit = "long" if spare > 0 else "short"
            raise damaged(path, f"is too {misfit} for the shape {self.shape} that it claims")
        values = np.frombuffer(data, self.dtype, offset=self.start)
        return values.reshape(self.shape, order="F" if self.fortran_order else "C")


def decode_header(data: bytes, path: PathLike) -> Header:
    stream, npy = io.BytesIO(data), np.lib.format
    try:
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        with _parsing:
            return Header(*read_header(stream), stream.tell())
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError):
        raise damaged(path, "is not a .npy file, or its header is damaged") from None


def decode_npy(data: bytes, path: PathLike) -> Array:
    """An array of numbers, as stored."""
    header = decode_header(data, path)
    if header.dtype.kind not in "biuf":
        raise damaged(path, f"does not hold numbers, but {header.dtype}")
    return header.values(data, path)


def decode_npz(data: bytes, path: PathLike, name: str) -> Array:
    """The array of numbers that a .npz file holds under `name`."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        if (member := members.get(name)) is None:
            raise DataError(
                f"{path} has no array {name}, only: {', '.join(members)}. Save it by that name."
            )
        if member.file_size > MAX_FILE_BYTES:
            raise damaged(path, f"claims {member.file_size:,} bytes for {name}")
        with zipfile.ZipFile(io.BytesIO(data)).open(member) as stream:
            stored = stream.read(member.file_size)  # a damaged member could inflate to more
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError):
        raise damaged(path, "is not a .npz file, or is damaged") from None
    return decode_npy(stored, path)


def decode_grid(data: bytes, path: PathLike) -> Array:
    """[H,W] or [H,W,C] in this machine's byte order. A first axis of length 1 is dropped."""
    values = decode_npy(data, path)
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim not in (2, 3) or not values.size:
        raise DataError(f"{path} has the shape {values.shape}. Save one value a pixel, as (H, W).")
    check_size(path, *values.shape[:2])
    return values.astype(np.uint8 if values.dtype == bool else values.dtype.newbyteorder("="))
