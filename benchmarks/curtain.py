"""Planning and simulating one light curtain at 1242x375, beside the same in plain NumPy."""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from benchmarks.plain_curtain import PlainCurtain
from benchmarks.race import Settings, spread
from densefeed.datamodules.lidar.datasets import streets
from densefeed.samples import Array
from densefeed.transforms.lidar.curtain import CurtainDevice, SparsifyReturn, policies
from densefeed.transforms.lidar.curtain.depth import DepthImage
from densefeed.transforms.lidar.curtain.uncertainty import Uncertainty

_SCENES, _CELLS, _GROUND = 8, (200, 176), (0.0, -40.0, 70.4, 40.0)


def curtain(data: Path, scratch: Path, settings: Settings) -> None:
    """The scenes are generated streets, each with a smooth random map like SECOND's in size."""
    rng, device, keep = np.random.default_rng(0), CurtainDevice(), SparsifyReturn()
    cases = [(_scores(rng), _scene(rng)) for _ in range(_SCENES)]
    plain = PlainCurtain(*streets.IMAGE_SIZE, streets.FOCAL_LENGTH, _CELLS)

    def ours(scores: Array, scene: DepthImage) -> tuple[float, Array]:
        unsure = Uncertainty.of_scores(scores, _GROUND)
        placed = policies.place("DPOptimizedPolicy", unsure, device, scene.camera, rng)
        return time.process_time(), device.sense(scene, placed, keep, rng)

    def theirs(scores: Array, scene: DepthImage) -> tuple[float, Array]:
        angles = plain.plan(scores)
        return time.process_time(), plain.simulate(angles, scene.values * scene.unit)

    for case in cases:
        one, other = ours(*case)[1], theirs(*case)[1]
        if one.shape != other.shape or not np.allclose(one, other, atol=1e-4):
            raise SystemExit("The returns differ from the plain version's.")

    sides = {"plain NumPy": theirs, "densefeed": ours}
    spent: dict[str, list[Array]] = defaultdict(list)
    for _ in range(5 * settings.rounds):
        for name, side in sides.items():
            times = [(time.process_time(), side(*case)[0], time.process_time()) for case in cases]
            spent[name].append(np.diff(times).mean(0) * 1000)
    print(f"\n### One light curtain at 1242x375, CPU ms; {_SCENES} scenes, the returns equal\n")
    print("| | plan | simulate | both | NumPy's time over this |\n|---|---|---|---|---|")
    for name, own in spent.items():
        both = np.sum(own, 1)
        columns = [*np.transpose(own), both, np.sum(spent["plain NumPy"], 1) / both]
        print(f"| {name} | {' | '.join(spread(list(column), '.2f') for column in columns)} |")


def _scores(rng: np.random.Generator) -> Array:
    logits = gaussian_filter(rng.standard_normal((2, *_CELLS)), (0, 3, 3)) * 20 - 5
    return np.asarray(expit(logits), np.float32)


def _scene(rng: np.random.Generator) -> DepthImage:
    depth = streets.photograph(streets.random_street(rng))[0]
    values = np.minimum(depth * 100 + 0.5, 65535).astype(np.uint16)
    values.flags.writeable = False
    return DepthImage(values, 0.01, streets.FOCAL_LENGTH)
