"""Which drive each frame of KITTI's object benchmark was taken from."""

import re
from collections.abc import Sequence
from contextlib import suppress

from densefeed.errors import ConfigError, DataError
from densefeed.formats.kitti import decode_camera
from densefeed.storage.tree import Tree

_FOCAL_LENGTHS = {707.0493, 707.0912, 718.3351, 718.856, 721.5377}  # of the five recording days
_FOLDERS = ("mapping", "devkit/mapping", "devkit_object/mapping")


def drives_of(tree: Tree, frames: Sequence[str]) -> dict[str, str]:
    """Each frame's drive, from the devkit's lists. Other data in KITTI's layout has no drives."""
    folder = next((name for name in _FOLDERS if tree.find(f"{name}/train_rand.txt")), None)
    if folder is None:
        if frames and _is_kittis(tree, frames[0]):
            raise ConfigError(
                f"The frames in {tree.root} are shuffled frames of drives, so a split by frame"
                " would score neighbours of training scans. Put the folder mapping/ of KITTI's"
                " object devkit beside training/, and whole drives are held out. To split by frame"
                " anyway, set dataset.split_by=frame."
            )
        return {}
    # For each frame, the first file gives a line of the second, from 1: day, drive and time step.
    order = " ".join(line for _, line in tree.lines(f"{folder}/train_rand.txt"))
    sources = tree.lines(f"{folder}/train_mapping.txt")
    drives = {str(n): fields[1] for n, line in sources if len(fields := line.split()) == 3}
    lines = {f"{n:06}": line for n, line in enumerate(re.findall(r"[^,\s]+", order))}
    for frame in frames:
        if lines.get(frame) not in drives:
            raise DataError(
                f"{tree.root / folder} names no drive for the frame {frame}. Unpack the devkit"
                " again, or set dataset.split_by=frame."
            )
    return {frame: drives[lines[frame]] for frame in frames}


def _is_kittis(tree: Tree, frame: str) -> bool:
    path = f"training/calib/{frame}.txt"
    with suppress(DataError):  # The error is reported when the sample is loaded.
        camera = decode_camera(tree.store.read(path), path)
        return round(float(camera[0, 0, 0]), 4) in _FOCAL_LENGTHS
    return False
