"""Whether flow PNGs are KITTI's, for a folder whose `png_encoding` is not set."""

import itertools
from collections.abc import Iterable

from densefeed.datamodules.flow.frame_fit import CONVINCING, beats, warp_errors
from densefeed.datamodules.flow.reader import is_png
from densefeed.errors import ConfigError, DataError
from densefeed.loading.files import Files

_MOST_TRIED = 12


def require_kitti(samples: Iterable[Files]) -> None:
    """Stop unless the frames show that the flow is KITTI's. DSEC's would come out twice as long."""
    try:
        tried = list(itertools.islice((f for f in samples if is_png(f.record)), _MOST_TRIED))
    except (ConfigError, DataError):  # these are raised again if the run uses labelled samples
        return
    undecided = None
    for files in tried:
        try:
            frames = files.read("frame1"), files.read("frame2")
            flow = files.read("flow")
        except DataError:  # the sample reports this when it is loaded
            continue
        if not frames[0].shape[:2] == frames[1].shape[:2] == flow.shape[:2]:
            continue  # likewise
        errors = warp_errors(frames, files)
        best, *others = sorted(errors, key=errors.__getitem__)
        if "kitti" not in errors:
            continue  # likewise
        if best == "kitti" and all(beats(errors[best], errors[other]) for other in others):
            return
        if errors[best] <= CONVINCING and beats(errors[best], errors["kitti"]):
            raise DataError(
                f"{files.path('flow')} fits its frames in the encoding {best}, and not in KITTI's."
                f" Set dataset.png_encoding={best}."
            )
        undecided = undecided or files.path("flow")
    if undecided:
        raise DataError(
            f"{undecided} does not say how it stores flow, and its frames do not show it. Set"
            " dataset.png_encoding=kitti, which is how write_flow saves it, or to dsec or"
            " virtual_kitti."
        )
