"""`command=inspect`: what the data is, what happens to it, and how it looks."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from densefeed.checks.throughput import measure
from densefeed.commands.tasks import task_of
from densefeed.datamodules import DataModule
from densefeed.datamodules.lidar import sensing
from densefeed.errors import warn
from densefeed.pictures.preview import Epoch, Preview, picture, spread
from densefeed.pictures.sheet import Shot
from densefeed.settings import Count, Natural
from densefeed.study.job import Command, Job
from densefeed.terminal import say, show_table
from densefeed.training.assembly import make_model

_SECONDS_TIMED = 1.0
_SAMPLES_FOR_SHARES = 200


@dataclass
class Inspect(Command):
    """With a `position` or an `id`, it replays that one training sample of `epoch`."""

    samples: Count = 4
    epoch: Epoch = 0
    position: Natural | None = None
    id: str | None = None

    def run(self, job: Job) -> None:
        _steer_curtains(job)
        self.survey(job)
        summary = job.summary
        rows = [
            (name, s["samples"], s["batches"] or "", s["origin"])
            for name, s in summary["splits"].items()
        ]
        title = f"{summary['dataset']}: {summary['task']}, mode={job.dm.mode}"
        show_table(title, ("split", "samples", "batches", "from"), rows)
        for name, reading in summary.get("recognised", {}).items():
            say(f"Recognised {name} as {reading}")
        shapes = [(key, v["shape"], v["dtype"]) for key, v in summary["batch"].items()]
        show_table(
            f"A {job.dm.splits[0]} batch, as the loader yields it",
            ("key", "shape", "dtype"),
            shapes,
        )
        show_table("Steps", ("name", "step"), summary["steps"].items() or [("none", "")])
        self._show_class_shares(job)
        if replay := summary.get("replay"):
            title = (
                f"Drawn for {replay['id']} (epoch {replay['epoch']}, position {replay['position']})"
            )
            drawn = [
                (n, json.dumps(p, default=str))
                for view in replay["params"]
                for n, p in view.items()
            ]
            show_table(title, ("step", "parameters"), drawn)
        say(f"\n{summary['samples_per_second']:,.0f} samples/s with {_workers_in_words(summary)}")
        say(f"Preview: {job.folder / 'preview.png'}")

    def survey(self, job: Job) -> None:
        """Write `preview.png`, and add the data's facts to the summary."""
        dm = job.dm
        dm.prepare_data()
        dm.setup()
        shots = self._shots(dm)
        choices = [w for w in job.summary["overrides"] if re.match(r"(?!dataset=)[^.=]*=", w)]
        title = " ".join([job.summary["dataset"], *choices])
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
            place = {"epoch": self.epoch, "position": shots[0].key.position}
            job.summary["replay"] = {
                "id": shots[0].batch["id"][0],
                **place,
                "params": shots[0].params,
            }

    def _shots(self, dm: DataModule) -> list[Shot]:
        return Preview(self.samples, self.epoch, self.position, self.id).shots(dm)

    def _show_class_shares(self, job: Job) -> None:
        dm, count, split = job.dm, task_of(job.dm).count_classes, job.dm.splits[0]
        if count is None or split == "test":
            return
        names, sources = dm.class_names, dm.catalog.sources(split)  # type: ignore[attr-defined]
        chosen = spread(dm, split, _SAMPLES_FOR_SHARES)
        samples = (sources[s].read(sources[s].index[r], dm.loaders.cache) for s, r in chosen)
        totals = np.sum([count(sample)[: len(names)] for sample in samples], axis=0)
        shares = dict(zip(names, (totals / max(totals.sum(), 1)).tolist(), strict=True))
        job.summary["class_shares"] = {"samples": len(chosen), "shares": shares}
        rows = [(name, f"{share:.2%}") for name, share in shares.items() if share]
        if absent := [name for name, share in shares.items() if not share]:
            rows.append(
                (", ".join(absent) if len(absent) <= 3 else f"{len(absent)} others", "none")
            )
        show_table(f"Class shares in {len(chosen)} {split} samples", ("class", "share"), rows)


def _workers_in_words(summary: dict[str, Any]) -> str:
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
            curtain.net = make_model(job, trained=True)
        else:
            warn(f"{sensing.NO_MODEL} Give ckpt_path to see a model's.")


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
    """What each folder of a user's own was taken for, by the setting that names it."""
    catalogs = (dm.catalog, dm.catalog.provider(dm.splits[-1]))
    listings = (part.listing for each in catalogs for part in each.datasets().values())
    return {own.where: own.reader.reading for own in listings if hasattr(own.reader, "reading")}


def _layout(value: Any) -> dict[str, Any]:
    if isinstance(value, torch.Tensor):
        return {"shape": list(value.shape), "dtype": str(value.dtype).removeprefix("torch.")}
    return {
        "shape": [len(value)] if hasattr(value, "__len__") else [],
        "dtype": type(value).__name__,
    }
