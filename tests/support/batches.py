"""Ways to compare batches and to check them, apart from densefeed's own code."""

import hashlib

import numpy as np
import torch
from scipy.ndimage import map_coordinates


def fingerprints(batch):
    """One digest for each row, over every key."""
    return [
        hashlib.sha1(
            b"".join(
                _bytes(value[row]) if torch.is_tensor(value) else value[row].encode()
                for value in batch.values()
            )
        ).hexdigest()
        for row in range(len(batch["id"]))
    ]


def stream(loader, epochs=1):
    return [mark for _ in range(epochs) for batch in loader for mark in fingerprints(batch)]


def first(loader):
    return next(iter(loader))


def warp_error(batch, row=0, gain=1):
    """Mean absolute difference between frame 1 and frame 2 warped by `gain` times the flow."""
    images, flow = batch["images"][row].double().numpy(), batch["flow"][row].numpy()
    y, x = np.indices(flow.shape[1:])
    target = [y + gain * flow[1], x + gain * flow[0]]
    outside = map_coordinates(batch["padding"][row, 1].double().numpy(), target, order=1, cval=1)
    counted = batch["valid"][row].numpy() & (outside == 0)
    warped = np.stack([map_coordinates(plane, target, order=1) for plane in images[1]])
    return np.abs(warped - images[0])[:, counted].mean()


def _bytes(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().tobytes()
