"""Bytes to arrays and back. A reader returns a correct array or raises `DataError`."""

from densefeed.formats.flow import read_flow, write_flow

__all__ = ["read_flow", "write_flow"]
