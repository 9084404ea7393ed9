"""TartanAir V1 and V2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from densefeed.datamodules.flow.base import FlowDataModule
from densefeed.datamodules.flow.reader import FlowReader, chosen, neighbours, numbers_in
from densefeed.errors import DataError
from densefeed.formats.decoders import decoder
from densefeed.formats.flow import decode_flow, decode_png_flow, decode_tartanair_codes
from densefeed.formats.npy import decode_npy, decode_npz
from densefeed.loading.files import Role
from densefeed.samples import Array, Record
from densefeed.storage.tree import Tree

# For each version: the camera, the flow folder, and the endings of the flow and mask files.
_LAYOUTS = {
    1: ("left", "flow", "flow.npy", "mask.npy"),
    2: ("lcam_front", "flow_lcam_front", "flow.png", "flow.png"),
}
_LONGEST = 512  # The PNGs clip a vector at this many pixels.
_LEVELS = {1: {"easy": "Easy", "hard": "Hard"}, 2: {"easy": "Data_easy", "hard": "Data_hard"}}


@dataclass(kw_only=True, eq=False, repr=False)
class TartanAirSettings:
    """The settings of `TartanAirDataModule`.

    Attributes:
        version: None reads whichever version the folder holds.
        flow_type: "occ" labels every pixel. "noc" leaves out the pixels that the dataset masks.
        sparse: Whether the flow is resampled like sparse labels, as in SEA-RAFT.
    """

    version: Literal[1, 2] | None = None
    difficulty: Literal["easy", "hard", "both"] = "both"
    flow_type: Literal["occ", "noc"] = "occ"
    sparse: bool = False


@dataclass(frozen=True, kw_only=True)
class TartanAirReader(FlowReader):
    """`<env>/<level>/Pnnn/`, with a folder for the frames and one for the flow."""

    settings: TartanAirSettings

    folder_name = "TartanAir"

    def __post_init__(self) -> None:
        # V1's archives may repeat the environment's folder.
        levels = [level for version in self._versions for level in _LEVELS[version].values()]
        nested = [f"<env>/<env>/{level}" for level in levels if level in _LEVELS[1].values()]
        vars(self)["markers"] = (*(f"<env>/{level}" for level in levels), *nested)

    @property
    def _versions(self) -> tuple[int, ...]:
        return (self.settings.version,) if self.settings.version else (1, 2)

    def roles(self) -> dict[str, Role]:
        return super().roles() | {
            "flow": Role(_decode_flow, needed="labelled"),
            "invalid": Role(_decode_mask, needed="some", unless="dataset.flow_type=occ"),
            "occluded": Role(_decode_mask, needed="some", unless="dataset.occlusions=false"),
        }

    def has_occlusions(self) -> bool:
        return True

    def is_sparse(self, record: Record) -> bool:
        return self.settings.sparse

    def labelled_records(self, tree: Tree) -> Iterator[Record]:
        difficulties = chosen(self.settings.difficulty, "easy", "hard")
        for version in self._versions:
            levels = [_LEVELS[version][difficulty] for difficulty in difficulties]
            for env in tree.folders():
                for folder in _trajectories(tree, env, levels):
                    yield from self._pairs(tree, folder, *_LAYOUTS[version])

    def _pairs(
        self, tree: Tree, top: str, camera: str, flows: str, flow: str, mask: str
    ) -> Iterator[Record]:
        """List the pairs of the trajectory `top`. The last four arguments are from `_LAYOUTS`."""
        scene, frames = "/".join(top.split("/")[-3:]), f"{top}/image_{camera}"
        masks = ["invalid"] if self.settings.flow_type == "noc" else []
        if self.occlusions:
            masks.append("occluded")
        numbers = numbers_in(tree, f"{top}/{flows}", rf"(\d+)_\d+_{re.escape(flow)}")
        generated = [] if numbers else _generated(tree, f"{top}/{flows}", camera)
        if generated:
            flow = mask = generated[0][2]
            numbers = {first for first, _, _ in generated}
        numbers |= {number + 1 for number in numbers}
        numbers |= numbers_in(tree, frames, rf"(\d+)_{camera}\.png")
        pairs = list(neighbours(numbers))
        if any(second != first + 1 for first, second, _ in generated):  # made with frame_sep > 1
            pairs = [(first, second) for first, second, _ in generated]
        for first, second in pairs:
            name = f"{first:06}_{second:06}"
            files = {
                "frame1": f"{frames}/{first:06}_{camera}.png",
                "frame2": f"{frames}/{second:06}_{camera}.png",
                "flow": f"{top}/{flows}/{name}_{flow}",
            }
            files |= dict.fromkeys(masks, f"{top}/{flows}/{name}_{mask}")
            yield Record(f"{scene}/{name}", files, scene=scene)


@dataclass(kw_only=True, eq=False)
class TartanAirDataModule(TartanAirSettings, FlowDataModule):
    """TartanAir's left or front camera.

    V1 has `image_left/` and `.npy` flow. Its masks are a separate download, which only
    `flow_type="noc"` and `occlusions` need. They mark pixels that are hidden, leave the view, or
    lie on moving objects.

    V2 has `image_lcam_front/` and PNG flow, whose clipped vectors are unknown. The toolbox's `.npz`
    files are read where there are no PNGs. In those files, a vector is unknown if it leaves the
    view and moves 512 pixels or more along an axis.

    With `sparse`, the flow is never interpolated, as in SEA-RAFT. Ids are like
    `ocean/Easy/P000/000380_000381`.
    """

    reader_class = TartanAirReader


def _trajectories(tree: Tree, folder: str, levels: list[str]) -> Iterator[str]:
    """Find an environment's trajectory folders. Archives nest the same names up to five deep."""
    env, *below = folder.split("/")
    if below and below[-1] in levels:
        yield from (f"{folder}/{n}" for n in tree.folders(folder) if re.fullmatch(r"P\d+", n))
    for name in (env, *levels):
        if len(below) < 5 and tree.store.is_folder(f"{folder}/{name}"):
            yield from _trajectories(tree, f"{folder}/{name}", levels)


def _generated(tree: Tree, folder: str, camera: str) -> list[tuple[int, int, str]]:
    """The two frame numbers and the name's ending, for each flow file from V2's toolbox."""
    found = tree.match(folder, rf"(\d+)_(\d+)_((?:{camera}_)?flow\.npz)")
    return [(int(match[1]), int(match[2]), match[3]) for match in found]


@decoder("datamodules.flow.tartanair.flow")
def _decode_flow(data: bytes, path: str) -> Array:
    if path.lower().endswith(".png"):
        return decode_png_flow(data, path, "tartanair")
    if not path.lower().endswith(".npz"):
        return decode_flow(data, path)
    stored = decode_npz(data, path, "flow_fwd")
    if stored.shape[:-2] not in ((2,), (1, 2)):
        raise DataError(
            f"{path} holds flow_fwd of shape {stored.shape}, not (1, 2, H, W). Generate it again"
            " with TartanAir's toolbox."
        )
    flow = np.dstack(list(stored.reshape(stored.shape[-3:]))).astype(np.float32)
    # The toolbox also projects points beside the second camera, which land arbitrarily far away.
    if (long := (np.abs(flow) >= _LONGEST).any(2)).any():
        flow[long & ~_generated_mask(data, path, "fov_mask_fwd", long.shape)] = np.nan
    return flow


@decoder("datamodules.flow.tartanair.mask")
def _decode_mask(data: bytes, path: str) -> Array:
    if path.lower().endswith(".npz"):
        return (~_generated_mask(data, path, "covisible_mask_fwd")).view(np.uint8)
    decode = decode_tartanair_codes if path.lower().endswith(".png") else decode_npy
    return np.not_equal(decode(data, path), 0).view(np.uint8)


def _generated_mask(
    data: bytes, path: str, name: str, size: tuple[int, ...] | None = None
) -> Array:
    """Read a bool [H,W] mask. `size` is the expected (H, W), if it is known."""
    stored = decode_npz(data, path, name)
    size = size or stored.shape[-2:]
    if len(size) != 2 or stored.shape not in (size, (1, *size)):
        raise DataError(
            f"{path} holds {name} of shape {stored.shape}, not (1, H, W). Generate it again with"
            " TartanAir's toolbox."
        )
    return stored.reshape(size).astype(bool)
