"""Small videos whose frames all differ, and their straight decode."""

from fractions import Fraction

import av
import numpy as np
from support.trees import texture

SIZE = (48, 64)


def numbered_frames(count, seed=0):
    """A texture that moves left by one pixel a frame, with the frame's number in binary on top."""
    wide = texture((SIZE[0], SIZE[1] + count), seed)
    frames = [wide[:, number : number + SIZE[1]].copy() for number in range(count)]
    for number, frame in enumerate(frames):
        frame[:8] = 255 * np.repeat((number >> np.arange(8)) & 1, 8)[:, None]
    return frames


def number_in(frame):
    return int((frame[3, 4::8, 1] > 127) @ (1 << np.arange(8)))


def write_video(path, count=12, codec="libx264", options=None, times=None, turn=None, seed=0):
    """`times` are in milliseconds. `turn` holds the degrees, and whether to mirror."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if options is None:
        options = {"x264-params": "keyint=8:bframes=3:b-adapt=0:scenecut=0"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options)
        stream.height, stream.width = SIZE
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for number, pixels in enumerate(numbered_frames(count, seed)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number if times is None else int(times[number])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def straight_decode(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
