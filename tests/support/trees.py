"""Small generated datasets in the real layouts, written without densefeed's own writers."""

import itertools
import struct
from pathlib import Path

import cv2
import h5py
import numpy as np
import scipy.io
from PIL import Image

SIZE = (48, 64)


def texture(size=SIZE, seed=0):
    coarse = np.random.default_rng(seed).uniform(0, 255, (size[0] // 5 + 2, size[1] // 5 + 2, 3))
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC).clip(0, 255).astype("u1")


def constant_flow(u, v, size=SIZE):
    return np.tile(np.float32([u, v]), (*size, 1))


def moving_pair(u=3, v=-2, size=SIZE, seed=0):
    """Two frames, and the constant whole-pixel flow between them."""
    wide = texture((size[0] + 32, size[1] + 32), seed)
    first, second = (wide[16 - y :, 16 - x :][: size[0], : size[1]] for x, y in ((0, 0), (u, v)))
    return first, second, constant_flow(u, v, size)


def save(path, content):
    """Write text, bytes, an image or flow, by the content's type and the path's extension."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif isinstance(content, dict):
        scipy.io.savemat(path, content, do_compression=True)
    elif isinstance(content, Image.Image):
        content.save(path)
    elif content.dtype != np.float32:
        Image.fromarray(content).save(path)
    elif path.suffix == ".flo":
        path.write_bytes(struct.pack("<fii", 202021.25, *content.shape[1::-1]) + content.tobytes())
    elif path.suffix == ".pfm":  # OpenCV stores B, G, R as the file's third, second and first
        cv2.imwrite(str(path), np.dstack([0 * content[..., 0], content[..., 1], content[..., 0]]))
    elif path.suffix == ".flo5":
        with h5py.File(path, "w") as file:
            file["flow"] = content
    else:
        steps = np.nan_to_num(content) * 64 + 32768
        known = np.isfinite(content[..., 0])
        cv2.imwrite(str(path), np.dstack([known, steps[..., 1], steps[..., 0]]).astype("u2"))
    return path


def chairs(root, count=6, split=None, pairs=None):
    pairs = pairs or [moving_pair(n % 5 + 1, -2, seed=n) for n in range(count)]
    for number, pair in enumerate(pairs, start=1):
        for ending, content in zip(("img1.ppm", "img2.ppm", "flow.flo"), pair, strict=True):
            save(root / f"data/{number:05}_{ending}", content)
    if split:
        save(root / "FlyingChairs_train_val.txt", "\n".join(split) + "\n")
    return root


def sintel(root, scenes=("alley_1", "cave_2", "market_5"), frames=3):
    for seed, scene in enumerate(scenes):
        for number in range(1, frames + 1):
            name = f"{scene}/frame_{number:04}"
            frame = moving_pair(2 * number, number, seed=seed)[1]
            for top in ("training", "test"):
                save(root / f"{top}/clean/{name}.png", frame)
                save(root / f"{top}/final/{name}.png", frame // 2)
            if number < frames:
                save(root / f"training/flow/{name}.flo", constant_flow(2, 1))
                save(root / f"training/occlusions/{name}.png", np.tri(*SIZE, dtype="u1") * 255)
    return root


def sparse(flow, share=0.3, seed=0):
    hidden = np.random.default_rng(seed).random(flow.shape[:2]) >= share
    return np.where(hidden[..., None], np.float32("nan"), flow)


def kitti(root, camera="image_2", count=3):
    for number in range(count):
        first, second, flow = moving_pair(size=(47 + number, 70 - number), seed=number + 50)
        for top in ("training", "testing"):
            save(root / f"{top}/{camera}/{number:06}_10.png", first)
            save(root / f"{top}/{camera}/{number:06}_11.png", second)
        save(root / f"training/flow_occ/{number:06}_10.png", sparse(flow, 0.5))
        save(root / f"training/flow_noc/{number:06}_10.png", sparse(flow, 0.25))
    return root


def things(root, extension="pfm", scenes=2):
    """Frames 6 to 8, which move by (2, 1) each."""
    tops = [("TRAIN", n) for n in range(scenes)] + [("TEST", 0)]
    for seed, (top, number) in enumerate(tops):
        for frame in (6, 7, 8):
            for camera in ("left", "right"):
                scene = f"{top}/A/{number:04}"
                picture = moving_pair(2 * frame - 12, frame - 6, seed=seed + 70)[1]
                for kind in ("clean", "final"):
                    save(root / f"frames_{kind}pass/{scene}/{camera}/{frame:04}.png", picture)
                for time, sign in (("Future", 1), ("Past", -1)):
                    name = f"OpticalFlowInto{time}_{frame:04}_{camera[0].upper()}.{extension}"
                    folder = root / f"optical_flow/{scene}/into_{time.lower()}/{camera}"
                    if extension == "pfm" or top == "TRAIN":
                        save(folder / name, constant_flow(2 * sign, sign))
    return root


def things_subset(root):
    """Two scenes of two frames, numbered straight through."""
    for split in ("train", "val"):
        for first in (0, 2):
            *frames, flow = moving_pair(seed=first)
            for offset, frame in enumerate(frames):
                save(root / f"{split}/image_clean/left/{first + offset:07}.png", frame)
            save(root / f"{split}/flow/left/into_future/{first:07}.flo", flow)
            save(root / f"{split}/flow/left/into_past/{first + 1:07}.flo", -flow)
            hidden = np.tri(*SIZE, dtype="u1") * 255
            save(root / f"{split}/flow_occlusions/left/into_future/{first:07}.png", hidden)
    return root


def chairs2(root):
    for seed, stem in enumerate(("train/0000000", "train/0000001", "val/0000000")):
        first, second, flow = moving_pair(seed=seed + 30)
        hidden = np.tri(*SIZE, dtype="u1") * 255
        files = {"img_0.png": first, "img_1.png": second, "flow_01.flo": flow, "flow_10.flo": -flow}
        for ending, content in (files | {"occ_01.png": hidden, "occ_10.png": ~hidden}).items():
            save(root / f"{stem}-{ending}", content)
    return root


def middlebury(root):
    """Walking has frames and no flow, as in the download."""
    scenes = ("other-data/Grove2", "other-data/Venus", "other-data/Walking", "eval-data/Army")
    for seed, scene in enumerate(scenes):
        first, second, flow = moving_pair(seed=seed + 40)
        for number, frame in (("09", second), ("10", first), ("11", second)):
            save(root / f"{scene}/frame{number}.png", frame)
        if seed < 2:
            save(root / f"{scene.replace('data', 'gt-flow')}/flow10.flo", flow)
    return root


def flow_folder(root, scenes=("a", "b"), extension="flo"):
    """Frames 9 to 11 without leading zeros, which move by (2, 1) each."""
    for seed, scene in enumerate(scenes):
        for step, number in enumerate((9, 10, 11)):
            save(
                root / "frames" / scene / f"{number}.png", moving_pair(2 * step, step, seed=seed)[1]
            )
            if extension and number < 11:
                save(root / "flow" / scene / f"{number}.{extension}", constant_flow(2, 1))
    return root


def hd1k(root):
    for sequence in range(2):
        for frame in range(3):
            grey = moving_pair(2 * frame, frame, seed=sequence + 90)[1][..., 0]
            save(root / f"hd1k_input/image_2/{sequence:06}_{frame:04}.png", grey)
            flow = sparse(constant_flow(2, 1))
            save(root / f"hd1k_flow_gt/flow_occ/{sequence:06}_{frame:04}.png", flow)
    for number in (10, 11):
        save(root / f"hd1k_challenge/image_2/000000_{number}.png", grey)
    return root


def spring(root):
    doubled = (2 * SIZE[0], 2 * SIZE[1])
    for top, scene in (("train", "0001"), ("train", "0002"), ("test", "0003")):
        for camera in ("left", "right"):
            for number in (1, 2, 3):
                frame = moving_pair(2 * number, number, seed=int(scene))[1]
                save(root / f"{top}/{scene}/frame_{camera}/frame_{camera}_{number:04}.png", frame)
                for way, sign, absent in (("FW", 1, 3), ("BW", -1, 1)):
                    if top == "train" and number != absent:
                        name = f"flow_{way}_{camera}"
                        flow = constant_flow(2 * sign, sign, doubled)
                        save(root / f"{top}/{scene}/{name}/{name}_{number:04}.flo5", flow)
    return root


def tartanair(root, version=1, folder="{env}/{level}"):
    """Frames 0 to 2 of four trajectories. The lower left triangle has each of the mask's codes."""
    codes = np.tri(*SIZE, dtype="u1") * blocks([1, 10, 100, 0])
    for seed, (env, level) in enumerate(itertools.product(("ocean", "office"), ("Easy", "Hard"))):
        level = level if version == 1 else f"Data_{level.lower()}"
        top = root / folder.format(env=env, level=level) / "P001"
        camera = "left" if version == 1 else "lcam_front"
        for number in range(3):
            frame = moving_pair(2 * number, number, seed=seed)[1]
            save(top / f"image_{camera}/{number:06}_{camera}.png", frame)
        (flows := top / ("flow" if version == 1 else "flow_lcam_front")).mkdir()
        for name in ("000000_000001", "000001_000002"):
            if version == 1:
                np.save(flows / f"{name}_flow.npy", constant_flow(2, 1))
                np.save(flows / f"{name}_mask.npy", codes)
            else:
                blue_green_red = np.dstack([constant_flow(2, 1) * 64 + 32768, codes])
                cv2.imwrite(str(flows / f"{name}_flow.png"), blue_green_red.astype("u2"))
    return root


def virtual_kitti2(root):
    """Frames 0 to 2, which move by (2, 1) each. The top four rows have no flow."""
    views = itertools.product(("Scene01", "Scene18"), ("clone", "fog"), ("Camera_0", "Camera_1"))
    for seed, (scene, variation, camera) in enumerate(views):
        top = root / scene / variation / "frames"
        for number in range(3):
            frame = moving_pair(2 * number, number, seed=seed)[1]
            save(top / f"rgb/{camera}/rgb_{number:05}.jpg", frame)
        for way, stem, sign in (("forward", "flow", 1), ("backward", "backwardFlow", -1)):
            shares = constant_flow(2 * sign, sign) / (SIZE[1] - 1, SIZE[0] - 1)
            red, green = np.moveaxis(np.rint((shares + 1) / 2 * 65535), 2, 0)
            pixels = np.dstack([65535 * (np.indices(SIZE)[0] >= 4), green, red]).astype("u2")
            for number in range(3)[::sign][:2]:
                encoded = cv2.imencode(".png", pixels)[1].tobytes()
                save(top / f"{way}Flow/{camera}/{stem}_{number:05}.png", encoded)
    return root


def blocks(values, size=SIZE, dtype="u1"):
    """A mask of equal vertical stripes with these values."""
    return np.array(values, dtype)[np.arange(size[1]) * len(values) // size[1]][None].repeat(
        size[0], 0
    )


def paletted(indices, colors=None):
    image = Image.fromarray(indices)
    colors = np.random.default_rng(0).integers(0, 256, (256, 3)) if colors is None else colors
    image.putpalette(np.array(colors, "u1").tobytes())
    return image


def voc(root, train=("a", "b"), val=("c",), test=("t",)):
    for split, names in (("train", train), ("val", val), ("test", test)):
        save(root / f"ImageSets/Segmentation/{split}.txt", "\n".join(names))
        for name in names:
            save(root / f"JPEGImages/{name}.jpg", texture(seed=ord(name)))
            if split != "test":
                save(root / f"SegmentationClass/{name}.png", paletted(blocks([0, 1, 15, 255])))
    return root


def sbd(root, train=("b", "c", "d"), val=("e",)):
    for split, names in (("train", train), ("val", val)):
        save(root / f"{split}.txt", "\n".join(names))
        for name in names:
            save(root / f"img/{name}.jpg", texture(seed=ord(name)))
            save(root / f"cls/{name}.mat", {"GTcls": {"Segmentation": blocks([0, 7])}})
    return root


def cityscapes(root):
    for seed, split in enumerate(("train", "val", "test")):
        stem = f"{split}/ulm/ulm_{seed:06}_000019"
        save(root / f"leftImg8bit/{stem}_leftImg8bit.png", texture(seed=seed))
        save(root / f"gtFine/{stem}_gtFine_labelIds.png", blocks([7, 26, 33, 4]))
        save(root / f"gtFine/{stem}_gtFine_color.png", texture())
    return root


def gta5(root, numbers=(1, 2, 3)):
    for number in numbers:
        save(root / f"images/{number:05}.png", texture(seed=number + 10))
        save(root / f"labels/{number:05}.png", paletted(blocks([7, 26, 33, 34])))
    return root


def ade20k(root):
    for seed, (folder, name) in enumerate((("training", "train"), ("validation", "val"))):
        top = root / "ADEChallengeData2016"
        save(top / f"images/{folder}/ADE_{name}_00000001.jpg", texture(seed=seed))
        save(top / f"annotations/{folder}/ADE_{name}_00000001.png", blocks([0, 1, 2, 150]))
    save(root / "release_test/testing/ADE_test_00000001.jpg", texture(seed=2))
    return root


def masks_folder(root, masks):
    """One photo for each mask, which is an array, a PIL image or a .mat file's variables."""
    for number, mask in enumerate(masks):
        size = mask.shape[:2] if isinstance(mask, np.ndarray) else SIZE
        save(root / f"images/{number}.png", texture(size, number))
        save(root / f"masks/{number}.{'mat' if isinstance(mask, dict) else 'png'}", mask)
    return root
