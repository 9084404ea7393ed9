"""Lists and reads the pairs of frames in a store's video files."""

import functools
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from densefeed.errors import DataError
from densefeed.formats.video import Packets, VideoDecoder, list_packets
from densefeed.samples import Array, Record
from densefeed.storage.archive_index import Ranges
from densefeed.storage.derived import cache_folder, derive, map_array, save_arrays
from densefeed.storage.store import Stamp, Store, absent_file

_PACKETS_VERSION = 1
_MOST_KEPT = 32  # decoded frames
_open = threading.local()  # Each thread keeps its latest decoder, which has no file descriptor.


def pair_name(first: int, second: int) -> str:
    """The last part of the id of a video's sample."""
    return f"{first:06}_{second:06}"


def frame_number(record: Record, role: str) -> int:
    """The position in its video of a sample's "frame1" or "frame2", counting from 0."""
    if not (numbers := re.search(r"(?:^|/)(\d+)_(\d+)$", record.id)):
        raise DataError(
            f"{record.path(role)} is a video, which a manifest cannot list. Leave dataset.manifest"
            " out, and give the video's folder as dataset.root."
        )
    return int(numbers[1 if role == "frame1" else 2])


@dataclass(frozen=True)
class Video:
    """A video's frames, as `Cache.fetch_frame` takes them. It is opened only to decode one.

    Attributes:
        span: The number of frames from a sample's first to its last.
    """

    store: Store
    path: str
    cache_dir: str | Path | None
    span: int = 2

    key = "densefeed.video.frame"

    def frame_count(self) -> int:
        return _packets(self, self._stamp()).frame_count

    def run(self, number: int) -> range:
        return _packets(self, self._stamp()).run(number)

    def frame(self, number: int) -> Array:
        stamp, name = self._stamp(), self.store.name(self.path)
        if getattr(_open, "video", None) != (self, stamp):
            file, kept = Ranges(self.store, self.path, stamp.size), min(self.span, _MOST_KEPT)
            _open.decoder = VideoDecoder(file, name, _packets(self, stamp), kept)
            _open.video = (self, stamp)
        decoder: VideoDecoder = _open.decoder
        return decoder.frame(number)

    def _stamp(self) -> Stamp:
        if (stamp := self.store.stamp(self.path)) is None:
            raise absent_file(self.store.name(self.path))
        return stamp


@functools.lru_cache(maxsize=32)
def _packets(video: Video, stamp: Stamp) -> Packets:
    """List a video's packets. That reads the whole file, so the cache folder keeps the list."""
    name = video.store.name(video.path)

    def build(folder: Path) -> None:
        packets: Any = list_packets(Ranges(video.store, video.path, stamp.size), name)
        save_arrays(folder, [("packets", np.stack(packets))])

    inputs = (_PACKETS_VERSION, name, tuple(stamp))
    folder = derive(cache_folder(video.cache_dir), "video-packets", inputs, build)
    return Packets(*np.array(map_array(folder, "packets")))
