"""The base reader of the flow datasets, and helpers for listing numbered frames."""

import itertools
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from densefeed.datamodules.flow.footage import Video, frame_number
from densefeed.errors import ConfigError, DataError
from densefeed.formats.decoders import decoder
from densefeed.formats.flow import decode_flow, split_valid
from densefeed.formats.images import decode_binary_mask, decode_image
from densefeed.formats.video import is_video
from densefeed.loading.files import Files, Role
from densefeed.reader import Reader
from densefeed.samples import Array, Record
from densefeed.storage.tree import Tree


@dataclass(frozen=True, kw_only=True)
class FlowReader(Reader):
    """Pairs of frames with their flow.

    Attributes:
        occlusions: Whether records include their occlusion masks.
        backward: Whether records include their `flow_backward`, if the dataset has it.
        labelled: False if the flow is not read, even where it exists.
        id_skip: How many leading folders a `full_id` leaves out of each path.
    """

    occlusions: bool = False
    id_skip: int = 1
    backward: bool | None = None
    frames: int | None = None
    stride: int = 1
    labelled: bool = True
    cache_dir: str | Path | None = None

    has_backward_flow: ClassVar[bool] = False
    four_truths: ClassVar[bool] = False
    """Whether `read_true_flow` gives four vectors for each pixel, as [2H,2W,2]."""

    def roles(self) -> dict[str, Role]:
        """Frames decode to uint8 RGB [H,W,3], and masks to uint8 [H,W] of 0 and 1.

        Flow decodes to float32 [H,W,2], with NaN where it is unknown.
        """
        roles = {
            "frame1": Role(decode_image),
            "frame2": Role(decode_image),
            "flow": Role(decode_flow, needed="labelled"),
            "invalid": Role(decode_binary_mask, needed="some"),  # marks unreliable flow
            "occluded": Role(decode_binary_mask, needed="some"),
            # KITTI's second flow file. Its unknown pixels serve as the occlusion mask.
            "visible_flow": Role(_decode_unknown_mask, needed="some"),
        }
        if self.backward and self.has_backward_flow:
            roles["flow_backward"] = roles["flow"]  # The pipeline passes it to `read_flow`.
        return roles

    def has_occlusions(self) -> bool:
        return False

    def is_sparse(self, record: Record) -> bool:
        """Whether the known pixels are scattered, so that they must not be interpolated."""
        return is_png(record)

    def read_frame(self, files: Files, role: str) -> Array:
        """Read "frame1" or "frame2" from an image or a video."""
        if not is_video(path := files.record.files[role]):
            return files.read(role)
        if files.roles[role].arguments:
            raise ConfigError(
                f"{files.path(role)} is a video, which is read as 8-bit RGB. Leave dataset.bands"
                " and dataset.value_range out."
            )
        span = self.stride * ((self.frames or 2) - 1) + 1
        video = Video(files.store, path, self.cache_dir, span)
        return files.cache.fetch_frame(files.store, path, video, frame_number(files.record, role))

    def read_flow(self, files: Files) -> Array:
        return files.read("flow")

    def read_true_flow(self, files: Files) -> Array:
        """The ground truth that the benchmark uses for scoring."""
        if not files.has("flow"):
            raise DataError(
                f"{files.record.id} has no flow to score against. Validate on labelled data, as"
                " with val_dataset=sintel."
            )
        return self.read_flow(files)

    def scored_apart(self) -> tuple[str, ...]:
        """The id prefixes of the subsets that the benchmark scores separately."""
        return ()

    def scoring_masks(self, record: Record) -> dict[str, str]:
        """The paths of the masks that divide a score by region, by role. They may be absent."""
        return {}

    def decode_saved(self, data: bytes, path: str) -> Array:
        """Decode a saved prediction in any flow format."""
        return decode_flow(data, path)

    def prediction_name(self, record: Record) -> str:
        """The path of a prediction's file, relative to the `training` or `test` folder."""
        return f"{record.id}.flo"

    def submission_name(self, record: Record) -> str | None:
        """The path of a prediction's file in the benchmark's layout, or None without one."""
        return None

    def full_id(self, record: Record) -> tuple[str, ...]:
        """Both frames and the flow, each relative to its own folder in the dataset."""
        first, second = record.files["frame1"], record.files["frame2"]
        if is_video(first):
            numbers = (frame_number(record, role) for role in ("frame1", "frame2"))
            first, second = [f"{first}/{number:06}" for number in numbers]
        flow = record.files.get("flow") or posixpath.splitext(first)[0] + ".flo"
        return tuple(path.split("/", self.id_skip)[-1] for path in (first, second, flow))


def occlusion_role(files: Files) -> str | None:
    """The role that gives the record's occlusion mask, if it has one."""
    return next(filter(files.has, ("occluded", "visible_flow")), None)


def is_png(record: Record) -> bool:
    return record.files.get("flow", "").lower().endswith(".png")


@decoder("datamodules.flow.pipeline._read_unknown_mask")
def _decode_unknown_mask(data: bytes, path: str) -> Array:
    return (~split_valid(decode_flow(data, path))[1]).view(np.uint8)


def numbers_in(tree: Tree, folder: str, pattern: str) -> set[int]:
    """The numbers that the pattern's one group captures from the names in a folder."""
    return {int(match[1]) for match in tree.match(folder, pattern)}


def neighbours(numbers: Iterable[int], backward: bool = False) -> Iterator[tuple[int, int]]:
    """List each pair of successive frames, from the lowest number to the highest.

    The pairs in a gap are listed too, so that their files are reported as missing.
    """
    numbers = list(numbers)
    pairs = itertools.pairwise(range(min(numbers), max(numbers) + 1) if numbers else ())
    return ((later, earlier) if backward else (earlier, later) for earlier, later in pairs)


def chosen(option: str, *both: str) -> tuple[str, ...]:
    """The values that a setting selects: the setting itself, or all of `both` for "both"."""
    return both if option == "both" else (option,)


def directions(option: str, forward: str, backward: str) -> list[str]:
    """A dataset's names for the directions that the setting `direction` selects."""
    return {"forward": [forward], "backward": [backward], "both": [forward, backward]}[option]
