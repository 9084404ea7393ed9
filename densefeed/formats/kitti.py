"""The files of KITTI's object benchmark, and its camera.

A camera is float64 [3,4,4]: P2, R0_rect and Tr_velo_to_cam, padded. The rectified camera frame has
x right, y down and z forward. Boxes are those of `LidarSample`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from densefeed.compiled import kernel
from densefeed.errors import DataError
from densefeed.formats import png
from densefeed.formats.decoders import decoder
from densefeed.formats.images import open_image
from densefeed.formats.points import check_box_size, decode_box_lines, parse_numbers
from densefeed.samples import Array
from densefeed.storage.store import PathLike
from densefeed.storage.text import decode_lines
from densefeed.storage.writing import write_bytes

CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")

# Each matrix's number of columns, and its keys in the object set and in the tracking set.
_MATRICES = ((4, ("P2",)), (3, ("R0_rect", "R_rect")), (4, ("Tr_velo_to_cam", "Tr_velo_cam")))
# Each difficulty level's minimum 2D height, maximum occlusion and maximum truncation.
_LEVELS = ((40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5))
_NEAR = 0.1  # metres; nearer parts of a box are cut off before it is projected
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), (0.0, -1.0), (-0.5, 0.5))))
_CORNER_PAIRS = np.array(list(itertools.combinations(range(8), 2))).T


@decoder("formats.kitti.read_camera")
def decode_camera(data: bytes, path: PathLike) -> Array:
    """The camera of a calibration file, whose lines may come in any order."""
    lines = {}
    for number, line in decode_lines(data, path):
        key, *fields = line.replace(":", " ", 1).split() or [""]
        lines[key] = (number, fields)
    camera = np.tile(np.eye(4), (3, 1, 1))
    for matrix, (columns, keys) in zip(camera, _MATRICES, strict=True):
        found = next((key for key in keys if key in lines), None)
        if found is None:
            raise _malformed(path, f"has no line for the calibration key {keys[0]}")
        number, fields = lines[found]
        if len(fields) != 3 * columns:
            raise _malformed(path, f"has {len(fields)} numbers for {found}, not {3 * columns}")
        matrix[:3, :columns].flat = parse_numbers(fields, path, number)
    for volume, (_, keys) in zip(np.linalg.det(camera), _MATRICES, strict=True):
        if abs(volume) < 1e-6:
            raise _malformed(path, f"has a {keys[0]} that cannot be inverted")
    return camera


def write_camera(path: PathLike, camera: Array) -> None:
    lines = (
        f"{keys[0]}: {' '.join(f'{value:.12e}' for value in matrix[:3, :columns].flat)}\n"
        for matrix, (columns, keys) in zip(camera, _MATRICES, strict=True)
    )
    write_bytes(path, "".join(lines).encode())


@decoder("formats.kitti.read_image_size", bytes_needed=png.HEADER_BYTES)
def decode_image_size(data: bytes, path: PathLike) -> Array:
    """int64 [2]: the height and width in a PNG's header."""
    return np.array(png.read_size(data, path))


@decoder("formats.kitti.decode_jpeg_size")
def decode_jpeg_size(data: bytes, path: PathLike) -> Array:
    """int64 [2]: a JPEG's height and width. Its header has no fixed length, so all is read."""
    return np.array(open_image(data, path).size[::-1])


def decode_labels(data: bytes, path: PathLike) -> tuple[list[str], Array]:
    """Objects other than DontCare: types, and float64 [G,8] h, w, l, x, y, z, ry, difficulty."""
    names, rows = [], []
    for number, (name, *fields) in decode_box_lines(data, path):
        if name.casefold() == "dontcare":
            continue
        if len(fields) not in (14, 15):
            raise _malformed(
                path, f"has {len(fields) + 1} fields on line {number}, but a label has 15"
            )
        numbers = parse_numbers(fields, path, number)[:14]
        truncation, occlusion, _, left, top, right, bottom, *box = numbers
        # Tools that label the cloud alone, such as labelCloud, fill the 2D box with one number.
        pixels = math.inf if left == top == right == bottom else bottom - top
        check_box_size(box[:3], path, number)
        passed = (
            level
            for level, (height, hidden, cut) in enumerate(_LEVELS)
            if pixels > height and occlusion <= hidden and truncation <= cut
        )
        names.append(name)
        rows.append([*box, next(passed, -1)])
    return names, np.array(rows).reshape(-1, 8)


@decoder("formats.kitti.read_plane")
def decode_plane(data: bytes, path: PathLike) -> Array:
    """float64 [4]: the road in the rectified camera frame, with a unit normal that points up."""
    number, line = (decode_lines(data, path) or [(1, "")])[-1]
    plane = np.array(parse_numbers(line.split(), path, number))
    if len(plane) != 4 or abs(plane[1]) <= max(1e-6, math.hypot(plane[0], plane[2])):
        raise _malformed(path, "does not end in the four numbers a b c d of a nearly level plane")
    return np.asarray(plane / math.copysign(math.hypot(*plane[:3]), -plane[1]))


def lidar_to_camera(camera: Array) -> Array:
    """float64 [4,4]: from the sensor's frame to the rectified camera frame."""
    return np.asarray(camera[1] @ camera[2])


def lidar_to_pixels(camera: Array) -> Array:
    """float64 [4,4], whose first three rows give (u, v, 1) times the depth."""
    return np.asarray(camera[0] @ camera[1] @ camera[2])


def boxes_of_labels(labels: Array, camera: Array) -> Array:
    """float64 [G,7] in the sensor's frame, from the rows of `decode_labels`."""
    back = np.linalg.inv(lidar_to_camera(camera))
    boxes = np.empty((len(labels), 7))
    boxes[:, :3] = labels[:, 3:6] @ back[:3, :3].T + back[:3, 3]
    boxes[:, 2] += labels[:, 0] / 2
    boxes[:, 3:6] = labels[:, 2::-1]
    boxes[:, 6] = _wrapped(-labels[:, 6] - np.pi / 2)
    return boxes


@kernel
def points_in_view(points: Array, to_pixels: Array, height: int, width: int) -> Array:
    """The float32 [N,4] points that project into the camera's image, in their order."""
    (a, b, c, d), (e, f, g, h), (j, k, m, n) = to_pixels[0], to_pixels[1], to_pixels[2]
    values = points.reshape(-1)  # so that the stride is a constant, and the test is vectorised
    seen, count = np.empty(len(values) // 4, np.uint8), 0
    for i in range(len(seen)):
        x, y, z = values[4 * i], values[4 * i + 1], values[4 * i + 2]
        across, down = a * x + b * y + c * z + d, e * x + f * y + g * z + h
        depth = j * x + k * y + m * z + n
        seen[i] = (across >= 0) & (across < width * depth) & (down >= 0) & (down < height * depth)
        count += seen[i]
    kept, row = np.empty((count, 4), np.float32), 0
    for i in range(len(seen)):
        if seen[i]:
            for feature in range(4):
                kept[row, feature] = values[4 * i + feature]
            row += 1
    return kept


def encode_labels(
    names: Sequence[str],
    boxes: Array,
    camera: Array,
    image_size: tuple[int, int],
    scores: Array | None = None,
    occlusion: Array | None = None,
) -> bytes:
    """KITTI's text for [G,7] boxes: results if `scores` is given, labels if `occlusion` is.

    A box that lies wholly outside the image is left out, as the benchmark asks.
    """
    forward, lines = lidar_to_camera(camera), []
    last_pixel = np.tile(image_size[::-1], 2) - 1
    for i, (name, box) in enumerate(zip(names, boxes, strict=True)):
        base = (forward @ (box[0], box[1], box[2] - box[5] / 2, 1))[:3]
        turn = _wrapped(-box[6] - np.pi / 2)
        extent = _image_extent(base, box[[3, 5, 4]], turn, camera[0])
        frame = np.clip(extent, 0, last_pixel)
        area = np.prod(frame[2:] - frame[:2])
        if area <= 0:
            continue
        alpha = _wrapped(turn - math.atan2(base[0], base[2]))
        numbers = " ".join(f"{value:.4f}" for value in (alpha, *frame, *box[5:2:-1], *base, turn))
        truncation = 1 - area / np.prod(extent[2:] - extent[:2])
        state = "-1 -1" if occlusion is None else f"{truncation:.2f} {occlusion[i]}"
        score = "" if scores is None else f" {scores[i]:.6f}"
        lines.append(f"{name} {state} {numbers}{score}\n")
    return "".join(lines).encode()


def _image_extent(base: Array, size: Array, turn: float, projection: Array) -> Array:
    """Left, top, right and bottom in pixels, unclipped, of the part in front of the camera."""
    cos, sin = math.cos(turn), math.sin(turn)
    corners = (_CORNERS * size) @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]) + base
    corners = corners @ projection[:3, :3].T + projection[:3, 3]
    first, second = corners[_CORNER_PAIRS]
    crossing = (first[:, 2] < _NEAR) != (second[:, 2] < _NEAR)
    first, second = first[crossing], second[crossing]
    cuts = first + (second - first) * (_NEAR - first[:, 2:]) / (second[:, 2:] - first[:, 2:])
    outline = np.concatenate([corners[corners[:, 2] >= _NEAR], cuts])
    if not len(outline):
        return np.zeros(4)
    pixels = outline[:, :2] / outline[:, 2:]
    return np.concatenate([pixels.min(0), pixels.max(0)])


def _wrapped(angle: Any) -> Any:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _malformed(path: PathLike, problem: str) -> DataError:
    """Unlike `damaged`, this advises no new download, since users often write these files."""
    return DataError(f"{path} {problem}. Correct it, or leave the sample out with dataset.exclude.")
