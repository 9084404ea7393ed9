"""Converts image batches to the keys and conventions of Hugging Face and of ptlflow.

Neither library normalises a batch on the device, so these formats are normalised in the loader.
"""

from collections.abc import Collection

import torch

from densefeed.errors import ConfigError
from densefeed.samples import Batch

_HUGGINGFACE_KEYS = {"image": "pixel_values", "label": "labels"}
_IMAGE_KEYS = ("pixel_values", "image_strong", "partner_image", "images", "images_strong")
_PTLFLOW_KEYS = {
    "flow": "flows",
    "valid": "valids",
    "occluded": "occs",
    "flow_backward": "flows_b",
    "valid_backward": "valids_b",
}


def as_huggingface(finished: Batch) -> Batch:
    """`pixel_values` is float32 [B,C,H,W], and `labels` is int64 [B,H,W]."""
    return {_HUGGINGFACE_KEYS.get(key, key): value for key, value in finished.items()}


def as_ptlflow(finished: Batch, parts: Collection[str]) -> Batch:
    """`images` is BGR [B,N,3,H,W], `flows` [B,N-1,2,H,W] and `valids` [B,N-1,1,H,W], in float32.

    `meta` has a list for each of its keys. Its `dataset_name`, under which ptlflow logs, is the
    sample's part among a mixture's `parts`, or else "flow".
    """
    batch = dict(finished)
    count, frames, channels, *size = batch["images"].shape
    if channels != 3:
        raise ConfigError(
            f"batch_format is ptlflow, whose models take 3 channels, but the frames have"
            f" {channels}. Choose three with dataset.bands."
        )
    for key in batch.keys() & _IMAGE_KEYS:
        batch[key] = batch[key].flip(-3)
    for ours, theirs in _PTLFLOW_KEYS.items():
        if ours in batch:
            batch[theirs] = batch.pop(ours).float().reshape(count, frames - 1, -1, *size)
    prefixes = (sample_id.partition("/")[0] for sample_id in batch["id"])
    batch["meta"] = {
        "dataset_name": [prefix if prefix in parts else "flow" for prefix in prefixes],
        "is_seq_start": [True] * count,  # so that no model carries state over to an unrelated pair
    }
    return batch


def with_images_as(batch: Batch, dtype: torch.dtype) -> Batch:
    """Give images that are already normalised the float type of the model's inputs."""
    keys = [key for key in batch.keys() & _IMAGE_KEYS if batch[key].is_floating_point()]
    return batch | {key: batch[key].to(dtype) for key in keys}
