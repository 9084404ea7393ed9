"""`command=inspect`: describes the data and its steps, and draws the preview."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from densefeed.checks.loading import measure
from densefeed.datamodules import DataModule
from densefeed.datamodules.lidar import sensing
from densefeed.errors import warn
from densefeed.pictures.preview import Epoch, Preview, ShownBands, picture, spread
from densefeed.settings import Count, Natural
from densefeed.study.job import Command, Job
from densefeed.terminal import say, show_table
from densefeed.training.assembly import load_weights, make_model

_SECONDS_TIMED = 1.0
_SAMPLES_FOR_SHARES = 200


@dataclass
class Inspect(Command):
    """A `position` or an `id` replays one training sample of `epoch`.

    `bands` are the one or three channels of the batch that the preview shows.
    """

    samples: Count = 4
    epoch: Epoch = 0
    position: Natural | None = None
    id: str | None = None
    bands: ShownBands | None = None

    def run(self, job: Job) -> None:
        _steer_curtains(job)
        self.survey(job)
        summary = job.summary
        splits = summary["splits"].items()
        rows = [(name, s["samples"], s["batches"] or "", s["origin"]) for name, s in splits]
        title = f"{_dataset_name(job)}: {summary['task']}, mode={job.dm.mode}"
        show_table(title, ("split", "samples", "batches", "from"), rows)
        for name, reading in summary.get("recognised", {}).items():
            say(f"Recognised {name} as {reading}")
        shapes = [(key, v["shape"], v["dtype"]) for key, v in summary["batch"].items()]
        title = f"A {job.dm.splits[0]} batch, as the loader yields it"
        show_table(title, ("key", "shape", "dtype"), shapes)
        show_table("Steps", ("name", "step"), summary["steps"].items() or [("none", "")])
        self._show_class_shares(job)
        if replay := summary.get("replay"):
            when = f"epoch {replay['epoch']}, position {replay['position']}"
            steps = (step for view in replay["params"] for step in view.items())
            drawn = [(name, json.dumps(params, default=str)) for name, params in steps]
            show_table(f"Drawn for {replay['id']} ({when})", ("step", "parameters"), drawn)
        say(f"\n{summary['samples_per_second']:,.0f} samples/s with {_describe_workers(summary)}")
        say(f"Preview: {job.folder / 'preview.png'}")

    def survey(self, job: Job) -> None:
        """Write `preview.png`, and add the data's facts to the summary."""
        dm = job.dm
        dm.prepare_data()
        dm.setup()
        preview = Preview(self.samples, self.epoch, self.position, self.id, bands=self.bands)
        shots = preview.shots(dm)
        # The title has the dataset, and each other override of a top-level key.
        choices = [w for w in job.summary["overrides"] if re.match(r"(?!dataset=)[^.=]*=", w)]
        title = " ".join([_dataset_name(job), *choices])
        picture(dm, title, shots).save(job.folder / "preview.png", compress_level=2)
        timed = measure(dm, dm.splits[0], _SECONDS_TIMED)
        sources = dm.catalog.sources(dm.splits[0])
        choice = dm.loaders.worker_choice(sources)
        job.summary |= {
            "task": dm.task,
            "mode": dm.mode,
            "splits": _splits(dm),
            "batch": {key: _layout(value) for key, value in timed.first_batch.items()},
            "steps": dm.describe_steps(),
            "num_workers": dm.loaders.workers(sources).count,
            "worker_type": choice.kind,
            "worker_type_reason": choice.reason,
            "samples_per_second": timed.samples_per_second,
        }
        if readings := _readings(dm):
            job.summary["recognised"] = readings
        if self.position is not None or self.id is not None:
            job.summary["replay"] = {
                "id": shots[0].batch["id"][0],
                "epoch": self.epoch,
                "position": shots[0].key.position,
                "params": shots[0].params,
            }

    def _show_class_shares(self, job: Job) -> None:
        dm, split = job.dm, job.dm.splits[0]
        names = getattr(dm, "class_names", None)
        if not names or split == "test":
            return
        sources = dm.catalog.sources(split)
        chosen = spread(dm, split, _SAMPLES_FOR_SHARES)
        samples = (sources[s].read(sources[s].index[r], dm.loaders.cache) for s, r in chosen)
        counts = [c for c in map(dm.task_object.count_classes, samples) if c is not None]
        if not counts:
            return
        totals = np.sum([count[: len(names)] for count in counts], axis=0)
        shares = dict(zip(names, (totals / max(totals.sum(), 1)).tolist(), strict=True))
        job.summary["class_shares"] = {"samples": len(chosen), "shares": shares}
        rows = [(name, f"{share:.2%}") for name, share in shares.items() if share]
        if absent := [name for name, share in shares.items() if not share]:
            named = ", ".join(absent) if len(absent) <= 3 else f"{len(absent)} others"
            rows.append((named, "none"))
        show_table(f"Class shares in {len(chosen)} {split} samples", ("class", "share"), rows)


def _dataset_name(job: Job) -> str:
    """The chosen `dataset` option, or the class's name if only `dataset._target_` gives one."""
    option: str = job.summary["dataset"]
    return type(job.dm).__name__ if option == "none" else option


def _describe_workers(summary: dict[str, Any]) -> str:
    count, kind = summary["num_workers"], summary["worker_type"]
    if count == 0:
        return "no workers"
    if count > 1:
        kind = {"thread": "threads", "process": "processes"}[kind]
    return f"{count} worker {kind}, because {summary['worker_type_reason']}."


def _steer_curtains(job: Job) -> None:
    curtain = getattr(job.dm, "curtain", None)
    if curtain and sensing.follows_model(curtain):
        if job.config["ckpt_path"] or job.config["init_from"]:
            model = make_model(job)
            load_weights(job, model)
            curtain.net = model
        else:
            warn(f"{sensing.NO_MODEL} Give ckpt_path to use a trained model.")


def _splits(dm: DataModule) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for split in dict.fromkeys((*dm.splits, "test")):
        sources = dm.catalog.sources(split) if split in dm.splits else dm.catalog.listed(split)
        counts = {source.name: source.size for source in sources if len(source.index)}
        if split == "train":
            batches = dm.loaders.order().steps
        else:
            batches = sum(map(len, dm.loaders.evaluation(split))) if split in dm.splits else 0
        if counts:
            origin = dm.catalog.provider(split).origin(split)
            parts = ", ".join(f"{name} {count}" for name, count in counts.items() if name)
            facts[split] = {
                "samples": sum(counts.values()),
                "batches": batches,
                "origin": f"{origin} ({parts})" if parts else origin,
            }
    return facts


def _readings(dm: DataModule) -> dict[str, str]:
    """The layout that was recognised in each user's folder, by the dataset's setting name."""
    catalogs = (dm.catalog, dm.catalog.provider(dm.splits[-1]))
    listings = (part.listing for each in catalogs for part in each.datasets().values())
    return {one.where: one.reader.reading for one in listings if hasattr(one.reader, "reading")}


def _layout(value: Any) -> dict[str, Any]:
    if isinstance(value, torch.Tensor):
        return {"shape": list(value.shape), "dtype": str(value.dtype).removeprefix("torch.")}
    shape = [len(value)] if hasattr(value, "__len__") else []
    return {"shape": shape, "dtype": type(value).__name__}
