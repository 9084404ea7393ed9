"""Small generated LiDAR datasets in the real layouts, written without densefeed's own writers."""

import numpy as np

from tests.support.trees import save

CALIBRATION = """P0: 700 0 600 0 0 700 180 0 0 0 1 0
P2: 700 0 600 0 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0
"""
CENTRES = [(12, -3, -1), (18, 2, -1), (25, 6, -1)]


def cloud(seed):
    """float32 [300,4]: a hundred points around each of `CENTRES`."""
    around = np.random.default_rng(seed).uniform(-0.6, 0.6, (3, 100, 4))
    return (around + np.column_stack([CENTRES, [0.6] * 3])[:, None]).reshape(-1, 4).astype("<f4")


def box_lines(centres=CENTRES):
    return "".join(f"{x} {y} {z} 4 1.8 1.5 0.25 Car\n" for x, y, z in centres)


def kitti_lines(centres=CENTRES):
    start = "Car 0.00 0 0.5 500 150 600 220 1.5 1.8 4"
    return "".join(f"{start} {-y} {0.75 - z} {x} -1.25\n" for x, y, z in centres)


def lists(root, count):
    """The last frame is for validation."""
    save(root / "ImageSets/train.txt", "".join(f"{n:06}\n" for n in range(count - 1)))
    save(root / "ImageSets/val.txt", f"{count - 1:06}\n")
    return root


def kitti_object(root, count=4):
    for number in range(count):
        save(root / f"training/velodyne/{number:06}.bin", cloud(number).tobytes())
        save(root / f"training/label_2/{number:06}.txt", kitti_lines())
        save(root / f"training/calib/{number:06}.txt", CALIBRATION)
        save(root / f"training/planes/{number:06}.txt", "# Plane\nWIDTH 4\nHEIGHT 1\n0 -1 0 1.7\n")
        save(root / f"training/image_2/{number:06}.png", np.zeros((375, 1242), "u1"))
    return lists(root, count)


def lidar_folder(root, count=4):
    for number in range(count):
        save(root / f"points/{number:06}.bin", cloud(number).tobytes())
        save(root / f"labels/{number:06}.txt", box_lines())
    return lists(root, count)


def semantic_kitti(root):
    for seed, name in enumerate(("00/000000", "00/000001", "08/000000")):
        sequence, frame = name.split("/")
        ids = np.repeat(np.array([10, 40, 0], "<u4"), 100)
        save(root / f"sequences/{sequence}/velodyne/{frame}.bin", cloud(seed).tobytes())
        save(root / f"sequences/{sequence}/labels/{frame}.label", ids.tobytes())
    return root
