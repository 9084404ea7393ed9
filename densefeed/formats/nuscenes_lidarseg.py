"""nuScenes-lidarseg: its classes, its label files and its predictions. Both hold a byte a point."""

import json

import numpy as np

from densefeed.errors import DataError, damaged
from densefeed.formats.decoders import decoder
from densefeed.formats.json_stream import read_list
from densefeed.formats.nuscenes import CLASS_OF_CATEGORY, META
from densefeed.samples import IGNORE, Array
from densefeed.storage.store import Store

CLASSES = (
    *("barrier", "bicycle", "bus", "car", "construction_vehicle", "motorcycle", "pedestrian"),
    *("traffic_cone", "trailer", "truck", "driveable_surface", "other_flat", "sidewalk"),
    *("terrain", "manmade", "vegetation"),
)
SUBMISSION = json.dumps({"meta": META}).encode()

_CLASS_OF_CATEGORY = CLASS_OF_CATEGORY | {
    **{f"flat.{name}": name for name in ("driveable_surface", "sidewalk", "terrain")},
    **{f"static.{name}": name for name in ("manmade", "vegetation")},
    "flat.other": "other_flat",
}
_UNKNOWN = IGNORE - 1
_UNPACK = "Unpack the lidarseg download last, since it replaces category.json."


def read_class_table(store: Store, path: str) -> bytes:
    """A table from each of the 256 stored values to its class, made from `category.json`."""
    table = dict.fromkeys(range(256), _UNKNOWN)
    for row in read_list(store, path, _UNPACK):
        if not isinstance(row, dict) or row.get("index") not in range(256):
            raise DataError(f"{store.name(path)} has a category with no index. {_UNPACK}")
        name = _CLASS_OF_CATEGORY.get(str(row.get("name")))
        table[row["index"]] = CLASSES.index(name) if name in CLASSES else IGNORE
    return bytes(table.values())


@decoder("formats.nuscenes_lidarseg.decode_labels")
def decode_labels(data: bytes, path: str, table: bytes) -> Array:
    """uint8 [N]: classes from 0, or `IGNORE` for the categories that the benchmark leaves out."""
    classes = data.translate(table)
    if (position := classes.find(_UNKNOWN)) >= 0:
        raise damaged(path, f"holds the value {data[position]}, which no category has")
    return np.frombuffer(classes, np.uint8)


def decode_prediction(data: bytes, path: str) -> Array:
    """int32 [N]: classes from 0."""
    values = np.frombuffer(data, np.uint8)
    if len(wrong := values[(values < 1) | (values > len(CLASSES))]):
        raise DataError(
            f"{path} holds the value {wrong[0]}, but a prediction is a uint8 from 1 to"
            f" {len(CLASSES)} for each point. Write it again."
        )
    return values.astype(np.int32) - 1
