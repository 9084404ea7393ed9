"""`python -m benchmarks [NAME ...]` prints Markdown tables. Run it on an idle machine."""

import argparse
import importlib
import os
import platform
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

from benchmarks.race import Settings

# Each is a function of (data, scratch, settings), imported only if chosen: it needs its own peers.
BENCHMARKS = {
    "chairs": "flow.chairs",
    "sintel": "flow.sintel",
    "training": "flow.training",
    "video": "video.video",
    "voc": "segmentation.voc",
    "cityscapes": "segmentation.cityscapes",
    "unet": "unet.unet",
    "unimatch": "mixing.unimatch",
    "cutmix": "mixing.cutmix",
    "four_bands": "bands.four_bands",
    "steps": "steps.steps",
    "scaling": "workers.scaling",
    "beside_a_step": "workers.beside_a_step",
    "second_car": "lidar.second_car",
    "pointpillars_car": "lidar.pointpillars_car",
    "nuscenes": "nuscenes.centerpoint",
    "curtain": "curtain.curtain",
    "kitti_ap": "kitti_ap.kitti_ap",
    "probes": "probes.probes",
    "wrong_flow": "checking.wrong_flow",
    "tile": "tiles.tile",
    "archives": "storage.archives",
    "bucket": "storage.bucket",
    "indexing": "scale.indexing",
    "nuscenes_index": "nuscenes_index.indexing",
    "startup": "startup.startup",
    "coco_start": "exports.coco_start",
    "endurance": "scale.endurance",
}
_PACKAGES = (
    "torch torchvision numpy numba opencv-python-headless pillow albumentations"
    " nvidia-dali-cuda120 spconv"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    samples = os.environ.get("DENSEFEED_SAMPLES", "../shared/data")
    parser.add_argument("--data", type=Path, default=samples, help="the folder of real samples")
    parser.add_argument("--scratch", type=Path, help="keep the copies and caches here between runs")
    parser.add_argument("--seconds", type=float, default=2.5, help="for each loader in each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark: {', '.join(unknown)}")
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder; give the real samples with --data")
    warnings.simplefilter("ignore")
    found = (found for name in _PACKAGES.split() for found in metadata.distributions(name=name))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{package.name} {package.version}" for package in found))
    for name in arguments.names or BENCHMARKS:
        module, function = BENCHMARKS[name].split(".")
        run = getattr(importlib.import_module(f"benchmarks.{module}"), function)
        with tempfile.TemporaryDirectory() as temporary:
            scratch = (arguments.scratch or Path(temporary)).absolute() / name
            scratch.mkdir(parents=True, exist_ok=True)
            run(arguments.data.absolute(), scratch, Settings(arguments.seconds, arguments.rounds))


if __name__ == "__main__":
    main()
