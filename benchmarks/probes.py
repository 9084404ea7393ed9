"""Each reference model on its generated data, beside the trivial answer."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

import densefeed
from benchmarks.race import Settings
from densefeed.metrics import EndPointError, MeanIoU


def _zero_flow(dm: Any) -> float:
    metric = EndPointError()
    for batch in dm.val_dataloader():
        metric.update(torch.zeros_like(batch["flow"]), batch["flow"], batch["valid"])
    return float(metric.compute())


def _commonest_class(dm: Any) -> float:
    key = "label" if dm.task == "segmentation" else "point_labels"
    labels = torch.cat([batch[key].flatten().long() for batch in dm.val_dataloader()])
    counts = labels[labels != 255].bincount()
    metric = MeanIoU(len(counts))
    metric.update(torch.full_like(labels, int(counts.argmax())), labels)
    return float(metric.compute())


_CASES = {
    "dataset=synthetic_flow": _zero_flow,
    "dataset=synthetic_segmentation": _commonest_class,
    "dataset=synthetic_lidar": lambda _: 0.0,  # with no boxes, nothing is recalled
    "dataset=synthetic_lidar segmentation=true": _commonest_class,
}


def probes(data: Path, scratch: Path, settings: Settings) -> None:
    print("\n| data | metric | model | trivial answer | seconds |\n|---|---|---|---|---|")
    for words, trivial in _CASES.items():
        baseline = trivial(densefeed.load(*words.split()))
        folder, start = scratch / str(time.time_ns()), time.perf_counter()
        command = [
            sys.executable,
            "run.py",
            "command=fit",
            *words.split(),
            f"hydra.run.dir={folder}",
        ]
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        name, value, *_ = json.loads((folder / "summary.json").read_bytes())["metric"].values()
        print(
            f"| `{words}` | `{name}` | {value:.2f} | {baseline:.2f} | {seconds:.0f} |", flush=True
        )
