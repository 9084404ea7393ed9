"""A task of your own: a height for each pixel, scored by its mean absolute error."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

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
from densefeed.transforms import RandomCrop


@dataclass
class HeightSample(ImageSample):
    height: np.ndarray | None = None

    fills: ClassVar = {"height": np.nan}


class HeightReader(Reader):
    def roles(self):
        return {"image": Role(decode_image), "height": Role(decode_npy, needed="labelled")}

    def labelled_records(self, tree):
        for name, image in tree.by_stem("", r"\.png").items():
            yield Record(name, {"image": image, "height": f"{name}.npy"})


class HeightPipeline(ImagePipeline):
    def read(self, files):
        height = files.read("height") if files.has("height") else None
        return HeightSample((files.read("image"),), height)


class HeightScores(Scores):
    headline = "mae"  # the run's metric

    def update(self, id, prediction, height):
        errors = np.abs(prediction - height)[np.isfinite(height)]
        self.keep(id, errors.sum(), errors.size)

    def compute(self):
        _, entries = self.kept()  # the ids and entries of all ranks
        total, pixels = np.sum(entries, axis=0)
        return {"mae": float(total / pixels)}


class HeightScorer(Scorer):
    label_role = "height"

    def new_scores(self):
        return HeightScores()

    def truth(self, files):  # the other arguments of update
        return {"height": files.read("height")}

    def saved_names(self, record):  # where command=score looks in prediction_dir
        return [f"{record.id}.npy"]

    def from_file(self, data, path, *_):
        return decode_npy(data, path)


class HeightTask(Task):
    def scorers(self, pipeline):
        return [HeightScorer()]


class HeightDataModule(ImageDataModule):
    task = "height"
    reader_class = HeightReader
    task_object = HeightTask()

    def make_pipeline(self):
        return HeightPipeline(**self.pipeline_settings())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        for number in range(10):
            Image.new("RGB", (48, 32), (number, 0, 0)).save(Path(root, f"{number}.png"))
            np.save(Path(root, f"{number}.npy"), np.ones((32, 48), np.float32))
        dm = HeightDataModule(root=root, crop=RandomCrop((16, 16)), batch_size=2, num_workers=0)
        print(list(next(iter(dm.train_dataloader()))["height"].shape))
