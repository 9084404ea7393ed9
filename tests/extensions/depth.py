"""A task of one's own: a depth for each pixel."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from densefeed.datamodules import ImageDataModule, ImagePipeline, ImageSample, Reader, Record, Role
from densefeed.formats import decode_image, decode_npy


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


class DepthDataModule(ImageDataModule):
    task = "depth"
    reader_class = DepthReader

    def make_pipeline(self):
        return DepthPipeline(**self.pipeline_settings())
