"""Class-balanced sampling counts the boxes that CenterPoint's does."""

import json

from densefeed.datamodules import NuScenesDataModule
from tests.support import nuscenes_tree


def test_a_box_with_no_point_does_not_put_its_frame_in_a_class_list(tmp_path):
    def epoch_length(name, points):
        root = nuscenes_tree.write(tmp_path / name)
        path = root / "v1.0-mini/sample_annotation.json"
        boxes = json.loads(path.read_text())
        next(box for box in boxes if box["instance_token"].endswith("-car")).update(points)
        path.write_text(json.dumps(boxes))
        settings = {"classes": ["car"], "mode": "train_noval", "batch_size": 1, "num_workers": 0}
        return len(
            NuScenesDataModule(root=root, class_balanced=True, **settings).train_dataloader()
        )

    assert epoch_length("radar", {"num_lidar_pts": 0, "num_radar_pts": 1}) == 6
    assert epoch_length("empty", {"num_lidar_pts": 0}) == 5
