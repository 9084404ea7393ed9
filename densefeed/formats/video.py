"""Reads single frames of a video through PyAV, with the same pixels as a decode from the start.

A frame is found by its packet, and never by a time or a frame rate. Every packet goes to the
decoder with its own position as its timestamp, which comes back on the frame that it holds.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from densefeed.errors import RESTORE, DataError
from densefeed.extras import imported
from densefeed.samples import Array

VIDEO_SUFFIXES = r"\.(?:mp4|mov|mkv|avi)"
UNREAD_SUFFIXES = r"\.(?:m4v|webm|mts|m2ts|ts|mpg|mpeg|wmv|flv|3gp|mxf|h264|h265|hevc)"

# Other formats, such as playlists, could make FFmpeg open further files.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}
# A video that cannot be listed has no samples, so dataset.exclude cannot leave it out.
_REPLACE = "Copy it again from its source, or move it out of the folder."
_HIDDEN = -1
_INTRA = 1  # FFmpeg's picture type of a frame that depends on no other


def is_video(path: str) -> bool:
    return path.lower().endswith((".mp4", ".mov", ".mkv", ".avi"))


class Packets(NamedTuple):
    """A video's packets in the file's order. Each field is int64 [P].

    Attributes:
        offsets: Where the packet is in the file.
        times: The timestamp to seek to.
        numbers: The number of the packet's frame, from 0, or -1 if that frame is not shown.
        entries: For a keyframe, the first frame that decoding from there gives. Otherwise -1.
    """

    offsets: Array
    times: Array
    numbers: Array
    entries: Array

    @property
    def frame_count(self) -> int:
        return int(self.numbers.max(initial=_HIDDEN)) + 1

    def keyframes_before(self, number: int) -> Array:
        """The packets from which decoding leads to frame `number`, with the nearest last."""
        return np.flatnonzero((self.entries >= 0) & (self.entries <= number))

    def run(self, number: int) -> range:
        """The frames from the keyframe before frame `number` to the next keyframe."""
        stop = self.entries[self.entries > number].min(initial=self.frame_count)
        return range(int(self.entries[self.entries <= number].max(initial=0)), int(stop))


def _av(name: str) -> Any:
    return imported("av", f"Reading {name}", "video")


@contextmanager
def _reading(name: str, fix: str = RESTORE) -> Iterator[None]:
    av = _av(name)
    try:
        yield
    except av.FFmpegError as error:
        raise DataError(f"{name} cannot be read as a video: {error.strerror}. {fix}") from None


def _open(file: Any, name: str) -> tuple[Any, Any]:
    """The container, and its first video stream that is not a cover picture."""
    av = _av(name)
    file.seek(0)
    container = av.open(file, "r", container_options=_CONTAINERS, metadata_errors="ignore")
    for stream in container.streams.video:
        if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic:
            stream.codec_context.thread_count = 1  # Workers use the cores, and may be forked.
            return container, stream
    raise DataError(f"{name} has no video stream that can be decoded. Convert it, or move it away.")


def _demux(container: Any, stream: Any) -> Iterator[Any]:
    return (packet for packet in container.demux(stream) if packet.size)


def list_packets(file: Any, name: str) -> Packets:
    """Scan a seekable `file`. It is decoded only if its timestamps do not order the frames."""
    with _reading(name, _REPLACE):
        container, stream = _open(file, name)
        rows, timed = [], container.format.name != "avi"
        for packet in _demux(container, stream):
            timed = timed and packet.pts is not None
            time = packet.pts if timed else packet.dts
            rows.append((packet.pos or 0, time or 0, packet.is_keyframe, packet.is_discard))
        offsets, times, is_key, is_cut = np.array(rows, np.int64).reshape(-1, 4).T
        keys = np.flatnonzero(is_key)
        if not len(keys):
            raise DataError(f"{name} has no keyframe. {_REPLACE}")
        numbers, entries = np.full((2, len(rows)), _HIDDEN, np.int64)
        # A raw stream that was copied into a container has its timestamps in the file's order.
        suspect = stream.codec_context.has_b_frames and (np.diff(times) > 0).all()
        if timed and not suspect and len(np.unique(times)) == len(times):
            order = np.argsort(times)
            shown = order[(is_cut[order] == 0) & (times[order] >= times[keys[0]])]
            numbers[shown] = np.arange(len(shown))
            entries[keys] = np.searchsorted(times[shown], times[keys])
        else:
            shown = np.array([frame.pts for frame in _decode_all(file, name, keys[0])], np.intp)
            numbers[shown] = np.arange(len(shown))
            entries[keys] = numbers[keys]
            entries[keys[0]] = 0
    return Packets(offsets, times, numbers, entries)


def _decode_all(file: Any, name: str, first: int) -> Iterator[Any]:
    container, stream = _open(file, name)
    for position, packet in enumerate(_demux(container, stream)):
        if position >= first:
            packet.pts = packet.dts = position
            yield from stream.codec_context.decode(packet)
    yield from stream.codec_context.decode(None)


class VideoDecoder:
    """An open video, for one thread. It seeks only if that is quicker than decoding forward.

    Args:
        file: A seekable file object.
        kept: How many decoded frames it keeps, so that overlapping samples need no seek.
    """

    def __init__(self, file: Any, name: str, packets: Packets, kept: int) -> None:
        self._file, self._name, self._packets, self._kept = file, name, packets, kept
        self._recent: deque[tuple[int, Any]] = deque(maxlen=kept)
        with _reading(name):
            self._container, self._stream = _open(file, name)
        self._source: Iterator[Any] = iter(())
        self._ready: deque[Any] = deque()
        self._position = 0  # of the next packet
        self._converter = _av(name).video.reformatter.VideoReformatter()

    def frame(self, number: int) -> Array:
        """uint8 RGB [H,W,3], turned and mirrored as a player shows it."""
        with _reading(self._name):
            try:
                frame = dict(self._recent).get(number) or self._find(number)
            except BaseException:
                self._recent.clear()  # The next frame then starts from a keyframe.
                raise
            pixels = self._converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        return _upright(pixels, frame, self._name)

    def _find(self, number: int) -> Any:
        keyframes = self._packets.keyframes_before(number).tolist()
        is_ahead = self._recent and self._recent[-1][0] < number
        if is_ahead and keyframes[-1] <= self._position and (frame := self._decode_until(number)):
            return frame
        for keyframe in reversed(keyframes):
            self._seek(keyframe)
            if keyframe == keyframes[0] or self._is_complete_picture(keyframe):
                break
            self._packets.entries[keyframe] = _HIDDEN
        if frame := dict(self._recent).get(number) or self._decode_until(number):
            return frame
        raise DataError(f"{self._name} does not decode at frame {number}. {RESTORE}")

    def _is_complete_picture(self, keyframe: int) -> bool:
        """A keyframe that only begins a gradual refresh does not lead to the exact pixels."""
        frame = self._decode_until(int(self._packets.entries[keyframe]))
        return bool(frame and frame.pts == keyframe and frame.pict_type == _INTRA)

    def _seek(self, keyframe: int) -> None:
        self._recent.clear()
        self._ready.clear()
        self._position = keyframe
        offsets = self._packets.offsets
        if keyframe and offsets[keyframe] > offsets[keyframe - 1]:
            self._stream.codec_context.flush_buffers()
            self._container.seek(int(self._packets.times[keyframe]), stream=self._stream)
            packets = _demux(self._container, self._stream)
            first = next((p for p in packets if (p.pos or 0) >= offsets[keyframe]), None)
            if first is not None and first.pos == offsets[keyframe]:
                self._source = itertools.chain([first], packets)
                return
        # The file's index may be missing or wrong, but its packets can always be counted.
        self._container, self._stream = _open(self._file, self._name)
        self._source = itertools.islice(_demux(self._container, self._stream), keyframe, None)

    def _decode_until(self, number: int) -> Any:
        """Decode up to frame `number`. Returns None if the decoder leaves that frame out."""
        while self._ready or self._feed(number):
            frame = self._ready.popleft()
            found = int(self._packets.numbers[frame.pts])
            if found == _HIDDEN:
                continue
            if frame.is_corrupt:  # The decoder has made up pixels, from what it saw before.
                raise DataError(f"{self._name} is damaged at frame {found}. {RESTORE}")
            self._recent.append((found, frame))
            if found >= number:
                return frame if found == number else None
        return None

    def _feed(self, number: int) -> bool:
        """Decode packets until there is a frame. Returns False at the end of the video."""
        codec, packets = self._stream.codec_context, self._packets
        while not self._ready and self._position <= len(packets.numbers):
            packet = next(self._source, None)
            if packet is not None:
                if (packet.pos or 0) not in packets.offsets[self._position : self._position + 1]:
                    raise DataError(f"{self._name} has changed while it was read. Start again.")
                # In H.264, no frame depends on the ones that are skipped. In HEVC, some may.
                unwanted = packets.numbers[self._position] <= number - self._kept
                codec.skip_frame = "NONREF" if unwanted and codec.name == "h264" else "DEFAULT"
                packet.pts = packet.dts = self._position
                self._position += 1
            else:  # Decoding None flushes the last frames.
                self._position = len(packets.numbers) + 1
            self._ready.extend(codec.decode(packet))
        return bool(self._ready)


def _upright(pixels: Array, frame: Any, name: str) -> Array:
    """Apply the display matrix, with which a phone records how it was held."""
    if (stored := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels
    (xx, yx, _), (xy, yy, _), _ = np.sign(np.frombuffer(bytes(stored), np.int32).reshape(3, 3))
    if (xx or yy) and (xy or yx):
        raise DataError(f"{name} is not turned by a multiple of 90 degrees. Encode it upright.")
    if xy or yx:
        return pixels.swapaxes(0, 1)[:: yx or 1, :: xy or 1]
    return pixels[:: yy or 1, :: xx or 1]
