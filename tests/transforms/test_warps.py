"""Quarter turns and warps that are not affine: labels, padding and flow stay true."""

from dataclasses import dataclass

import cv2
import numpy as np
import pytest

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules.image_pipeline import unpadded
from densefeed.samples import Draws, FlowSample, FurtherMap, SegmentationSample, read_only
from densefeed.transforms.step import Chain
from densefeed.transforms.warps import Field, Homography, stages_of
from tests.support.rendering import PHOTO, SMALL, rendered

SIZE = (60, 80)
Y, X = np.indices(SIZE, np.float32)
LABEL = ((X // 16 + Y // 15) % 6).astype(np.uint8)
PICTURE = np.dstack([40 * LABEL, 3 * X + 10, 4 * Y + 10]).astype(np.uint8)


@dataclass
class Warp(T.ImageStep):
    """A user's step. `function` maps the output's x and y to the position that it shows."""

    function: object

    def apply(self, view, params):
        y, x = np.indices(view.size, float)
        view.warp(np.dstack(self.function(x, y)) - np.dstack([x, y]))


def waves(x, y):
    return x + 3 * np.sin(y / 9), y + 2.5 * np.cos(x / 7)


def planned(sample, steps, seed=0):
    view = T.View(sample)
    Chain(dict(enumerate(steps))).run(view, Draws(seed, 0, 0))
    return view


def drawn(view, edge=False):
    """The frames [F,H,W,3], their padding, and their spans."""
    frames = np.full((len(view.to_source), 3, *view.size), 77, np.uint8)
    spans = view.render_frames(edge, frames, padding := np.empty(frames[:, 0].shape, bool))
    return frames.transpose(0, 2, 3, 1), padding, spans


def telling(dtype=np.uint8):
    further = {
        "place": FurtherMap(read_only(np.stack([X, Y])), np.nan, bilinear=True),
        "index": FurtherMap(read_only(Y * SIZE[1] + X, np.int32), -1),
    }
    return SegmentationSample((read_only(PICTURE),), read_only(LABEL, dtype), further=further)


def true_flow(x, y):
    return 4 * np.sin(y / 25) + 0.05 * x, 3 * np.cos(x / 30) - 2


def flowing(**settings):
    flow = read_only(np.dstack(true_flow(X, Y)))
    return FlowSample((read_only(PICTURE),) * 2, flow, **settings)


def flow_of(view):
    flow, valid = np.empty((2, *view.size), np.float32), np.empty(view.size, bool)
    view.render_flow(view.locate_image()[0][0], flow, valid)
    return flow, valid


def traced(to_source, points):
    """Where the output's points [2,H,W] lie in the source, by plain float64 arithmetic."""
    from scipy.ndimage import map_coordinates

    for stage in stages_of(to_source):
        if isinstance(stage, Field):
            planes = stage.displacement.astype(float)
            points = points + [
                map_coordinates(each, points[::-1], order=1, mode="nearest") for each in planes
            ]
        elif isinstance(stage, T.Affine | Homography):
            matrix = stage.matrix() if isinstance(stage, T.Affine) else stage.matrix
            moved = np.tensordot(matrix, [*points, np.ones_like(points[0])], 1)
            points = moved[:2] / moved[2]
    return points


ELASTIC, CROP = T.RandomElastic(2, 20), T.RandomCrop((40, 50))
CHAINS = {
    "rot90": [T.RandomQuarterTurn()],
    "perspective": [T.RandomPerspective(0.2)],
    "elastic": [ELASTIC],
    "grid": [T.RandomGridDistortion()],
    "own field": [Warp(waves)],
    "after affine steps": [T.Resize((90, 110)), CROP, T.RandomRotation(20, 4), ELASTIC],
    "before affine steps": [ELASTIC, T.HorizontalFlip(), T.RandomRotation(20, 4), CROP, T.Pad(16)],
    "all": [CROP, T.RandomPerspective(), ELASTIC, T.RandomQuarterTurn(), T.RandomGridDistortion()],
    "baked": [CROP, T.RandomElastic(2, 30), T.Bake(), T.RandomRotation(10), T.RandomPerspective()],
}


@pytest.mark.parametrize("steps", CHAINS.values(), ids=CHAINS)
@pytest.mark.parametrize("seed", range(3))
def test_labels_maps_and_padding_match_a_picture_that_encodes_them(steps, seed):
    view = planned(telling(), steps, seed)
    (image,), (padding,), (spans,) = drawn(view)
    label = view.render_map("label", spans)
    place, index = (view.render_further(name, spans).values for name in ("place", "index"))
    for unknown in (label == 255, np.isnan(place[0]), index == -1, ~image.any(2)):
        assert np.array_equal(unknown, padding)
    shown = ~padding
    assert shown.mean() > 0.4
    assert np.array_equal(label[shown], LABEL.take(index[shown]))
    inner = cv2.erode(shown.view(np.uint8), np.ones((5, 5)), borderValue=0).view(bool)
    assert np.abs(image[..., 1] - (3 * place[0] + 10))[inner].max() <= 1.1
    assert np.abs(image[..., 2] - (4 * place[1] + 10))[inner].max() <= 1.1
    nearest = np.stack([index % SIZE[1], index // SIZE[1]])
    assert np.abs(nearest - place)[:, inner].max() <= (1.3 if T.Bake() in steps else 0.501)
    plain = inner & (cv2.morphologyEx(label, cv2.MORPH_GRADIENT, np.ones((7, 7))) == 0)
    assert plain.sum() > 100 and np.array_equal(image[plain, 0], 40 * label[plain])


@pytest.mark.parametrize("steps", CHAINS.values(), ids=CHAINS)
@pytest.mark.parametrize("seed", range(3))
def test_an_analytic_flow_is_warped_to_within_a_twentieth_of_a_pixel(steps, seed):
    view = planned(flowing(further=telling().further), [*steps, T.RandomShift(0.05)], seed)
    flow, valid = flow_of(view)
    _, (padding, _), (spans, _) = drawn(view)
    assert not (valid & padding).any() and not flow[:, ~valid].any()
    assert valid[~padding].mean() > (0.9 if T.Bake() in steps else 0.999)
    first, second = view.to_stored()[0]
    pixels = np.indices(view.size, float)[::-1]
    start = traced(first, pixels)
    # A rendered map of coordinates shows that `traced` follows the map that the pixels take.
    place = view.render_further("place", spans).values
    inner = cv2.erode((~padding).view(np.uint8), np.ones((5, 5)), borderValue=0).view(bool)
    assert np.abs(place - start)[:, inner].max() < 0.05
    errors = np.hypot(*(traced(second, pixels + flow) - (start + true_flow(*start))))
    # A bake stores the flow at whole pixels, so it is interpolated twice.
    assert errors[valid].max() < (0.05 if T.Bake() in steps else 0.005)


def test_flow_equals_a_closed_form_also_where_it_leaves_the_frame():
    view = planned(flowing(), [T.RandomPerspective(0.2)])
    corners = np.float32([[0, 0], [80, 0], [80, 60], [0, 60]]) - 0.5
    matrix = cv2.getPerspectiveTransform(corners, corners + np.float32(view.params[0]["moves"]))
    pixels = np.dstack([X, Y]).astype(float)
    start = cv2.perspectiveTransform(pixels, np.linalg.inv(matrix))
    end = cv2.perspectiveTransform(start + np.dstack(true_flow(*start.transpose(2, 0, 1))), matrix)
    flow, valid = flow_of(view)
    assert np.array_equal(valid, ((start >= -0.5) & (start < (79.5, 59.5))).all(2))
    assert np.abs(np.dstack(flow) - (end - pixels))[valid].max() < 0.005


def test_flow_under_a_grid_equals_a_closed_form():
    view = planned(flowing(), [T.RandomGridDistortion(4, 0.5)])
    shown = view.to_source[0].locate(SIZE)[0].reshape(2, *SIZE)
    ends = shown + true_flow(*shown)
    wanted = np.interp(ends[0], shown[0, 0], X[0]), np.interp(ends[1], shown[1, :, 0], Y[:, 0])
    inside = (ends > 0).all(0) & (ends[0] < 79) & (ends[1] < 59)
    flow, valid = flow_of(view)
    assert valid.all() and np.abs(flow + np.stack([X, Y]) - wanted)[:, inside].max() < 0.01


def test_where_the_warp_folds_the_flow_is_unknown():
    # Columns 30 to 40 run backwards, so the source's columns 20 to 30 are shown three times.
    def folding(x, y):
        return np.interp(x, [0, 30, 40, 79], [0, 30, 20, 59]), y

    sample = flowing()
    sample.flow = read_only(np.full((*SIZE, 2), (5, 0), np.float32))
    flow, valid = flow_of(planned(sample, [Warp(folding)]))
    assert not valid[:, 15:51].any()  # The vectors of columns 15 to 19 end in the fold.
    assert valid[:, :14].all() and valid[:, 53:74].all()
    assert np.abs(flow[0][valid] - 5).max() < 0.01


def test_a_field_that_turns_the_image_round_gives_the_flow_of_two_flips():
    flow, valid = flow_of(planned(flowing(), [Warp(lambda x, y: (79 - x, 59 - y))]))
    flipped = flow_of(planned(flowing(), [T.HorizontalFlip(), T.VerticalFlip()]))[0]
    assert valid.mean() > 0.8 and np.abs(flow - flipped)[:, valid].max() < 0.01


def test_unknown_and_sparse_vectors_are_not_blended():
    sample = flowing(sparse=True)
    known = (X + Y) % 3 == 0
    sample.flow = read_only(np.where(known[..., None], sample.flow, np.float32(1e10)))
    valid = flow_of(planned(sample, [Warp(lambda x, y: (x + 0.25, y))]))[1]
    assert np.array_equal(valid, known)
    sample.sparse = False
    assert not flow_of(planned(sample, [Warp(lambda x, y: (x + 0.25, y))]))[1][:, :-1].any()


def test_a_users_field_is_opencvs_remap_and_the_source_is_resampled_once():
    y, x = np.indices((40, 50), np.float32)
    view = planned(
        telling(), [T.CenterCrop((40, 50)), Warp(waves), Warp(lambda x, y: (x + 0.5, y))]
    )
    xs, ys = waves(x + 0.5, y)
    wanted = cv2.remap(PICTURE, xs + 15, ys + 10, cv2.INTER_LINEAR)
    (image,), padding, _ = drawn(view)
    assert not padding.any() and np.abs(image[..., 1:] - wanted[..., 1:].astype(int)).max() <= 1
    assert view.sample is view.stored


def test_padding_inside_a_row_is_marked_and_stays_after_a_bake():
    field = np.zeros((30, 40, 2))
    field[10:20, 5:15] = np.nan
    for later in ([], [T.Bake()], [T.Bake(), T.RandomGray(), T.Bake()]):
        view = T.View(telling())
        view.warp(field)
        Chain(dict(enumerate([*later, T.HorizontalFlip()]))).run(view, Draws(0, 0, 0))
        (image,), (padding,), _ = drawn(view)
        assert np.array_equal(padding[:, ::-1], np.isnan(field[..., 0]))
        assert np.array_equal(view.render_map("label") == 255, padding)
        assert not image[padding].any()


def test_what_a_bake_or_a_clip_cut_off_stays_padding():
    out = Warp(lambda x, y: (x - 5, y))
    crop, still = T.CenterCrop((40, 50)), T.RandomZoom(0, beyond_crop=False)
    for steps in ([crop, T.Bake(), out], [crop, still, out], [crop, Warp(waves), still, out]):
        padding = drawn(planned(telling(), steps))[1][0]
        assert padding[:, :5].all() and not padding[:, 5:].any()
    assert not drawn(planned(telling(), [crop, out]))[1].any()


def test_a_paste_leaves_out_the_holes_of_both_views():
    ours, theirs = T.View(telling()), planned(telling(), [T.VerticalFlip()])
    for view, columns in ((ours, np.s_[10:20]), (theirs, np.s_[30:40])):
        field = np.zeros((*SIZE, 2))
        field[:, columns] = np.nan
        view.warp(field)
    ours.paste(theirs, np.ones(SIZE, bool))
    wanted = LABEL[::-1].copy()
    wanted[:, 10:20], wanted[:, 30:40] = 255, LABEL[:, 30:40]
    (image,), (padding,), _ = drawn(ours)
    assert np.array_equal(ours.render_map("label"), wanted)
    assert np.array_equal(padding, wanted == 255)
    assert np.array_equal(image[~padding, 0], 40 * wanted[~padding])


def test_a_balanced_crop_counts_the_warped_or_turned_labels():
    for step in (ELASTIC, T.RandomQuarterTurn()):
        for seed in range(4):
            view = planned(telling(), [step, T.CenterCrop((30, 70))], seed)
            counts = T.render.count_labels(view.sample.label, view.to_source[0], view.size)
            assert np.array_equal(counts[:6], np.bincount(view.render_map("label").ravel())[:6])


@pytest.mark.parametrize("scale", [None, T.Resize((40, 40))])
def test_quarter_turns_and_a_flip_give_the_eight_symmetries_exactly(scale):
    first = [scale or T.CenterCrop((40, 40))]
    square = rendered(*first)[0][0]
    wanted = [np.rot90(each, turns) for each in (square, square[:, ::-1]) for turns in range(4)]
    found = set()
    for seed in range(40):
        image = rendered(*first, T.HorizontalFlip(p=0.5), T.RandomQuarterTurn(), seed=seed)[0][0]
        (match,) = (n for n in range(8) if np.abs(image - wanted[n]).max() <= 2 * bool(scale))
        found.add(match)
    assert len(found) == 8


def test_a_quarter_turn_keeps_a_size_that_is_not_square():
    view = T.View(SegmentationSample((read_only(PHOTO[:30]),)))
    T.RandomQuarterTurn().apply(view, {"turns": 1})
    (image,), (padding,), _ = drawn(view)
    assert view.size == (30, 61) and padding.sum() == 30 * 31
    assert np.array_equal(image[:, 15:45], np.rot90(PHOTO[:30])[16:46])


def test_the_elastic_field_is_a_bicubic_enlargement_of_gaussian_vectors():
    view = planned(telling(), [T.RandomElastic(3, 10)])
    coarse = np.random.default_rng(view.params[0]["seed"]).normal(0, 3, (2, 6, 8))
    wanted = [cv2.resize(each, SIZE[::-1], interpolation=cv2.INTER_CUBIC) for each in coarse]
    found = view.to_source[0].locate(SIZE)[0].reshape(2, *SIZE) - (X, Y)
    assert np.abs(found - wanted).max() < 1e-3


def test_a_view_that_is_all_padding_renders():
    for value in (np.nan, np.inf, 1e30, -500):
        view = T.View(flowing(further=telling().further))
        view.warp(np.full((*SIZE, 2), value))
        frames, padding, spans = drawn(view)
        assert padding.all() and not frames.any() and not flow_of(view)[1].any()
        assert np.isnan(view.render_further("place", spans[0]).values).all()


def test_a_field_of_the_wrong_shape_is_refused():
    with pytest.raises(ConfigError, match=r"shape \[2, 60, 80\], but it must be \[H,W,2\]"):
        T.View(telling()).warp(np.zeros((2, *SIZE)))


def test_a_sample_without_a_warp_stays_affine():
    view = planned(telling(), [T.RandomQuarterTurn(), T.RandomElastic(p=0)])
    assert isinstance(view.to_source[0], T.Affine)


@pytest.mark.parametrize("task", ["flow", "segmentation"])
def test_a_warped_batch_has_no_matrix_and_is_not_mapped_back(task):
    dm = densefeed.load(f"dataset=synthetic_{task}", *SMALL, "aug.elastic.p=1", "aug.erase.p=1")
    batch = dm.replay(0, 0).batch
    assert not batch["transform"].any()
    with pytest.raises(ConfigError, match="not affine"):
        unpadded(batch, 0)


@pytest.mark.parametrize("steps", CHAINS.values(), ids=CHAINS)
def test_four_bands_of_16_bits_are_warped_as_rgb_is(steps):
    deep = telling()
    deep.frames = (read_only(np.dstack([PICTURE, PICTURE[..., 0]]).astype(np.uint16) * 200),)
    view = planned(deep, steps)
    frames = np.empty((1, 4, *view.size), np.float32)
    wanted, wanted_padding, _ = drawn(planned(telling(), steps))
    view.render_frames(False, frames, padding := np.empty_like(wanted_padding))
    assert np.array_equal(padding, wanted_padding)
    levels = 4 if cv2.__version__.startswith("4.") else 1.5  # it rounds places to 1/32 of a pixel
    assert np.abs(frames[0, :3].transpose(1, 2, 0) / 200 - wanted[0]).max() < levels
