"""The numbers are those of OpenPCDet's tools/cfgs/kitti_models/pointpillar.yaml."""

import numpy as np

from tests.support.plain_lidar import first, load


def test_the_anchors_and_voxels_are_openpcdets(real_kitti):
    dm = load(real_kitti, "experiment=openpcdet_pointpillars")
    assert dm.class_names == ("Car", "Pedestrian", "Cyclist")
    assert dm.anchor_shape == (6, 248, 216)
    anchors = dm.anchors.numpy().reshape(3, 2, 248, 216, 7)
    assert np.allclose(anchors[0, 0, 0, :, 0], np.arange(216) * 69.12 / 215, atol=1e-5)
    assert np.allclose(anchors[0, 0, :, 0, 1], np.arange(248) * 79.36 / 247 - 39.68, atol=1e-5)
    corner = anchors[:, :, 0, 0]
    assert np.allclose(corner[:, 0, 2] - corner[:, 0, 5] / 2, [-1.78, -0.6, -0.6])
    assert np.allclose(corner[..., 6], [0, 1.57])
    batch = first(dm.train_dataloader())
    assert batch["voxels"].shape[1:] == (32, 4) and len(batch["id"]) == 4
    assert batch["anchors_mask"].all() and batch["anchor_labels"].max() > 0


def test_objects_are_pasted_whatever_the_scene_has_already(real_kitti):
    words = ("experiment=openpcdet_pointpillars", "aug.paste.up_to={Car:1}")
    pasted = []
    for more in ((), ("aug.paste.count_present=true",)):
        batch = first(load(real_kitti, *words, *more).train_dataloader())
        has_car = ((batch["box_classes"] == 1) & ~batch["box_pasted"]).any(1)
        pasted.append(int(batch["box_pasted"][has_car].sum()))
    assert pasted[0] > 0 == pasted[1]
