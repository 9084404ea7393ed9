"""Projects a scan to a range image, and maps its pixels back to the points."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from densefeed.compiled import kernel
from densefeed.errors import ConfigError
from densefeed.samples import IGNORE, Array, Batch
from densefeed.settings import Size, check_fields
from densefeed.transforms.lidar.scene import PitchRange
from densefeed.transforms.lidar.targets import Outputs

_NO_POINT = np.uint64(2**64 - 1)  # Its lower 32 bits are -1, the index of an empty pixel.


@dataclass
class RangeImage:
    """SemanticKITTI's projection, from the origin of the batch's frame.

    Forward (+x) is the middle column, and left (+y) is to its left. Points above or below the
    image go to its first or last row. Each pixel shows its nearest point.

    Attributes:
        size: The image's height and width.
        degrees: The pitch of the image's bottom edge and of its top edge.
    """

    size: Size = (64, 2048)
    degrees: PitchRange = (-25.0, 3.0)

    def __post_init__(self) -> None:
        check_fields(self)

    def _project(self, points: Array) -> tuple[Array, Array]:
        """Each point's row and column, int32 [N,2], and its range in metres, float32 [N]."""
        x, y, z = np.ascontiguousarray(points[:, :3].T)
        low, high = map(math.radians, self.degrees)
        with np.errstate(over="ignore"):
            ranges = np.sqrt(x * x + y * y + z * z)
        pitch = np.arcsin((z / np.maximum(ranges, np.float32(1e-6))).clip(-1, 1))
        shares = (1 - (pitch - low) / (high - low), 0.5 * (1 - np.arctan2(y, x) / math.pi))
        pixels = np.empty((len(points), 2), np.int32)
        for axis, (share, length) in enumerate(zip(shares, self.size, strict=True)):
            pixels[:, axis] = (share * length).clip(0, length - 1)
        return pixels, ranges

    def write(self, points: Array, real: int, labels: Array | None, out: Outputs) -> Array:
        """Write a sample's images from its first `real` points, and return every point's pixel."""
        pixels, ranges = self._project(points)
        image = out("range_image", (1 + points.shape[1], *self.size), np.float32)
        index = out("range_index", self.size, np.int32)
        _paint(points[:real], pixels, ranges, image, index)
        if labels is not None:
            padded = np.append(labels, np.uint8(IGNORE))
            padded.take(index, out=out("range_labels", self.size, np.uint8), mode="wrap")
        return pixels

    def to_points(self, batch: Batch, pictures: Tensor) -> Tensor:
        """Give each point its pixel's value, even if a nearer point hides it there.

        Maps [B,H,W] to [N], or [B,K,H,W] to [N,K].
        """
        pictures = torch.as_tensor(pictures)
        count, (height, width) = len(batch["id"]), self.size
        ends = (*pictures.shape[:1], *pictures.shape[-2:])
        if pictures.ndim not in (3, 4) or ends != (count, height, width):
            raise ConfigError(
                f"The pictures have shape {list(pictures.shape)}, but must have"
                f" [{count},{height},{width}] or [{count},K,{height},{width}]."
            )
        samples = batch["points"][:, 0].long().to(pictures.device)
        rows, columns = batch["point_pixels"].long().to(pictures.device).unbind(1)
        return (pictures.movedim(1, -1) if pictures.ndim == 4 else pictures)[samples, rows, columns]


@kernel
def _paint(points: Array, pixels: Array, ranges: Array, image: Array, index: Array) -> None:
    """Write all of `image` [1+C,H,W] and `index` [H,W]. Of equally near points, the first wins."""
    # Positive floats sort like their bits, so one integer minimum picks the nearest range together
    # with its point's index.
    nearest, bits = np.full(index.size, _NO_POINT, np.uint64), ranges.view(np.uint32)
    for i in range(len(points)):
        at = np.uint64(pixels[i, 0] * index.shape[1] + pixels[i, 1])
        nearest[at] = min(nearest[at], np.uint64(bits[i]) << np.uint64(32) | np.uint64(i))
    winners, planes = index.reshape(-1), image.reshape(len(image), -1)
    for pixel in range(len(winners)):
        winners[pixel] = np.int32(nearest[pixel])
    for channel in range(len(planes)):
        values = np.full(len(points) + 1, -1, np.float32)  # The first entry is for empty pixels.
        for i in range(len(points)):
            values[1 + i] = points[i, channel - 1] if channel else ranges[i]
        for pixel in range(len(winners)):
            planes[channel, pixel] = values[np.uint32(1 + winners[pixel])]
