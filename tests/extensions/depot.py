"""A LiDAR dataset of one's own: points as text, and boxes as JSON."""

import json
from dataclasses import dataclass

import numpy as np

from densefeed.datamodules import LidarDataModule, LidarReader, Record, Role


def decode_points(data, path):
    return np.loadtxt(data.decode().splitlines(), np.float32, delimiter=",", ndmin=2)


def decode_objects(data, path, class_names):
    numbers = {name: number for number, name in enumerate(class_names, start=1)}
    return np.array([[*each["box"], numbers.get(each["kind"], 0)] for each in json.loads(data)])


@dataclass(frozen=True, kw_only=True)
class DepotReader(LidarReader):
    sensor: str

    markers = ("drives",)

    def roles(self):
        return {"scan": Role(decode_points), "labels": Role(decode_objects, needed="labelled")}

    def default_classes(self, samples):
        return ["pallet", "forklift"]

    def labelled_records(self, tree):
        for drive in tree.folders("drives"):
            for name, scan in tree.by_stem(f"drives/{drive}/{self.sensor}", r"\.csv").items():
                files = {"scan": scan, "labels": f"drives/{drive}/objects/{name}.json"}
                yield Record(f"{drive}/{name}", files, scene=drive)


@dataclass(kw_only=True, eq=False)
class DepotDataModule(LidarDataModule):
    sensor: str = "roof"

    reader_class = DepotReader
