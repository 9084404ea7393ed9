"""Small exports of labelling tools, each with one rectangle in a 24x32 photo."""

import json
import zlib

import numpy as np

from densefeed.datamodules import SegmentationFolderDataModule
from tests.support.trees import save

RECTANGLE = np.zeros((24, 32), "u1")
RECTANGLE[4:12, 8:20] = 1
CORNERS = np.array([[8, 4], [20, 4], [20, 12], [8, 12]])
FRACTIONS = (CORNERS / [32, 24]).ravel().tolist()
YOLO_ROW = " ".join(map(str, [0, *FRACTIONS]))


def pixels(name):
    """A photo that differs for each name."""
    return np.random.default_rng(zlib.crc32(name.encode())).integers(
        256, size=(24, 32, 3), dtype="u1"
    )


def module(root, **settings):
    usual = {"mode": "val_notrain", "num_workers": 0, "eval_batch_size": 1}
    return SegmentationFolderDataModule(root=root, **usual | settings)


def labels(root, **settings):
    batches = module(root, **settings).val_dataloader()
    return {batch["id"][0]: batch["label"][0].numpy() for batch in batches}


def split_ids(root, **settings):
    catalog = module(root, mode="train_with_val", **settings).catalog
    parts = (catalog.listed(split) for split in ("train", "val", "test"))
    return [[name for source in part for name in source.index.ids()] for part in parts]


def files(root, *paths, mask=RECTANGLE):
    """A photo for each JPEG, and the rectangle for each PNG or text file."""
    for path in paths:
        save(root / path, {"jpg": pixels(path), "png": mask, "txt": YOLO_ROW}[path[-3:]])
    return root


def coco(root, *changes, image=None, path="labels.json", photo="a.jpg"):
    """A COCO file with one annotation of the rectangle for each of `changes`."""
    usual = {"id": 7, "image_id": 1, "category_id": 1, "bbox": [8, 4, 12, 8], "iscrowd": 0}
    usual["segmentation"] = [CORNERS.ravel().tolist()]
    file = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 24, "width": 32} | (image or {})],
        "categories": [{"id": 1, "name": "rust"}],
        "annotations": [usual | change for change in changes],
    }
    save(root / path, json.dumps(file))
    return files(root, photo)


def labelme(path, *names, points=((8, 4), (19, 4), (19, 11), (8, 11))):
    shapes = [{"label": name, "points": points} for name in names]
    save(path, json.dumps({"shapes": shapes, "imageHeight": 24, "imageWidth": 32}))
    save(path.with_suffix(".jpg"), pixels(path.stem))
