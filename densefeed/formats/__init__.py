"""Converts bytes to arrays and back. A decoder returns a correct array or raises `DataError`."""

from densefeed.formats.flow import decode_flow, read_flow, write_flow
from densefeed.formats.images import decode_image
from densefeed.formats.npy import decode_npy
from densefeed.formats.rasters import decode_picture

__all__ = ["decode_flow", "decode_image", "decode_npy", "decode_picture", "read_flow", "write_flow"]
