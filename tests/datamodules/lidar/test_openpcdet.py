"""What OpenPCDet reads of a batch and of a dataset, and its predictions' way back."""

import numpy as np
import pytest
import torch

from densefeed import ConfigError
from densefeed.datamodules.lidar import openpcdet_dataset
from densefeed.datamodules.lidar.openpcdet import as_prediction
from tests.support.decoding import read_labels
from tests.support.plain_lidar import assert_same, first, load

WORDS = ("batch_format=openpcdet", "mode=val_notrain", "batch_size=8")


def test_the_calibration_takes_real_boxes_to_their_label_lines(real_kitti):
    dm = load(real_kitti, *WORDS, "dataset.classes=[Car]")
    batch = dm.to_device(first(dm.val_dataloader()), "cpu")
    assert batch["metadata"] == [{"token": frame} for frame in batch["frame_id"]]
    for frame, boxes, calib in zip(batch["id"], batch["gt_boxes"], batch["calib"], strict=True):
        text = (real_kitti / f"training/label_2/{frame}.txt").read_text()
        cars = [line.split()[1:] for line in text.splitlines() if line.startswith("Car")]
        labels = np.array(cars, float).reshape(-1, 14)
        boxes = boxes[: len(labels)].numpy()
        feet = boxes[:, :3] - boxes[:, 5:6] * (0, 0, 0.5)
        np.testing.assert_allclose(calib.lidar_to_rect(feet), labels[:, 10:13], atol=0.02)
        np.testing.assert_allclose(calib.rect_to_lidar(labels[:, 10:13]), feet, atol=0.02)
        pixels, depths = calib.lidar_to_img(boxes[:, :3])
        within = (labels[:, 3:5] < pixels) & (pixels < labels[:, 5:7])
        assert within[labels[:, 0] == 0].all() and depths == pytest.approx(labels[:, 12], abs=0.05)


def test_pred_dicts_are_saved_as_they_are(streets, tmp_path):
    dm = load(streets, *WORDS, "num_workers=1", "worker_type=process")
    batch = first(dm.val_dataloader())
    assert_same(batch, first(load(streets, *WORDS).val_dataloader()))
    true = [boxes[boxes[:, -1] > 0] for boxes in batch["gt_boxes"]]
    found = [
        {"pred_boxes": t[:, :7], "pred_labels": t[:, -1].long(), "pred_scores": torch.ones(len(t))}
        for t in true
    ]
    path = dm.write_predictions(batch, found, tmp_path)[0]
    saved = np.loadtxt(path, usecols=range(8, 15))
    labels = read_labels(streets / "training/label_2" / path.name)[1]
    np.testing.assert_allclose(saved, labels[:, :7], atol=0.011)


def test_nine_values_are_a_box_and_its_velocity():
    found = as_prediction({"pred_boxes": np.arange(9)[None], "pred_labels": 1, "pred_scores": 1})
    assert found["boxes"].shape == (1, 7) and found["velocities"].tolist() == [[7, 8]]


def test_what_its_models_read_of_a_dataset(streets):
    dataset = openpcdet_dataset(load(streets, "experiment=pointpillars_car", "targets=none"))
    assert dataset.class_names == ["Car"] and dataset.point_feature_encoder.num_point_features == 4
    assert dataset.grid_size.tolist() == [432, 496, 1] and dataset.voxel_size == [0.16, 0.16, 4]
    assert dataset.point_cloud_range == pytest.approx([0, -39.68, -3, 69.12, 39.68, 1])
    with pytest.raises(ConfigError, match="Set voxels, or point_range"):
        openpcdet_dataset(load(streets))
