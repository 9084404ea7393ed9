"""Bytes to arrays and back. A reader returns a correct array or raises `DataError`."""
