"""CenterPoint's whole training pipeline on nuScenes, beside the usual one in NumPy.

The real key scans also stand in for the sweeps, so that a cloud has its full size.
"""

import dataclasses
import functools
import json
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from spconv.pytorch.utils import PointToVoxel

from benchmarks import ours
from benchmarks import plain_nuscenes as plain
from benchmarks.race import Settings, forever, race
from benchmarks.torch_loader import torch_loader
from densefeed.loading.cache import Cache
from densefeed.samples import Array
from densefeed.transforms.lidar.boxes import find_owners

_BATCH, _COPIES = 4, 48
_OF_A_SCENE = ("scene", "sample", "sample_data", "ego_pose", "instance", "sample_annotation")
_LINKS = {"token", "prev", "next", *(f"{table}_token" for table in _OF_A_SCENE)}


def _copy(real: Path, root: Path, copies: int) -> list[str]:
    """About 20 MB a copy. Returns the scenes' first frames, which have no sweeps."""
    tables = {path.stem: json.loads(path.read_text()) for path in real.glob("v1.0-mini/*.json")}
    scans = [row for row in tables["sample_data"] if "LIDAR_TOP" in row["filename"]]
    keys = {row["sample_token"]: row["filename"] for row in scans if row["is_key_frame"]}

    def renamed(row: dict[str, Any], copy: int) -> dict[str, Any]:
        links = {key: f"{copy}-{row[key]}" for key in _LINKS & row.keys() if row[key]}
        name = row.get("filename", "").replace("__", f"_{copy}_")
        return row | links | ({"filename": name} if name else {})

    for copy in range(copies):
        for row in scans:
            if not (target := root / renamed(row, copy)["filename"]).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(real / keys[row["sample_token"]], target)
    (root / "v1.0-mini").mkdir(exist_ok=True)
    for name, rows in tables.items():
        copied = [renamed(row, n) for n in range(copies) for row in rows]
        text = json.dumps(copied if name in _OF_A_SCENE else rows)
        (root / f"v1.0-mini/{name}.json").write_text(text)
    firsts = [row["token"] for row in tables["sample"] if not row["prev"]]
    return [f"{copy}-{token}" for copy in range(copies) for token in firsts]


def _prepare(dm: Any) -> tuple[list[plain.Info], dict[int, list[tuple[Array, Array]]]]:
    """What the usual loader's preparation script stores. It is not timed."""
    (source,), infos, objects = dm.catalog.sources("train"), [], defaultdict(list)
    for record in source.index:
        frames, sample = dm.reader.frames(source.index.store, False), source.read(record, Cache())
        paths = [f"{record.root}/{path}" for path in frames.files(record.id, dm.sweeps)]
        poses, lags = frames.motion(record.id, dm.sweeps)
        boxes = np.column_stack([sample.boxes, np.nan_to_num(sample.velocities), sample.classes])
        boxes = boxes[(sample.classes > 0) & (sample.difficulty >= 0)]
        infos.append(plain.Info(paths, np.linalg.solve(poses[0], poses), lags, boxes))
        owners = find_owners(sample.points, boxes[:, :7].copy())
        inside = owners >= 0
        points, owners = sample.points[inside], owners[inside]
        for number, box in enumerate(boxes):
            if len(held := points[owners == number]) >= 5:
                objects[int(box[9])].append((box, held))
    return infos, objects


@functools.cache
def _spconv() -> Any:
    bounds = [*plain.LOW.tolist(), 54, 54, 3]
    return PointToVoxel(plain.SIZE.tolist(), bounds, 5, plain.MOST_VOXELS, plain.DEPTH)


def _spconv_voxels(points: Array) -> plain.Voxels:
    voxels, coords, counts = _spconv()(torch.from_numpy(points))
    return voxels.numpy(), coords.numpy(), counts.numpy()


def _require_equal(dm: Any, info: plain.Info) -> None:
    """Without the random steps, all three give the same cloud, voxels and heatmap."""
    dm = dataclasses.replace(dm, aug={"drop": dm.aug["drop"]}, class_balanced=False)
    batch = dm.replay(0, id=dm.ids("train")[0]).batch
    points, voxels = batch["points"][:, 1:].contiguous().numpy(), batch["voxels"].numpy()
    np.testing.assert_allclose(plain.cloud(info), points, atol=1e-5)
    np.testing.assert_array_equal(_spconv_voxels(points)[0], voxels)
    np.testing.assert_array_equal(plain.numpy_voxels(points)[0], voxels)
    np.testing.assert_allclose(plain.targets(info.boxes)["heatmap"], batch["heatmap"][0], atol=1e-6)


def centerpoint(data: Path, scratch: Path, settings: Settings, copies: int = _COPIES) -> None:
    firsts = _copy(data / "lidar/nuScenes", root := scratch / "nuScenes", copies)
    (scratch / "firsts.txt").write_text("\n".join(firsts))
    words = ["experiment=centerpoint_nuscenes", "mode=train_noval", f"batch_size={_BATCH}"]
    words += [f"dataset.root={root}", f"dataset.exclude={scratch / 'firsts.txt'}"]
    infos, objects = _prepare(dm := ours.load(words, scratch))
    _require_equal(dm, infos[0])
    up_to = {n: dm.aug["paste"].up_to[name] for n, name in enumerate(dm.class_names, start=1)}
    peers = {
        name: forever(
            torch_loader(infos, plain.Loader(objects, up_to, voxels), _BATCH, plain.collate), _BATCH
        )
        for name, voxels in (("NumPy", plain.numpy_voxels), ("NumPy with spconv", _spconv_voxels))
    }
    streams = peers | ours.rows(words, scratch, _BATCH)
    title = f"centerpoint_nuscenes, {len(infos)} frames of {len(plain.cloud(infos[0])):,} points"
    race(title, streams, ["NumPy"], settings, warm=[root])
