"""LabelMe's JSON files. Each has the shapes drawn on one image, and may embed the image."""

import base64
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from densefeed.errors import DataError, damaged
from densefeed.formats.decoders import decoder
from densefeed.formats.images import decode_binary_mask, decode_upright
from densefeed.formats.limits import check_size
from densefeed.samples import Array
from densefeed.storage.text import clean_name, decode_text

_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FARTHEST = 1 << 17
_MOST_VERTICES = 100_000
_CORRECT_IT = "Correct it in LabelMe, or leave the sample out with dataset.exclude."


def parse(data: bytes, path: str) -> dict[str, Any]:
    """The file's contents, with each shape's `label` as a clean name. A null label becomes ""."""
    try:
        file: dict[str, Any] = json.loads(decode_text(data, path))
        for shape in file["shapes"]:
            shape["label"] = "" if shape["label"] is None else clean_name(str(shape["label"]))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged(path, f"is not a LabelMe file ({type(error).__name__}: {error})") from None
    return file


@decoder("formats.labelme.photo")
def decode_labelme_image(data: bytes, path: str) -> Array:
    """uint8 RGB [H,W,3], upright as LabelMe shows it, from an image file or a LabelMe file."""
    if path.lower().endswith(".json"):
        try:
            data = base64.b64decode(parse(data, path)["imageData"])
        except (ValueError, KeyError, TypeError):
            raise damaged(path, "has damaged imageData") from None
    return decode_upright(data, path)


def paint(
    data: bytes, path: str, number: Callable[[str], int], background: int, ignore: int
) -> Array:
    """A label [H,W] of each shape's `number`. As in LabelMe, the later shape wins an overlap."""
    file = parse(data, path)
    try:
        height, width = int(file["imageHeight"]), int(file["imageWidth"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise DataError(
            f"{path} lacks imageHeight or imageWidth. Save it again in LabelMe, which adds them."
        ) from None
    check_size(path, height, width)
    canvas = Image.new("L" if ignore < 256 else "I", (width, height), background)
    for position, shape in enumerate(file["shapes"], start=1):
        if not shape["label"]:
            raise DataError(f"{path} has no label for shape {position}. {_CORRECT_IT}")
        value = number(shape["label"])
        try:
            _draw(ImageDraw.Draw(canvas), shape, value, path)
        except (ValueError, TypeError, KeyError) as error:
            problem = f"cannot be drawn: shape {position}, {shape['label']} ({error})"
            raise DataError(f"{path} {problem}. {_CORRECT_IT}") from None
    return np.asarray(canvas, np.min_scalar_type(ignore))


def _draw(pen: ImageDraw.ImageDraw, shape: dict[str, Any], value: int, path: str) -> None:
    kind = shape.get("shape_type") or "polygon"
    if (count := len(shape["points"])) > _MOST_VERTICES:
        raise ValueError(f"it has {count:,} vertices. Simplify it to {_MOST_VERTICES:,} at most")
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not all(abs(number) < _FARTHEST for point in points for number in point):
        raise ValueError("a point is far outside the image")
    if len(points) > 1 and 0 < np.abs(points).max() < 1:
        raise ValueError("its coordinates run from 0 to 1, where LabelMe's are pixels")
    match kind, points:
        case "polygon" | "oriented_rectangle", [_, _, _, *_]:
            pen.polygon(points, value, value)
        case "rectangle", [_, _] | [_, _, _, _]:
            xs, ys = zip(*points, strict=True)
            pen.rectangle((min(xs), min(ys), max(xs), max(ys)), value, value)
        case "line" | "linestrip", [_, _, *_]:
            pen.line(points, value, _LINE_WIDTH, joint="curve")
        case ("circle", [(x, y), _]) | ("point", [(x, y)]):
            radius = math.dist(*points) if kind == "circle" else _POINT_RADIUS
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), value, value)
        case "mask", [(x, y), _]:
            patch = decode_binary_mask(base64.b64decode(shape["mask"]), path)
            pen.bitmap((int(x), int(y)), Image.fromarray(patch.astype(bool)), value)
        case _:
            raise ValueError(f"there is no {kind} of {len(points)} points")
