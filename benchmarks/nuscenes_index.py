"""Indexing generated tables of nuScenes' size. Linux only.

`python -m benchmarks.nuscenes_index SCENES` runs it at another size than the release's 850.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.race import Settings
from benchmarks.scale import _in_fresh_process, _status
from densefeed.datamodules import NuScenesDataModule
from densefeed.formats.nuscenes import CLASS_OF_CATEGORY
from densefeed.formats.nuscenes_tables import BOX_TABLES, SCAN_TABLES

_VERSION, _SCENES = "v1.0-trainval", 850
# A scene's share of the release's 34,149 frames, 2.6 million files and 1.2 million boxes.
_FRAMES, _OBJECTS, _LIFE = 41, 76, 18
_FILES_A_FRAME = {"LIDAR_TOP": 10} | {f"CAM_OR_RADAR_{number}": 6 for number in range(11)}
_LOG = "n015-2018-10-08-15-36-50+0800"

_Rows = Iterator[tuple[str, dict[str, Any]]]


def _token(*parts: object) -> str:
    return f"{hash(parts) % 2**64:016x}" * 2


def _chain(name: object, number: int, count: int) -> dict[str, str]:
    places = {"token": number, "prev": number - 1, "next": number + 1}
    return {key: _token(name, at) if 0 <= at < count else "" for key, at in places.items()}


def _scene(scene: int) -> _Rows:
    rng, start = np.random.default_rng(scene), 1_533_000_000_000_000 + scene * 30_000_000
    yield "scene", {"token": _token(scene), "name": f"scene-{scene + 1:04}"}
    for frame in range(_FRAMES):
        row = {"timestamp": start + frame * 500_000, "scene_token": _token(scene)}
        yield "sample", _chain(scene, frame, _FRAMES) | row

    def pose() -> dict[str, list[float]]:
        return {"rotation": rng.random(4).tolist(), "translation": [*(2e3 * rng.random(2)), 0.0]}

    for channel, step in _FILES_A_FRAME.items():
        mount, count = _token(scene, channel), (_FRAMES - 1) * step + 1
        yield "calibrated_sensor", {"token": mount, "sensor_token": _token(channel)} | pose()
        for number in range(count):
            links, key = _chain(mount, number, count), number % step == 0
            when = {"timestamp": start + number * 500_000 // step}
            name = f"{channel}/{_LOG}__{channel}__{when['timestamp']}.pcd.bin"
            row = {
                "sample_token": _token(scene, -(-number // step)),
                "ego_pose_token": links["token"],
                "calibrated_sensor_token": mount,
                "filename": f"{'samples' if key else 'sweeps'}/{name}",
                "fileformat": "pcd",
                "is_key_frame": key,
                "height": 0,
                "width": 0,
            }
            yield "sample_data", links | when | row
            yield "ego_pose", {"token": links["token"]} | when | pose()
    for number, kind in enumerate(rng.choice(list(CLASS_OF_CATEGORY), _OBJECTS).tolist()):
        own, first = _token(scene, "object", number), int(rng.integers(_FRAMES - _LIFE))
        yield "instance", {"token": own, "category_token": _token(kind)}
        for age in range(_LIFE):
            row = {
                "sample_token": _token(scene, first + age),
                "instance_token": own,
                "attribute_tokens": [_token("vehicle.moving")],
                "visibility_token": "4",
                "size": [1.871, 4.488, 1.515],
                "num_lidar_pts": 40,
                "num_radar_pts": 0,
            }
            yield "sample_annotation", _chain(own, age, _LIFE) | row | pose()


def _all_rows(scenes: int) -> _Rows:
    yield from (("sensor", {"token": _token(name), "channel": name}) for name in _FILES_A_FRAME)
    yield from (("category", {"token": _token(name), "name": name}) for name in CLASS_OF_CATEGORY)
    yield "attribute", {"token": _token("vehicle.moving"), "name": "vehicle.moving"}
    for scene in range(scenes):
        yield from _scene(scene)


def _generate(root: Path, scenes: int) -> None:
    """The tables, with a value on each line as the release has them, and an empty file a scan."""
    shutil.rmtree(root, ignore_errors=True)
    for folder in ("partial", "samples/LIDAR_TOP", "sweeps/LIDAR_TOP"):
        (root / folder).mkdir(parents=True)
    encode, files = json.JSONEncoder(separators=(",\n", ": ")).encode, {}
    for table, row in _all_rows(scenes):
        if first := table not in files:
            files[table] = (root / f"partial/{table}.json").open("w")
        files[table].write(("[\n" if first else ",\n") + encode(row))
        if "/LIDAR_TOP/" in row.get("filename", ""):
            os.mknod(root / row["filename"])
    for file in files.values():
        file.write("\n]")
        file.close()
    (root / "partial").rename(root / _VERSION)


def _set_up(root: Path, cache: Path) -> Any:
    dm = NuScenesDataModule(root=root, cache_dir=cache)
    dm.setup()
    return dm


def _load_tables(root: Path) -> Any:
    paths = (root / _VERSION / f"{name}.json" for name in (*SCAN_TABLES, *BOX_TABLES))
    return [json.loads(path.read_text()) for path in paths]


def _measure(work: Callable[..., Any], *arguments: Path) -> str:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start, cpu = _status("VmRSS"), time.perf_counter(), time.process_time()
    kept = work(*arguments)  # noqa: F841
    figures = [f"{time.perf_counter() - start:.1f}", f"{time.process_time() - cpu:.1f}"]
    figures += [f"{(_status(field) - before) / 1000:,.0f}" for field in ("VmHWM", "VmRSS")]
    return " | ".join(figures)


def _megabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*') if path.is_file()) / 1e6:,.0f}"


def _report(scratch: Path, scenes: int, with_peer: bool) -> None:
    root, cache = scratch / f"scenes-{scenes}", scratch / "cache"
    if not (root / _VERSION).exists():
        _generate(root, scenes)
    shutil.rmtree(cache, ignore_errors=True)
    size = f"{scenes * _FRAMES:,} frames, {_megabytes(root / _VERSION)} MB of tables"
    print(f"\n### Indexing nuScenes: {scenes} generated scenes, {size}\n")
    print("| work | seconds | CPU seconds | peak MB | kept MB |\n|---|---|---|---|---|")
    works: dict[str, tuple[Any, ...]] = {
        "densefeed's setup, the first time": (_set_up, root, cache),
        "densefeed's setup, with the index kept": (_set_up, root, cache),
    }
    if with_peer:
        works["json.loads of the tables alone"] = (_load_tables, root)
    for name, work in works.items():
        print(f"| {name} | {_in_fresh_process(_measure, *work)} |", flush=True)
    print(f"\nThe index takes {_megabytes(cache)} MB.")


def indexing(data: Path, scratch: Path, settings: Settings, scenes: int = _SCENES) -> None:
    _report(scratch, max(1, scenes // 10), with_peer=True)  # which takes gigabytes at full size
    _report(scratch, scenes, with_peer=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=int)
    with tempfile.TemporaryDirectory() as temporary:
        _report(Path(temporary), parser.parse_args().scenes, with_peer=True)
