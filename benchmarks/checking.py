"""How many faults in real flow `command=check` finds, and whether it passes the true flow."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.race import Settings
from densefeed import datamodules
from densefeed.checks.flow import examine
from densefeed.samples import Array, FlowSample

_FAULTS = {
    "as published": lambda flow: flow,
    "negated": lambda flow: -flow,
    "u and v swapped": lambda flow: flow[..., ::-1],
    "v negated": lambda flow: flow * np.float32([1, -1]),
    "halved": lambda flow: flow / 2,
}


def _pairs(data: Path) -> Iterator[tuple[str, FlowSample]]:
    """Each real pair, with a name that Sintel's two passes share."""
    for dm in (
        datamodules.FlyingChairsDataModule(root=data / "flow/FlyingChairs_release"),
        datamodules.SintelDataModule(root=data / "flow/MPI-Sintel", pass_name="both"),
        datamodules.KittiFlow2015DataModule(root=data / "flow/KITTI2015"),
        datamodules.MiddleburyDataModule(root=data / "flow/Middlebury"),
    ):
        for files in dm.labelled_files():
            yield files.path("flow"), dm.pipeline.read(files)


def _verdict(frames: tuple[Array, ...], flow: Array) -> str:
    height, width = np.minimum(frames[0].shape[:2], flow.shape[:2])
    *pair, flow = (np.ascontiguousarray(array[:height, :width]) for array in (*frames, flow))
    problems = examine(FlowSample(tuple(pair), flow)).problems
    return problems[0].severity if problems else "passed"


def wrong_flow(data: Path, scratch: Path, settings: Settings) -> None:
    pairs = list(_pairs(data))
    cases = {
        name: [(sample.frames, plant(sample.flow)) for _, sample in pairs]
        for name, plant in _FAULTS.items()
    }
    cases["of another scene, both cut to a common size"] = [
        (ours.frames, theirs.flow)
        for (name, ours), (other, theirs) in itertools.permutations(pairs, 2)
        if name != other
    ]
    print("\n### Faults planted in real flow\n")
    print("| flow | cases | error | warning | passed |\n|---|---|---|---|---|")
    for name, samples in cases.items():
        counts = Counter(itertools.starmap(_verdict, samples))
        cells = [name, len(samples), *(counts[kind] for kind in ("error", "warning", "passed"))]
        print(f"| {' | '.join(map(str, cells))} |")
