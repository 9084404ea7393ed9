"""Converts batches and predictions to and from the formats of OpenPCDet."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from densefeed.datamodules.lidar.collation import CloudRow
from densefeed.errors import ConfigError
from densefeed.samples import Array


def as_openpcdet(batch: dict[str, Any], parts: Sequence[CloudRow]) -> dict[str, Any]:
    """Convert boxes and voxels to float32, as OpenPCDet's `load_data_to_gpu` does."""
    if "boxes" in batch:
        moving = [batch.pop("box_velocities")] if "box_velocities" in batch else []
        columns = [batch.pop("boxes"), *moving, batch.pop("box_classes")[..., None]]
        batch["gt_boxes"] = np.concatenate(columns, -1, dtype=np.float32)
    for key in batch.keys() & {"voxel_coords", "voxel_num_points"}:
        batch[key] = batch[key].astype(np.float32)
    samples = [part.sample for part in parts]
    sizes = [sample.image_size for sample in samples]
    if None not in sizes:
        batch["image_shape"] = np.array(sizes, np.int32)
    if all(sample.camera is not None for sample in samples):
        batch["calib"] = [Calibration(np.asarray(sample.camera)) for sample in samples]
    ids = [sample.id for sample in samples]
    metadata = [{"token": each} for each in ids]
    return batch | {"frame_id": ids, "metadata": metadata, "batch_size": len(parts)}


class Calibration:
    """A KITTI frame's calibration, with OpenPCDet's names. "rect" is the rectified camera's frame.

    This is not a dataclass, because Lightning would move a dataclass's fields to the device.

    Attributes:
        P2: float32 [3,4], from rect to the image.
        R0: float32 [3,3], from the camera to rect.
        V2C: float32 [3,4], from the scan as it is stored to the camera.
    """

    def __init__(self, camera: Array) -> None:
        projection, rectifier, mount = camera.astype(np.float32)
        self.P2, self.R0, self.V2C = projection[:3], rectifier[:3, :3], mount[:3]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and all(
            map(np.array_equal, vars(self).values(), vars(other).values())
        )

    def lidar_to_rect(self, points: Array) -> Array:
        """Move [N,3] points from the scan's frame to rect."""
        return _moved(points, self.R0 @ self.V2C)

    def rect_to_lidar(self, points: Array) -> Array:
        """Move [N,3] points from rect to the scan's frame."""
        matrix = self.R0 @ self.V2C
        return np.asarray((points - matrix[:, 3]) @ np.linalg.inv(matrix[:, :3]).T)

    def rect_to_img(self, points: Array) -> tuple[Array, Array]:
        """Return pixels [N,2] and depths [N]. As in OpenPCDet, it divides by the depth in rect."""
        seen = _moved(points, self.P2)
        return seen[:, :2] / points[:, 2:], seen[:, 2] - self.P2[2, 3]

    def lidar_to_img(self, points: Array) -> tuple[Array, Array]:
        return self.rect_to_img(self.lidar_to_rect(points))


def _moved(points: Array, matrix: Array) -> Array:
    return np.asarray(points @ matrix[:, :3].T + matrix[:, 3])


def openpcdet_dataset(dm: Any) -> SimpleNamespace:
    """Return the `dataset` argument for OpenPCDet's `build_network`."""
    voxels = dm.voxels
    bounds = voxels.range if voxels else dm.point_range
    if not bounds:
        raise ConfigError("OpenPCDet's models need a range. Set voxels, or point_range.")
    return SimpleNamespace(
        class_names=list(dm.class_names),
        point_feature_encoder=SimpleNamespace(num_point_features=dm.num_point_features),
        point_cloud_range=np.array(bounds, np.float32),
        voxel_size=voxels and list(voxels.size),
        grid_size=voxels and np.array(voxels.grid, np.int64),
        depth_downsample_factor=None,
    )


def as_prediction(found: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert one of OpenPCDet's `pred_dicts` to densefeed's keys. Other mappings are unchanged."""
    if not found.keys() >= {"pred_boxes", "pred_labels", "pred_scores"}:
        return found
    boxes = found["pred_boxes"]
    ours = {"boxes": boxes, "classes": found["pred_labels"], "scores": found["pred_scores"]}
    if tuple(getattr(boxes, "shape", ()))[1:] == (9,):  # The last two columns are vx and vy.
        ours |= {"boxes": boxes[:, :7], "velocities": boxes[:, 7:]}
    return ours
