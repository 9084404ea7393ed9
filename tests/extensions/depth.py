"""A task of one's own: a depth for each pixel."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from densefeed.datamodules import (
    ImageDataModule,
    ImagePipeline,
    ImageSample,
    Reader,
    Record,
    Role,
    Scorer,
    Task,
)
from densefeed.formats import decode_image, decode_npy
from densefeed.metrics import Scores


@dataclass
class DepthSample(ImageSample):
    depth: np.ndarray | None = None

    fills: ClassVar = {"depth": np.nan}


class DepthReader(Reader):
    def roles(self):
        return {"image": Role(decode_image), "depth": Role(decode_npy, needed="labelled")}

    def labelled_records(self, tree):
        for name, path in tree.by_stem("", r"\.png").items():
            yield Record(name, {"image": path, "depth": f"{name}.npy"})


class DepthPipeline(ImagePipeline):
    def read(self, files):
        depth = files.read("depth") if files.has("depth") else None
        return DepthSample((files.read("image"),), depth)

    def save(self, result, files, folder, submission):
        folder.mkdir(parents=True, exist_ok=True)
        np.save(path := folder / f"{files.record.id}.npy", result)
        return path


class DepthScores(Scores):
    headline = "mae"

    def update(self, id, prediction, depth):
        errors = np.abs(prediction - depth)[np.isfinite(depth)]
        self.keep(id, errors.sum(), errors.size)

    def compute(self):
        _, entries = self.kept()
        total, pixels = np.sum(entries, axis=0)
        return {"mae": float(total / pixels)}


class DepthScorer(Scorer):
    label_role = "depth"

    def new_scores(self):
        return DepthScores()

    def truth(self, files):
        return {"depth": files.read("depth")}

    def saved_names(self, record):
        return [f"{record.id}.npy"]

    def from_file(self, data, path, *_):
        return decode_npy(data, path)


class DepthTask(Task):
    def scorers(self, pipeline):
        return [DepthScorer()]


class DepthDataModule(ImageDataModule):
    task = "depth"
    task_object = DepthTask()
    reader_class = DepthReader

    def make_pipeline(self):
        return DepthPipeline(**self.pipeline_settings())
