"""Starting on a COCO file of COCO's own size."""

import itertools
import json
import os
import shutil
import time
import warnings
from pathlib import Path

from benchmarks.race import WORKERS, Settings, spread
from benchmarks.scale import _in_fresh_process, _status
from densefeed.datamodules import SegmentationFolderDataModule

_OBJECTS = 7  # on a photo, as in COCO
_LINKS = 50_000  # to one file, which has a limit


def _write(sample: Path, root: Path, count: int) -> Path:
    """One real photo under many names, with its real outlines by turns."""
    path = root / "annotations/instances_train2017.json"
    if path.exists():
        return path
    real = json.loads((sample / "annotations/instances_train2017.json").read_bytes())
    photo = next(
        each for each in real["images"] if each["id"] == real["annotations"][0]["image_id"]
    )
    own = (each for each in real["annotations"] if each["image_id"] == photo["id"])
    texts = itertools.cycle(json.dumps(each).replace(f": {photo['id']},", ": %d,") for each in own)
    for folder in ("train2017", "annotations"):
        (root / folder).mkdir(parents=True)
    images = [photo | {"id": number, "file_name": f"{number:012}.jpg"} for number in range(count)]
    for number, image in enumerate(images):
        place = root / "train2017" / image["file_name"]
        if number % _LINKS:
            os.link(root / "train2017" / images[number - number % _LINKS]["file_name"], place)
        else:
            shutil.copy(sample / "train2017" / photo["file_name"], place)
    with path.open("w") as file:
        file.write(json.dumps({"images": images, "categories": real["categories"]})[:-1])
        for number in range(count * _OBJECTS):
            file.write(
                (", " if number else ', "annotations": [') + next(texts) % (number // _OBJECTS)
            )
        file.write("]}")
    return path


def _start(root: Path, cache: Path) -> tuple[float, float]:
    """Seconds and peak megabytes from the settings to the first batch."""
    warnings.simplefilter("ignore")  # of the seeded split
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _status("VmRSS"), time.perf_counter()
    dm = SegmentationFolderDataModule(root=root, cache_dir=cache, batch_size=2, num_workers=WORKERS)
    dm.setup()
    next(iter(dm.train_dataloader()))
    return time.perf_counter() - start, (_status("VmHWM") - before) / 1000


def coco_start(data: Path, scratch: Path, settings: Settings) -> None:
    print("\n### From the settings to the first batch of a COCO export\n")
    print("| images | file MB | first start, s | peak MB | next start, s | peak MB |")
    print("|---|---|---|---|---|---|")
    shutil.rmtree(cache := scratch / "cache", ignore_errors=True)
    quickest = []
    for count in (20, 120_000):
        path = _write(data / "exports/COCOInstances", root := scratch / f"coco-{count}", count)
        first, *later = (_in_fresh_process(_start, root, cache) for _ in range(1 + settings.rounds))
        seconds, peaks = map(list, zip(*later, strict=True))
        quickest.append(min(seconds))
        row = f"{first[0]:.1f} | {first[1]:.0f} | {spread(seconds, '.2f')} | {max(peaks):.0f}"
        print(f"| {count:,} | {path.stat().st_size / 1e6:.1f} | {row} |", flush=True)
    print(f"\nThe next start takes {quickest[1] - quickest[0]:.2f} s more for the large file.")
