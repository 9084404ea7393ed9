"""Point clouds with named fields: PCD, PLY, LAS, LAZ and NumPy's structured arrays."""

import io
import os
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from densefeed.errors import DataError, damaged
from densefeed.extras import missing
from densefeed.formats import npy
from densefeed.formats.limits import check_point_count
from densefeed.storage.store import MAX_FILE_BYTES, PathLike
from densefeed.storage.text import without_bom

Fields: TypeAlias = dict[str, Any]
"""From a field's name to its values [N], as an array or an object that `np.asarray` converts."""

_MOST_COLUMNS = 4096
_RECORD_BYTES = 54  # the smallest size of a variable-length record after a LAS header
_PCD_END = re.compile(rb"[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(?:\r\n|\n|\r|$)")
_PLY_TEXT = re.compile(rb"\s*ply\s+format\s+ascii")
_PLY_FLOAT = re.compile(rb"(?mi)^property float(?:32)? ")
_PLY_SPACED = re.compile(rb"(?m)^(property +(?!list )\w+ +)(\S+(?: +\S+)+)")
_MOST_PLY_HEADER = 1 << 20
_PACKED_COLORS = ("rgb", "rgba")


def names_fields(data: bytes, path: PathLike) -> bool:
    """Whether the file has named fields, unlike a plain array or a headerless cloud."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".npy":
        return bool(npy.decode_header(data, path).dtype.names)
    return suffix in _READERS


def decode_fields(data: bytes, path: PathLike) -> Fields:
    """The values as stored, in the file's order. A plain array's columns are named 0, 1, ..."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _READERS:
        return _npy_fields(data, path)
    try:
        with np.errstate(all="ignore"):
            return _READERS[suffix](data, path)
    except ImportError as error:
        raise missing(error.name, f"A {suffix} file", "formats") from None
    except (DataError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in lazrs is not an Exception
        cause = " ".join(str(error).split(". ")[0].split())[:120].rstrip(".") or "no cause given"
        raise damaged(path, f"cannot be read as {suffix[1:].upper()} ({cause})") from None


def _pcd_fields(data: bytes, path: PathLike) -> Fields:
    from pypcd4 import MetaData, PointCloud

    if not (end := _PCD_END.search(data)):
        raise damaged(path, "is not a PCD file, or its header is damaged")
    header = MetaData.parse_header(_pcd_header(data[: end.end()], path))
    body = data[end.end() :]
    if sum(header.count) > _MOST_COLUMNS:
        raise damaged(path, f"claims {sum(header.count):,} values for each point")
    _check_claim(path, header.points, header.build_dtype().itemsize)
    if end[1] == b"ascii":  # read floats as float64, since text may have more digits than its type
        named = zip(header.fields, header.type, header.size, strict=True)
        sizes = [8 if kind == "F" and n not in _PACKED_COLORS else s for n, kind, s in named]
        header, body = header.derive(size=tuple(sizes)), _tidied(body)
    elif end[1] != b"binary" and header.points:
        _check_claim(path, 1, int.from_bytes(body[4:8], "little"))  # the size after inflating
    if header.points and not body:
        _check_count(path, 0, header.points)
    stream: Any = io.BytesIO(header.compose_header().encode() + body)
    rows = np.atleast_1d(PointCloud.from_fileobj(stream).pc_data)
    _check_count(path, len(rows), header.points)
    # Fields with several values are left out, since pypcd4 misorders them in a compressed file.
    single = (n for n, count in zip(header.fields, header.count, strict=True) if count == 1)
    fields = {name: rows[name] for name in single if not re.fullmatch(r"_\d+", name)}
    for name in _PACKED_COLORS:
        if name in fields and fields[name].itemsize == 4:
            colors = fields.pop(name).copy().view(np.uint8).reshape(-1, 4).T
            fields |= dict(zip(("blue", "green", "red"), colors[:3], strict=True))
    return fields


def _pcd_header(text: bytes, path: PathLike) -> list[str]:
    """The header's lines as pypcd4 needs them: with a count of 1 or more for every field."""
    lines = map(bytes.split, without_bom(text).splitlines())
    entries = {words[0].upper(): words[1:] for words in lines if words}
    names = entries.get(b"FIELDS", [])
    counts = entries.setdefault(b"COUNT", [b"1"] * len(names))
    # pypcd4 would name the padding fields with Python's global random generator.
    entries[b"FIELDS"] = [b"_%d" % n if name == b"_" else name for n, name in enumerate(names)]
    for key in (b"COUNT", b"FIELDS", b"SIZE", b"TYPE"):
        if len(values := entries.get(key, [])) != len(names):
            raise damaged(path, f"has {len(names)} fields, but {len(values)} in {key.decode()}")
        entries[key] = [value for value, count in zip(values, counts, strict=True) if int(count)]
    return [b" ".join([key, *values]).decode("latin-1") for key, values in entries.items()]


def _ply_fields(data: bytes, path: PathLike) -> Fields:
    from trimesh.exchange.ply import load_ply

    if _PLY_TEXT.match(without_bom(data)):  # text may have more digits than its declared type
        data = _PLY_FLOAT.sub(b"property double ", _tidied(data))
    # trimesh skips a property whose name has spaces, and gives its values to the next one.
    header, end, _ = data[:_MOST_PLY_HEADER].partition(b"end_header")
    if end and _PLY_SPACED.search(header):
        joined = _PLY_SPACED.sub(lambda found: found[1] + b"_".join(found[2].split()), header)
        data = joined + data[len(header) :]
    found = load_ply(io.BytesIO(data), fix_texture=False, skip_materials=True)
    vertices = found["metadata"]["_ply_raw"]["vertex"]
    count, fields = vertices["length"], {}
    check_point_count(path, count)
    for name, kind in vertices["properties"].items():
        if "," not in kind:  # a comma marks a list property
            fields[name] = np.ravel(vertices["data"][name] if count else ()).astype(kind)
            _check_count(path, len(fields[name]), count)
    return fields


def _las_fields(data: bytes, path: PathLike) -> Fields:
    import laspy
    import lazrs  # noqa: F401

    # laspy pads a truncated header, and reads as many records as the header claims.
    start, records = (int.from_bytes(data[at : at + 4], "little") for at in (96, 100))
    if data.startswith(b"LASF") and not records * _RECORD_BYTES < start <= len(data):
        raise damaged(path, "is truncated, or has a damaged header")
    # The parallel backend's threads would not survive a fork.
    with laspy.open(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as file:
        count = file.header.point_count
        _check_claim(path, count, width := file.header.point_format.size)
        if file.header.are_points_compressed:
            _check_chunks(data, start, path)
        else:
            _check_count(path, min(count, (len(data) - start) // width), count)
        points = file.read_points(count)
    _check_count(path, len(points), count)
    # X, Y and Z are the stored integers, before the scale and the offset.
    single = (each.name for each in points.point_format.dimensions if each.num_elements == 1)
    names = (name.lower() if name in ("X", "Y", "Z") else name for name in single)
    return {name: points[name] for name in names}


def _check_chunks(data: bytes, start: int, path: PathLike) -> None:
    """lazrs aborts the process if a file claims a table of chunks that is too large to allocate."""
    # A file that was written as a stream has the table's offset in its last 8 bytes.
    for pointer in (data[start : start + 8], data[-8:]):
        if (table := int.from_bytes(pointer, "little", signed=True)) > start:
            break
    if int.from_bytes(data[table + 4 : table + 8], "little") > len(data):
        raise damaged(path, "has a damaged table of chunks")


def _npy_fields(data: bytes, path: PathLike) -> Fields:
    header = npy.decode_header(data, path)
    shape, dtype = header.shape, header.dtype
    if dtype.hasobject or not (dtype.names or (dtype.kind in "fiu" and len(shape) == 2)):
        raise DataError(
            f"{path} holds {dtype} of shape {shape}, but must hold numbers: a row for each point,"
            " or named fields. Save it in one of these forms."
        )
    values = header.values(data, path)
    check_point_count(path, values.size if dtype.names else shape[0])
    if not dtype.names:
        return {str(number): values[:, number] for number in range(min(shape[1], _MOST_COLUMNS))}
    return {name: values[name].ravel() for name in dtype.names if dtype[name].kind in "biuf"}


def _tidied(text: bytes) -> bytes:
    """The text with single spaces and no blank lines, as pypcd4 and trimesh require."""
    lines = map(bytes.split, without_bom(text).splitlines())
    return b"".join(b" ".join(words) + b"\n" for words in lines if words)


def _check_claim(path: PathLike, points: int, width: int) -> None:
    check_point_count(path, points)
    if points * width > 2 * MAX_FILE_BYTES:
        raise DataError(
            f"{path} claims {points * width:,} bytes of points, which is over the limit. If it is"
            " whole, cut it into tiles."
        )


def _check_count(path: PathLike, found: int, claimed: int) -> None:
    if found != claimed:
        raise damaged(path, f"holds {found:,} points, but its header claims {claimed:,}")


_READERS: dict[str, Callable[[bytes, PathLike], Fields]] = {
    ".pcd": _pcd_fields,
    ".ply": _ply_fields,
    ".las": _las_fields,
    ".laz": _las_fields,
}
