"""`command=score`: scores saved predictions against the dataset's labels."""

import math
from dataclasses import dataclass

from densefeed.catalog.splits import Split
from densefeed.datamodules.scoring.base import require_figure
from densefeed.datamodules.scoring.numbering import Numbering
from densefeed.datamodules.scoring.reading import SavedPredictions
from densefeed.errors import ConfigError, DataError, counted, some, suggest, warn
from densefeed.loading.pipeline import Source
from densefeed.metrics import KittiScores, SegmentationScores
from densefeed.metrics.base import Scores
from densefeed.metrics.kitti import SWAPPED_SIZES
from densefeed.pictures.confusion import draw_confusion
from densefeed.settings import Natural
from densefeed.storage.derived import cache_folder
from densefeed.storage.locations import store_at
from densefeed.storage.writing import Destination, confined_to, replacing
from densefeed.study.job import Command, Job
from densefeed.study.metric import DEFAULT_METRIC, direction_by_name
from densefeed.terminal import say, show_table, with_progress


@dataclass
class Score(Command):
    """Reads only the label files and `prediction_dir`. With `mode=test` it scores the test set.

    Attributes:
        worst: How many of the worst samples to list.
        numbering: How the files number their classes. None works it out from the labels.
    """

    worst: Natural = 10
    numbering: Numbering | None = None

    def run(self, job: Job) -> None:
        if not (folder := job.dm.prediction_dir):
            raise ConfigError("command=score needs the predictions' folder: prediction_dir=...")
        for name in ("ckpt_path", "init_from"):
            if job.config[name]:
                warn(f"{name} has no effect: command=score uses no model.")
        if job.dm.corrupt:
            warn("corrupt has no effect: command=score reads no images. Give it to predict.")
        split: Split = "test" if job.dm.mode == "test" else "val"
        start = "test/" if split == "test" else ""
        sources = _labelled_sources(job, split)
        store = store_at(folder, cache_folder(job.dm.cache_dir))
        saved = SavedPredictions(store, job.dm.task_object, sources, self.numbering)
        saved.board.group_by_scene(job.dm.catalog, split)
        job.summary |= {"missing_predictions": saved.missing, "extra_predictions": saved.extra}
        if saved.extra:
            advice = "mode=val_notrain scores all labelled samples."
            if job.dm.mode in ("val_notrain", "test"):
                advice = "Check that the dataset's settings choose the same samples."
            kind = "test" if split == "test" else "validation"
            warn(
                f"{folder} has {counted(len(saved.extra), 'file')} of no {kind} sample:"
                f" {some(saved.extra)}. Such files are not scored. {advice}"
            )
        if missing := [f"{sample} ({name})" for sample, name in saved.missing.items()]:
            boxes = any(name.endswith(".txt") for name in saved.missing.values())
            empty = " A frame with no boxes needs an empty file." if boxes else ""
            raise DataError(
                f"{folder} lacks the predictions of {counted(len(missing), 'sample')}:"
                f" {some(missing)}. Add them, or list the samples in dataset.exclude.{empty}"
            )
        for _ in with_progress(saved.count(), len(saved), "Scoring"):
            pass
        job.summary |= {"metrics": {}, "worst": {}}
        job.summary["scored_on"] = [f"{s.size} samples {s.index.digest()}" for s in sources]
        origin = job.dm.catalog.provider(split).origin(split)
        say(f"Scored {counted(len(saved), 'sample')}, from {origin}")
        for (prefix, _), scores in saved.board.scores.items():
            if scores.update_called:
                self._report(job, start + prefix, scores)
        figures = job.summary["metrics"]
        headline = next(start + n for n in saved.board.headlines if start + n in figures)
        job.summary[DEFAULT_METRIC] = headline
        if split == "test":
            ranked = (pair for each in saved.board.scores.values() for pair in each.worst(1))
            # Incomplete predictions give NaN too, but `_report` has already warned of them.
            if not any(math.isinf(value) for _, value in ranked):
                require_figure(headline, figures[headline])
            if overlap := job.dm.catalog.kept_overlap(split):
                job.summary["overlap"] = overlap
        name = job.config["metric"] or headline
        if name not in figures:
            raise ConfigError(f"metric is {name}, which is not a figure. {suggest(name, figures)}")
        job.summary["metric"] = {"name": name, "value": figures[name]}
        if better := direction_by_name(name):
            job.summary["metric"]["better"] = better

    def _report(self, job: Job, prefix: str, scores: Scores) -> None:
        if isinstance(scores, KittiScores) and scores.has_swapped_sizes():
            raise DataError(f"{job.dm.prediction_dir} cannot be scored. {SWAPPED_SIZES}")
        job.summary["metrics"] |= {prefix + name: value for name, value in scores.compute().items()}
        header, *rows = scores.table()
        show_table(f"Scores of {prefix[:-1]}" if prefix else "Scores", header, rows)
        ranked, figure = scores.worst(None), scores.sample_figure
        if incomplete := [name for name, value in ranked if math.isinf(value)]:
            warn(
                f"The predictions for {some(incomplete)} are unknown at labelled pixels, so figures"
                " that include them are NaN. Predict every pixel, with crop=none."
            )
        if worst := ranked[: self.worst]:
            job.summary["worst"][prefix + figure] = dict(worst)
            show_table("Worst samples", ("id", figure), [(n, f"{v:.4g}") for n, v in worst])
        if isinstance(scores, SegmentationScores):
            if unlabelled := (counts := scores.confusion())[:, -1].sum():
                warn(
                    f"The predictions give no class for {unlabelled:,} labels: each is a miss. If"
                    " they do have a class there, check command.numbering."
                )
            picture = job.folder / prefix / "confusion.png"
            with confined_to(Destination(job.folder, "hydra.run.dir")), replacing(picture) as path:
                draw_confusion(counts, scores.class_names).save(path, "PNG")
            say(f"Confusion matrix: {picture}")


def _labelled_sources(job: Job, split: Split) -> list[Source]:
    """The split's data, whose images and scans may be absent."""
    provider = job.dm.catalog.provider(split)
    for dataset in provider.datasets().values():
        dataset.listing.labels_suffice = True
    job.dm.catalog.require_scorable(split)
    if not (sources := [source for source in job.dm.catalog.listed(split) if len(source.index)]):
        advice = provider.empty_advice("val") or "Use mode=val_notrain to score all of them."
        raise DataError(f"There are no val samples. {advice}")
    return sources
