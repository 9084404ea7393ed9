"""`strong=`, UniMatch's recipe, and its and large-scale jitter's resizing."""

import functools

import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import (
    MixDataModule,
    Part,
    SegmentationFolderDataModule,
    SyntheticFlowDataModule,
)
from densefeed.loading.files import Files
from densefeed.models.segmentation import SegmentationProbe
from densefeed.samples import Draws, SegmentationSample
from densefeed.transforms.step import Chain
from tests.support import trees
from tests.support.batches import first
from tests.support.mixes import assert_repeatable, telling_photos

KEYS = {"image_strong", "strong_box", "partner_image", "partner_padding", "partner_label"}
SMALL = ("dataset=synthetic_segmentation", "dataset.num_samples=16", "dataset.size=[32,48]")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return telling_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def photos(data):
    weak = {"crop": T.RandomCrop((32, 36)), "aug": [T.HorizontalFlip(p=0.5)]}
    run = {"global_batch_size": 8, "num_workers": 0, "strong": "unimatch"}
    return functools.partial(SegmentationFolderDataModule, **data, **weak, **run)


def mixed(batch, key):
    """[B,V,...]: a key of the weak views, as the strong views are mixed."""
    box = batch["strong_box"][:, :, None] if key == "image" else batch["strong_box"]
    return torch.where(box, batch[f"partner_{key}"][:, None], batch[key][:, None])


def paint_blue(frames, rng):
    frames[..., 2] = rng.integers(1, 256)
    return frames


@pytest.mark.parametrize(
    "sizing",
    [
        {},
        {"crop": None},
        {"crop": None, "pad": T.Pad(32, align="center")},
        {"pad": T.Pad(16, "edge")},
    ],
    ids=["cropped", "whole", "centred", "edge"],
)
def test_a_strong_view_lies_on_its_weak_view_and_in_its_box_on_the_partners(photos, sizing):
    strong = T.StrongViews(3, [paint_blue], same_image=False, edit_padding=False)
    batch = first(photos(strong=strong, num_augments=2, **sizing).train_dataloader())
    views, label, padding = batch["image_strong"], mixed(batch, "label"), mixed(batch, "padding")
    assert views.shape == (16, 3, *batch["image"].shape[1:])
    assert views[:, :, :2].equal(mixed(batch, "image")[:, :, :2])
    assert views[:, :, 0][label != 255].equal(40 * label[label != 255])
    assert (label[padding] == 255).all() and (padding != batch["padding"][:, None]).any()
    if "edge" not in str(sizing):
        assert (views[:, :, 2] == 0).equal(padding)
    assert len(views[:, :, 2].unique()) > 48  # a draw for each view, and one more for its box


def test_the_views_equal_the_same_steps_in_aug(photos):
    dm, kinds = photos(strong=T.StrongViews(same_image=False, edit_padding=False)), set()
    steps = T.StrongViews().steps

    def plain(weak, padding, drawn):
        rows, columns = (np.flatnonzero(~padding.all(axis)) for axis in (1, 0))
        inside = np.s_[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        view = T.View(SegmentationSample((np.ascontiguousarray(weak[inside].transpose(1, 2, 0)),)))
        for name, params in drawn.items():
            steps[name].apply(view, params)
        view.bake()
        result = np.zeros_like(weak)
        result[inside] = view.sample.frames[0].transpose(2, 0, 1)
        return result

    for replay in (dm.replay(0, position) for position in range(8)):
        row = {key: value[0].numpy() for key, value in replay.batch.items() if key != "id"}
        drawn = replay.params[0]["strong"]
        assert bool(drawn["partner"]) == row["strong_box"].any()
        if drawn["partner"]:
            assert row["partner_image"][1].max() == 20 * int(drawn["partner"]["id"])
        else:
            assert (row["partner_image"] == row["image"]).all()
        for found, each in zip(row["image_strong"], drawn["views"], strict=True):
            expected = plain(row["image"], row["padding"], each["steps"])
            if "box" in each:
                top, left, height, width = each["box"]
                box = np.s_[:, top : top + height, left : left + width]
                theirs = plain(row["partner_image"], row["partner_padding"], each["partner_steps"])
                expected[box] = theirs[box]
            np.testing.assert_array_equal(found, expected)
            kinds |= {*each, *each["steps"]}
    assert kinds >= {"box", "color", "gray", "blur"}


def test_strong_views_change_nothing_else_and_validation_has_none(photos):
    with_them, without = photos(), photos(strong=None)
    ours, plain = (first(dm.train_dataloader()) for dm in (with_them, without))
    assert ours.keys() - plain.keys() == KEYS
    assert all(ours[key].equal(plain[key]) for key in plain.keys() - {"id"})
    assert not KEYS & first(with_them.val_dataloader()).keys()


@pytest.mark.parametrize(("same_image", "reads"), [(True, 1), (False, 2)])
def test_a_source_is_read_once_for_all_views(photos, monkeypatch, same_image, reads):
    strong = T.StrongViews(8, cutmix=T.CutMix(), same_image=same_image)
    dm, roles, read = photos(strong=strong), [], Files.read
    dm.setup()
    monkeypatch.setattr(Files, "read", lambda *given: roles.append(given[1]) or read(*given))
    dm.replay(0, 0)
    assert roles.count("image") == reads


def test_switching_a_step_off_leaves_the_other_draws():
    def drawn(*words):
        dm = densefeed.load(*SMALL, "strong=unimatch", *words)
        return [dm.replay(0, position).params[0]["strong"]["views"] for position in range(6)]

    everything = drawn()
    for view in (view for views in everything for view in views):
        for steps in (view["steps"], view.get("partner_steps", {})):
            steps.pop("color", None)
    assert drawn("strong.steps.color.p=0") == everything


@pytest.mark.parametrize("fill", ["zero", "black"])
@pytest.mark.parametrize("batch_format", ["densefeed", "fcn"])
def test_the_views_are_normalised_and_formatted_as_the_image_is(photos, fill, batch_format):
    settings = {"normalize": "imagenet", "pad": T.Pad(fill=fill), "batch_format": batch_format}
    dm = photos(strong=T.StrongViews(steps=[]), label_stride=2, **settings)
    batch = dm.to_device(dm.to_device(first(dm.train_dataloader()), "cpu"), "cpu")
    batch.setdefault("image", batch.get("input"))
    assert batch["image_strong"].dtype == torch.float32
    assert batch["image_strong"].equal(mixed(batch, "image"))
    padding, label = batch["partner_padding"], batch["partner_label"]
    assert (batch["partner_image"][:, 0][padding] == 0).all() == (fill == "zero")
    assert label.dtype == torch.int64 and (label[padding[:, ::2, ::2]] == dm.ignore_index).all()


def test_strong_views_depend_on_their_place_alone(photos, monkeypatch):
    regime = {"subset": 0.5, "unlabelled": "rest", "labelled_share": 0.5, "global_batch_size": 4}
    assert_repeatable(functools.partial(photos, **regime), monkeypatch)


def test_a_mixtures_parts_take_the_views_and_must_agree(data):
    def mixture(**own):
        parts = {"a": Part(SegmentationFolderDataModule(**data, **own))}
        return {"parts": parts | {"b": Part(SegmentationFolderDataModule(**data))}}

    dm = MixDataModule(**mixture(), strong="unimatch", crop=T.RandomCrop((16, 16)))
    batch = dm.to_device(first(dm.train_dataloader()), "cpu")
    assert batch["image_strong"].shape == (8, 2, 3, 16, 16) and batch["image_strong"].max() <= 1
    with pytest.raises(ConfigError, match=r"must agree on strong\.views"):
        MixDataModule(**mixture(strong="unimatch"))
    with pytest.raises(ConfigError, match="does not fit flow data"):
        MixDataModule(parts={"a": Part(SyntheticFlowDataModule())}, strong="unimatch")


@pytest.mark.parametrize("step", [T.HorizontalFlip(), T.CutMix()])
def test_a_step_that_moves_the_picture_is_refused(photos, step):
    with pytest.raises(ConfigError, match="would not align with its weak view"):
        photos(strong=T.StrongViews(steps=[step])).replay(0, 0)


def test_the_group_is_the_default_object_and_for_segmentation_alone():
    assert densefeed.load(*SMALL, "strong=unimatch").strong == T.StrongViews()
    assert densefeed.load(*SMALL, "strong.views=3", "strong.steps.blur.p=0").strong is None
    with pytest.raises(ConfigError, match="strong=unimatch does not fit flow"):
        densefeed.load("strong=unimatch")


def test_a_function_is_added_to_the_steps_by_its_target():
    dm = densefeed.load(
        *SMALL,
        "strong=unimatch",
        f"+strong.steps.blue._target_={__name__}.paint_blue",
        "strong.cutmix.p=0",
    )
    assert [len(view[2].unique()) for view in dm.replay(0, 0).batch["image_strong"][0]] == [1, 1]


def test_the_reference_model_refuses_to_train_on_them(photos):
    model = SegmentationProbe(photos())
    model.setup("validate")
    with pytest.raises(ConfigError, match="strong views would have no effect"):
        model.setup("fit")


@pytest.mark.parametrize("command", ["inspect", "check"])
def test_the_commands_take_the_recipe(cli, command):
    outcome = cli(
        "experiment=unimatch_voc", *SMALL, "crop.size=[32,32]", "batch_size=2", f"command={command}"
    )
    assert outcome.error is None, outcome.output
    if command == "inspect":
        assert outcome.summary["batch"]["image_strong"]["shape"] == [2, 2, 3, 32, 32]


def test_the_recipe_takes_a_published_list(real_data, tmp_path):
    published = real_data / "segmentation/UniMatch_splits/pascal/92/labeled.txt"
    names = [line.split("/")[-1][:-4] for line in published.read_text().splitlines()]
    for split, ids in {"train": [*names, *"abcdefgh"], "val": ["v"]}.items():
        trees.save(tmp_path / f"ImageSets/Segmentation/{split}.txt", "\n".join(ids))
        for name in ids:
            trees.save(tmp_path / f"JPEGImages/{name}.jpg", np.full((8, 8, 3), len(split), "u1"))
            trees.save(tmp_path / f"SegmentationClass/{name}.png", np.ones((8, 8), "u1"))
    data = ("dataset=voc2012", f"dataset.root={tmp_path}", f"dataset.subset={published}")
    batch = first(densefeed.load("experiment=unimatch_voc", *data).train_dataloader())
    labelled = batch["is_labelled"]
    assert batch["image_strong"].shape == (16, 2, 3, 321, 321) and labelled.sum() == 8
    assert [name in names for name in batch["id"]] == labelled.tolist()
    assert (batch["partner_label"][~labelled] == 255).all()


def sizes(step, size, crop=None):
    """Those of 500 training views, and validation's."""
    sample, chain = SegmentationSample((np.empty((*size, 3), np.uint8),)), Chain({"scale": step})
    views = [T.View(sample, crop) for _ in range(501)]
    for position, view in enumerate(views):
        chain.run(view, Draws(0, 0, position) if position < 500 else None)
    return np.array([view.size for view in views[:-1]]), views[-1].size


def test_the_long_side_is_any_whole_number_from_half_to_double():
    drawn, validated = sizes(T.RandomLongSide(), (15, 21))
    assert set(drawn[:, 1]) == set(range(10, 43)) and validated == (15, 21)
    assert np.abs(drawn[:, 0] - drawn[:, 1] * 15 / 21).max() <= 0.5


@pytest.mark.parametrize(
    ("crop", "fitted"), [((1024, 1024), (768, 1024)), ((300, 900), (300, 400)), (None, (480, 640))]
)
def test_large_scale_jitter_fits_the_image_inside_the_crop_times_a_uniform_ratio(crop, fitted):
    drawn, validated = sizes(T.LargeScaleJitter(), (480, 640), crop)
    assert validated == fitted and np.abs(drawn[:, 0] - drawn[:, 1] * 0.75).max() < 1
    quantiles = np.quantile(drawn[:, 1] / fitted[1], [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quantiles, np.linspace(0.1, 2, 5), atol=0.09)
