"""albumentations' geometric transforms as steps for segmentation."""

import copy

import cv2
import numpy as np
import pytest

from densefeed import ConfigError
from densefeed.datamodules import SyntheticFlowDataModule, SyntheticSegmentationDataModule
from densefeed.samples import FurtherMap, SegmentationSample, read_only
from densefeed.transforms import LibraryTransform, RandomZoom, View
from tests.support.batches import fingerprints, first

A = pytest.importorskip("albumentations")

Y, X = np.indices((60, 80))
LABEL = ((X // 20 + Y // 20) % 6).astype(np.uint8)
PICTURE = np.dstack([40 * LABEL, 3 * X + 10, 4 * Y + 10]).astype(np.uint8)

EXACT = [
    *(A.HorizontalFlip(p=1), A.D4(), A.RandomRotate90(), A.Transpose(p=1), A.RandomCrop(40, 50)),
    *(A.PadIfNeeded(70, 90), A.RandomGridShuffle((2, 2), p=1), A.CropNonEmptyMaskIfExists(40, 50)),
    A.Pad(6, border_mode=cv2.BORDER_REFLECT_101),
]
INTERPOLATED = [
    *(A.ElasticTransform(60, 6, p=1), A.GridDistortion(p=1), A.OpticalDistortion(0.3, p=1)),
    *(
        A.Perspective(p=1),
        A.Affine(0.8, rotate=30, fill=99, fill_mask=3, p=1),
        A.SafeRotate(20, p=1),
    ),
    *(A.Rotate(crop_border=True, p=1), A.ThinPlateSpline((0.02, 0.05), p=1), A.Resize(90, 100)),
    *(
        A.PiecewiseAffine((0.01, 0.02), p=1),
        A.GridElasticDeform((3, 3), 3, p=1),
        A.RandomResizedCrop((50, 50)),
    ),
    A.CropAndPad(percent=0.1),
]


def name_of(transform):
    return type(transform).__name__


def result_of(transform, seed=0, then=None):
    """The image [H,W,3], the label, a map of the source's x, and the padding."""
    further = {"x": FurtherMap(read_only(X, np.float32), np.nan, bilinear=True)}
    view = View(SegmentationSample((read_only(PICTURE),), read_only(LABEL), further=further))
    step = LibraryTransform(transform)
    step.check("aug.x", "segmentation")
    step.apply(view, {"seed": seed})
    if then:
        RandomZoom().apply(view, {"zoom": then})
    image, padding = np.empty((1, 3, *view.size), np.uint8), np.empty((1, *view.size), bool)
    spans = view.render_frames(False, image, padding)[0]
    xs = view.render_further("x", spans).values
    return image[0].transpose(1, 2, 0), view.render_map("label"), xs, padding[0]


@pytest.mark.parametrize("transform", EXACT + INTERPOLATED, ids=name_of)
def test_the_image_is_the_librarys_and_labels_maps_and_padding_follow(transform):
    image, label, xs, padding = result_of(transform, 3)
    own = copy.deepcopy(transform)
    own.set_random_seed(3)
    theirs = own(image=PICTURE, mask=LABEL)
    assert np.array_equal(label == 255, padding) and np.array_equal(np.isnan(xs), padding)
    if transform in EXACT:
        assert np.array_equal(image, theirs["image"])
        assert np.array_equal(label[~padding], theirs["mask"][~padding])
        assert np.array_equal(padding, ~theirs["image"].any(2))
    plain = cv2.morphologyEx(label, cv2.MORPH_GRADIENT, np.ones((9, 9))) == 0
    plain[:2] = plain[-2:] = plain[:, :2] = plain[:, -2:] = plain[padding] = False
    # A pixel is blended with its neighbours in the source, however far apart the warp moves them.
    plain &= (np.abs(xs % 20 - 9.5) < 8) & (np.abs((image[..., 2] - 10) / 4 % 20 - 9.5) < 8)
    assert plain.sum() > 200 and np.array_equal(image[plain, 0], 40 * label[plain])
    assert np.abs(image.astype(int) - theirs["image"])[plain].max() <= 1
    assert np.abs(image[..., 1] - (3 * xs + 10))[~padding].max() <= 1
    assert np.array_equal(image, result_of(transform, 3)[0])


def test_a_later_step_blends_no_position_with_the_padding():
    _, _, xs, padding = result_of(A.Affine(0.7, rotate=30, p=1), then=1.1)
    assert 0.2 < padding.mean() < 0.7 and np.nanmax(np.abs(np.diff(xs))) < 2


def test_a_container_runs_its_members_independently_and_as_often_as_the_library():
    flips = A.OneOf([A.HorizontalFlip(p=0.75), A.VerticalFlip(p=0.25)], p=0.5)
    pipeline = A.Compose([A.CenterCrop(20, 30), flips, A.InvertImg(p=0.5)])
    plain = PICTURE[20:40, 25:55]
    wanted = [each ^ ink for ink in (0, 255) for each in (plain, plain[:, ::-1], plain[::-1])]
    counts = np.zeros(6)
    step = LibraryTransform(pipeline)
    for seed in range(300):
        step.apply(view := View(SegmentationSample((read_only(PICTURE),))), {"seed": seed})
        view.bake()
        counts += [np.array_equal(view.sample.frames[0], each) for each in wanted]
    assert counts.sum() == 300
    assert np.abs(counts / 300 - np.tile([0.25, 0.1875, 0.0625], 2)).max() < 0.06


def test_one_or_other_runs_either_member():
    either = A.OneOrOther(A.HorizontalFlip(), A.VerticalFlip())
    assert LibraryTransform(either).p == 1
    assert {result_of(either, seed)[2][0, 0] for seed in range(8)} == {0, 79}


def test_batches_are_the_same_for_any_workers():
    pipeline = A.Compose([A.RandomCrop(24, 24), A.ElasticTransform(20, 4, p=1), A.RandomGamma()])
    batches = [
        first(
            SyntheticSegmentationDataModule(
                num_samples=8, size=(32, 48), batch_size=4, aug=[pipeline], num_workers=workers
            ).train_dataloader()
        )
        for workers in (0, 2)
    ]
    assert batches[0]["image"].shape == (4, 3, 24, 24)
    assert fingerprints(batches[0]) == fingerprints(batches[1])


@pytest.mark.parametrize(
    ("transform", "ours"),
    [
        (A.ElasticTransform(), "aug.elastic.p"),
        (A.GridDistortion(), "aug.grid.p"),
        (A.Perspective(), "aug.perspective.p"),
        (A.RandomRotate90(), "aug.rot90.p"),
        (A.Compose([A.Blur(), A.D4()]), "aug.rot90.p"),
    ],
    ids=name_of,
)
def test_for_flow_the_refusal_names_our_step(transform, ours):
    with pytest.raises(ConfigError, match=f"would not follow. Use {ours}"):
        SyntheticFlowDataModule(num_samples=8, aug=[transform])


@pytest.mark.parametrize(
    "transform",
    [
        A.Morphological(),
        A.BBoxSafeRandomCrop(),
        A.SelectiveChannelTransform([A.HorizontalFlip()]),
        A.Compose([A.HorizontalFlip(), A.Normalize()]),
    ],
    ids=name_of,
)
def test_what_a_plan_cannot_follow_is_still_refused(transform):
    with pytest.raises(ConfigError, match=r"aug\.x has"):
        result_of(transform)
