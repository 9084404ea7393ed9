"""Whole LiDAR training pipelines, beside spconv's CPU voxeliser alone on the same scans."""

import dataclasses
import itertools
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from spconv.pytorch.utils import PointToVoxel

from benchmarks import copies, ours
from benchmarks.race import Settings, spread

_SCANS_A_TURN = 80
_PLAIN = "spconv alone, on the scans as stored"


def second_car(data: Path, scratch: Path, settings: Settings) -> None:
    _compare("second_car", data, scratch, settings)


def pointpillars_car(data: Path, scratch: Path, settings: Settings) -> None:
    _compare("pointpillars_car", data, scratch, settings)


def _compare(experiment: str, data: Path, scratch: Path, settings: Settings) -> None:
    copies.kitti_object(data, root := scratch / "kitti_object")
    words = [f"experiment={experiment}", f"dataset.root={root}", "mode=train_noval"]
    caches = {"memory cache": "memory", "disk cache": "disk", "from files": "none"}
    modules = {name: ours.load(words, scratch, cache) for name, cache in caches.items()}
    dm = modules["memory cache"]
    stored = _clouds(dataclasses.replace(dm, aug=None, cache="none"))
    augmented = _clouds(dataclasses.replace(dm, cache="none"))
    _require_equal_voxels(dm.voxels, stored[:16] + augmented[:16])

    torch.set_num_threads(1)  # or idle threads would add to spconv's CPU time
    theirs = _spconv_like(dm.voxels)
    their_megabytes = sum(v.nbytes for v in vars(theirs).values() if torch.is_tensor(v)) / 1e6
    turns = {
        _PLAIN: _turn(map(theirs, itertools.cycle(stored)), 1),
        "spconv alone, on them pasted and shuffled": _turn(
            map(theirs, itertools.cycle(augmented)), 1
        ),
    }
    for name, module in modules.items():
        module.num_workers = 0
        turns[f"densefeed, {name}"] = _epoch_turn(module)

    # Many short turns, as a ratio is only as steady as the machine is between its two sides.
    cpu: dict[str, list[float]] = {name: [] for name in turns}
    rates: dict[str, list[float]] = {name: [] for name in turns}
    for counted in [False] + [True] * 5 * settings.rounds:
        for name, turn in turns.items():
            start = time.process_time(), time.perf_counter()
            turn()
            if counted:
                cpu[name].append((time.process_time() - start[0]) * 1000 / _SCANS_A_TURN)
                rates[name].append(_SCANS_A_TURN / (time.perf_counter() - start[1]))
    print(f"\n### {experiment}, {len(stored)} scans; the voxels equal spconv's\n")
    print("| work | CPU ms a scan | spconv's CPU time over this | scans/s |\n|---|---|---|---|")
    for name, own in cpu.items():
        ratios = [plain / mine for plain, mine in zip(cpu[_PLAIN], own, strict=True)]
        figures = (spread(own, ".2f"), spread(ratios, ".2f"), spread(rates[name], ",.0f"))
        print(f"| {name} | {' | '.join(figures)} |")
    print(f"\nMB for a worker: spconv {their_megabytes:.0f}, densefeed {_megabytes(dm):.1f}")


def _turn(items: Iterable[Any], size: int) -> Callable[[], None]:
    def turn() -> None:
        for _ in itertools.islice(items, _SCANS_A_TURN // size):
            pass

    return turn


def _epoch_turn(dm: Any) -> Callable[[], None]:
    dm.steps_per_epoch = _SCANS_A_TURN // dm.global_batch_size
    loader = dm.train_dataloader()
    return lambda: _turn(iter(loader), dm.global_batch_size)()


def _clouds(dm: Any) -> list[torch.Tensor]:
    """Each training scan, reduced to the camera's view as SECOND stores it."""
    alone = dataclasses.replace(dm, batch_size=1, voxels=None, targets=None, classes=dm.class_names)
    return [batch["points"][:, 1:].contiguous() for batch in alone.train_dataloader()]


def _spconv_like(voxels: Any) -> Any:
    return PointToVoxel(voxels.size, voxels.range, 4, voxels.max_voxels, voxels.points_per_voxel)


def _require_equal_voxels(published: Any, clouds: list[torch.Tensor]) -> None:
    for voxels in (published, dataclasses.replace(published, max_voxels=1000)):  # all overflow it
        theirs = _spconv_like(voxels)
        for cloud in clouds:
            if not all(map(np.array_equal, voxels(cloud.numpy(), training=True), theirs(cloud))):
                raise SystemExit(f"The voxels differ from spconv's with {voxels}.")


def _megabytes(dm: Any) -> float:
    """The most that making one sample allocates, beside the batch that it ends in."""
    tracemalloc.start()
    batch = dm.replay(0, 0).batch
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return float(peak - sum(getattr(value, "nbytes", 0) for value in batch.values())) / 1e6
