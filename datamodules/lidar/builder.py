"""`build`, which makes a loader from a dataset, a voxeliser and anchors, as SECOND's does."""

import dataclasses
from typing import Any

from densefeed.datamodules.lidar.base import LidarDataModule
from densefeed.errors import ConfigError
from densefeed.loading.loaders import Loader
from densefeed.transforms.lidar import AnchorTargets, Voxelizer


def build(
    dataset: LidarDataModule,
    training: bool,
    voxel_generator: Voxelizer | None,
    target_assigner: AnchorTargets | None = None,
    *,
    net: Any = None,
    multi_gpu: bool = False,
    generate_anchors_cache: bool = True,
    segmentation: bool = False,
    bcl_keep_voxels: int | None = None,
    seg_keep_points: int | None = None,
    points_per_voxel: int | None = None,
) -> Loader:
    """Return the training or evaluation loader of a copy of `dataset`, with these settings.

    Batches are in SECOND's format unless the dataset has a `batch_format`.
    `voxel_generator` and `target_assigner` are the settings `voxels` and `targets`. `net` is
    `curtain.net`, `multi_gpu` is `voxels.padded`, and `generate_anchors_cache=False` gives no
    targets. `bcl_keep_voxels` applies only if `segmentation` is off. See docs/moving.md.
    """
    changes: dict[str, Any] = {"padded": True} if multi_gpu else {}
    if points_per_voxel is not None:
        changes["points_per_voxel"] = points_per_voxel
    if voxel_generator is None and changes:
        raise ConfigError(
            "multi_gpu and points_per_voxel need a voxel_generator. Give a Voxelizer."
        )
    curtain = dataset.curtain
    if curtain and net is not None:
        curtain = dataclasses.replace(curtain, net=net)
    for_points = bcl_keep_voxels is not None and not segmentation
    module = dataclasses.replace(
        dataset,
        curtain=curtain,
        classes=dataset.classes or (target_assigner and tuple(target_assigner.anchors)) or None,
        voxels=voxel_generator and dataclasses.replace(voxel_generator, **changes),
        targets=target_assigner if generate_anchors_cache and not for_points else None,
        segmentation=segmentation,
        seg_keep_points=None if for_points else seg_keep_points,
        bcl_keep_voxels=bcl_keep_voxels if for_points else None,
        batch_format=dataset.batch_format or "second",
    )
    module.prepare_data()
    module.setup()
    loader = module.train_dataloader() if training else module.predict_dataloader()
    if isinstance(loader, list):
        raise ConfigError("build returns one loader, but val_dataset has several parts. Give one.")
    return loader
