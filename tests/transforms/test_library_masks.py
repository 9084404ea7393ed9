"""A transform of albumentations that writes to the mask changes the label."""

import random

import numpy as np
import pytest

from densefeed import ConfigError
from densefeed.datamodules import SyntheticFlowDataModule, SyntheticSegmentationDataModule
from densefeed.transforms import CenterCrop, LibraryTransform, Pad
from tests.support.rendering import PHOTO, rendered

A = pytest.importorskip("albumentations")

HOLES = {"num_holes_range": (2, 2), "hole_height_range": (5, 9), "hole_width_range": (5, 9)}


def replay(*aug):
    sizes = {"size": (32, 48), "crop": CenterCrop((24, 54)), "pad": Pad(16, align="center")}
    return SyntheticSegmentationDataModule(num_samples=8, aug=list(aug), **sizes).replay(0, 0)


@pytest.mark.parametrize(
    "transform",
    [
        A.CoarseDropout(**HOLES, fill_mask=255, p=1),
        A.GridDropout(fill_mask=0, p=1),
        A.MaskDropout(fill_mask=255, p=1),
        A.ConstrainedCoarseDropout(
            (2, 2), (0.5, 0.5), (0.5, 0.5), fill_mask=255, mask_indices=[1], p=1
        ),
        A.Erasing(fill_mask=255, p=1),
        A.XYMasking(num_masks_x=(1, 1), mask_x_length=(4, 8), fill_mask=255, p=1),
        A.PixelDropout(0.3, mask_drop_value=255, p=1),
        A.Compose([A.ToGray(), A.OneOf([A.CoarseDropout(**HOLES, fill_mask=255)], p=1)]),
        A.Lambda(mask=lambda mask, **_: mask // 2, name="merge", p=1),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_image_and_the_label_are_the_librarys_own(transform):
    before, after = replay().batch, replay(transform)
    inside = np.s_[4:28, 8:56]
    image, label = before["image"][0].permute(1, 2, 0).numpy(), before["label"][0].numpy()
    seeds = [params["seed"] for params in after.params[0].values() if "seed" in params]
    if isinstance(transform, A.Compose):  # its members share one stream, and so draw independently
        transform.set_random_state(np.random.default_rng(*seeds), random.Random(*seeds))
    else:
        transform.set_random_seed(*seeds)
    expected = transform(image=image[inside].copy(), mask=label[inside].copy())
    assert (expected["mask"] != label[inside]).any()
    image[inside], label[inside] = expected["image"], expected["mask"]
    np.testing.assert_array_equal(after.batch["label"][0], label)
    np.testing.assert_array_equal(after.batch["image"][0].permute(1, 2, 0), image)
    assert after.batch["padding"].equal(before["padding"])
    assert after.batch["transform"].equal(before["transform"])


def test_a_fill_that_the_labels_cannot_take_is_refused():
    with pytest.raises(ConfigError, match="flow has no mask"):
        SyntheticFlowDataModule(aug=[A.CoarseDropout(fill_mask=0)]).replay(0, 0)
    for fill in (-1, 0.5, 40, 300):
        with pytest.raises(ConfigError, match=r"fill_mask=.* a class number"):
            replay(A.CoarseDropout(fill_mask=fill, p=1))


def test_a_dropout_that_reads_the_mask_leaves_an_unlabelled_image_alone():
    step = LibraryTransform(A.MaskDropout(p=1))
    np.testing.assert_array_equal(rendered(step)[0][0], PHOTO)
