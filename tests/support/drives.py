"""Generated drives: a sensor moves and turns through a static world, past one moving car."""

import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.trees import save

WORLD = np.random.default_rng(0).uniform((-60, -60, -2), (60, 60, 3), (300, 3))
UTM = np.array([512_345.0, 5_412_345.0, 300.0])
START = 1_700_000_000
CAR, CAR_VELOCITY = np.array([15.0, 4.0, 0.0]), np.array([3.0, -1.0, 0.0])
MOUNTING = np.array([[0, -1, 0, 0.01], [0, 0, -1, -0.07], [1, 0, 0, -0.33], [0, 0, 0, 1]])


def seconds(number):
    return 0.1 * number + 0.003 * number**2


def pose(number, tilt=1.0):
    matrix = np.eye(4)
    angles = (20 + 7 * number, tilt * number, -2 * tilt)
    matrix[:3, :3] = Rotation.from_euler("zyx", angles, degrees=True).as_matrix()
    matrix[:3, 3] = (1.5 * number, 0.2 * number**2, 0.05 * number)
    return matrix


def seen(points, number, tilt=1.0):
    matrix = pose(number, tilt)
    return (points - matrix[:3, 3]) @ matrix[:3, :3]


def _line(numbers):
    return " ".join(f"{value:.9f}" for value in numbers) + "\n"


def write_poses(folder, count, kind="kitti", offset=0, tilt=1.0, mounting=None):
    lines = []
    for number in range(count):
        matrix = pose(number, tilt)
        matrix[:3, 3] += offset
        if mounting is not None:
            matrix = mounting @ matrix @ np.linalg.inv(mounting)
        if kind == "tum":
            turn = Rotation.from_matrix(matrix[:3, :3]).as_quat()
            lines.append(_line([START + seconds(number), *matrix[:3, 3], *turn]))
        else:
            lines.append(_line(matrix[:3].ravel()))
    header = "# timestamp tx ty tz qx qy qz qw\n" if kind == "tum" else ""
    save(folder / "poses.txt", header + "".join(lines))
    if kind == "kitti":
        save(folder / "times.txt", "".join(_line([seconds(n)]) for n in range(count)))
    if mounting is not None:
        save(folder / "calib.txt", f"P0: {_line(np.eye(3, 4).flat)}Tr: {_line(mounting[:3].flat)}")


def scan(number, tilt=1.0, shade=0.0):
    """float32 [300,4]: the world from one pose. The intensity tells the scans apart."""
    points = seen(WORLD, number, tilt)
    return np.column_stack([points, np.full(len(points), number / 16 + shade)]).astype("<f4")


def write(folder, count=6, kind="kitti", offset=0, ending="", tilt=1.0, labelled=None, shade=0.0):
    """A drive for lidar_folder. Its scans are named 8, 9, 10 and so on, with no leading zeros."""
    write_poses(folder, count, kind, offset, tilt)
    for number in range(count):
        centre = seen(CAR + seconds(number) * CAR_VELOCITY, number, tilt)
        points = scan(number, tilt, shade)
        if ending:
            points[:20, :3] = centre + WORLD[:20] / 150
        save(folder / f"points/{number + 8}.bin", points.tobytes())
        if labelled is None or number in labelled:
            line = f"{_line([*centre, 4, 2, 2, 0]).strip()} car{ending}\n"
            save(folder / f"labels/{number + 8}.txt", line)
    return folder
