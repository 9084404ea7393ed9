"""Views, label stride, class weights, batch formats, unlabelled images, caches and mixtures."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import densefeed
from densefeed import ConfigError, DataError
from densefeed.datamodules import (
    MixDataModule,
    Part,
    SbdDataModule,
    SegmentationFolderDataModule,
    Voc2012DataModule,
    reestimate_batchnorm,
)
from densefeed.errors import DataWarning
from densefeed.loading.cache import Cache
from densefeed.transforms import (
    FitCanvas,
    HorizontalFlip,
    Pad,
    RandomCrop,
    RandomFit,
    RandomRotation,
)
from tests.support import trees
from tests.support.batches import first, stream
from tests.support.trees import blocks, masks_folder, save, texture


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    return trees.voc(tmp_path_factory.mktemp("voc"), train="abde", val="cfghi")


@pytest.fixture(scope="module")
def sbd(tmp_path_factory):
    return trees.sbd(tmp_path_factory.mktemp("sbd"))


@pytest.fixture
def reads(monkeypatch):
    """The files that have been decoded so far."""
    paths, fetch = [], Cache.fetch
    monkeypatch.setattr(
        Cache,
        "fetch",
        lambda self, store, path, *a: paths.append(path) or fetch(self, store, path, *a),
    )
    return paths


def ids(loader):
    return [name for batch in loader for name in batch["id"]]


def test_views_stand_side_by_side_differ_and_are_decoded_once(voc, reads):
    dm = Voc2012DataModule(root=voc, scale=FitCanvas((40, 40)), num_augments=3, batch_size=4)
    (batch,) = dm.train_dataloader()
    assert batch["id"] == [name for name in batch["id"][::3] for _ in range(3)]
    assert len({image.numpy().tobytes() for image in batch["image"]}) == 12
    assert len(reads) == len(set(reads)) == 8
    assert ids(dm.val_dataloader()) == list("cfghi")


@pytest.mark.parametrize(("stride", "offset"), [(1, 3), (2, 0), (2, 1), (8, 3), (5, 7), (64, 0)])
def test_strided_labels_are_a_slice_of_the_full_ones(tmp_path, stride, offset):
    rng = np.random.default_rng(0)
    masks_folder(tmp_path, [rng.integers(0, 3, size, "u1") for size in ((31, 50), (44, 37))])
    for steps in (
        {},
        {
            "crop": RandomCrop((41, 39)),
            "aug": [RandomRotation(p=0.5)],
            "pad": Pad(7, align="center"),
        },
    ):
        full, strided = (
            first(
                SegmentationFolderDataModule(
                    root=tmp_path, classes=list("abc"), mode="train_noval", **steps, **grid
                ).train_dataloader()
            )
            for grid in ({}, {"label_stride": stride, "label_offset": offset})
        )
        assert torch.equal(strided["image"], full["image"])
        assert torch.equal(strided["label"], full["label"][:, offset::stride, offset::stride])


def test_an_offset_beyond_the_image_is_refused(voc):
    with pytest.raises(ConfigError, match="label_offset is 48"):
        first(Voc2012DataModule(root=voc, label_offset=48).val_dataloader())


@pytest.mark.parametrize(("name", "key"), [("fcn", "input"), ("fcn_data", "data")])
def test_the_fcn_convention_gives_the_same_loss(voc, name, key):
    settings = {"root": voc, "crop": RandomCrop((60, 60)), "class_weighting": range(1, 22)}
    plain, fcn = Voc2012DataModule(**settings), Voc2012DataModule(**settings, batch_format=name)
    ours, theirs = (dm.to_device(first(dm.train_dataloader()), "cpu") for dm in (plain, fcn))
    assert torch.equal(theirs[key], ours["image"])
    assert theirs["label"].unique().tolist() == [0, 1, 2, 16]
    assert theirs["classWeight"].tolist() == list(range(22))
    scores, loss = (
        torch.rand(8, 21, 60, 60, generator=torch.Generator().manual_seed(0)),
        nn.functional.cross_entropy,
    )
    shifted = torch.cat([torch.full_like(scores[:, :1], -1e9), scores], 1)
    torch.testing.assert_close(
        loss(shifted, theirs["label"], theirs["classWeight"], ignore_index=fcn.ignore_index),
        loss(scores, ours["label"], plain.class_weights, ignore_index=plain.ignore_index),
    )
    assert torch.equal(fcn.to_device(theirs, "cpu")["label"], theirs["label"])
    assert torch.equal(fcn.replay(0, 2).batch["label"][0], theirs["label"][2])


# Class weights


def counted(root, rule, **settings):
    """Of 10,000 labelled pixels, classes a to d have 8890, 1000, 100 and 10; e has none."""
    for name, counts in (("x", {0: 3900, 1: 1000, 2: 100}), ("y", {0: 4990, 3: 10, 255: 1000})):
        mask = np.repeat(list(counts), list(counts.values())).astype("u1").reshape(-1, 100)
        if not (root / f"train/masks/{name}.png").exists():
            save(root / f"train/masks/{name}.png", mask)
            save(root / f"train/images/{name}.png", texture(mask.shape))
    save(root / "val/masks/z.png", blocks([4])), save(root / "val/images/z.png", texture())
    return SegmentationFolderDataModule(
        root=root, classes=list("abcde"), class_weighting=rule, **settings
    )


FREQUENCIES = np.array([8890 / 11000, 1000 / 5000, 100 / 5000, 10 / 6000])


@pytest.mark.parametrize(
    ("rule", "settings", "expected"),
    [
        ("rarity", {}, [1, 1, 2, 4]),
        ("rarity", {"rarity_threshold": 0.01}, [1, 1, 1, 2]),
        ("median_frequency", {}, 0.11 / FREQUENCIES),
        ("enet", {"mode": "val"}, 1 / np.log([1.909, 1.12, 1.03, 1.021])),
    ],
)
def test_class_weights_by_hand(tmp_path, rule, settings, expected):
    with pytest.warns(DataWarning, match="never occur in training, and get weight 0: e"):
        weights = counted(tmp_path, rule, **settings).class_weights
    assert weights.dtype == torch.float32
    np.testing.assert_allclose(weights, [*expected, 0], rtol=1e-6)


def test_class_weights_are_counted_once_and_again_when_a_mask_changes(tmp_path, reads):
    before = counted(tmp_path, "enet").class_weights
    reads.clear()
    assert counted(tmp_path, "rarity").class_weights[3] == 4
    assert not reads
    save(tmp_path / "train/masks/x.png", np.full((50, 100), 3, "u1"))
    assert counted(tmp_path, "enet").class_weights[3] < before[3] / 10


def test_real_class_weights_equal_a_plain_count(real_data):
    root = real_data / "segmentation/VOC2012/VOCdevkit/VOC2012"
    masks = [np.ravel(Image.open(path)) for path in (root / "SegmentationClass").glob("*.png")]
    counts = np.bincount(np.concatenate(masks))[:21]
    dm = Voc2012DataModule(root=root, mode="train_noval", class_weighting="enet")
    np.testing.assert_allclose(
        dm.class_weights, (counts > 0) / np.log(1.02 + counts / counts.sum()), rtol=1e-6
    )


# Unlabelled images


@pytest.fixture
def photos(tmp_path):
    for number in range(3):
        save(tmp_path / f"photos/day {number}/p.png", texture((30, 50), number))
    return tmp_path / "photos"


@pytest.mark.parametrize(("where", "count"), [("val", 5), ("test", 1), ("folder", 3)])
def test_unlabelled_images_join_training_with_every_label_ignored(voc, photos, where, count):
    words = (f"unlabelled={photos if where == 'folder' else where}", "batch_size=1")
    dm = densefeed.load(
        "experiment=mmseg_voc",
        f"dataset.root={voc}",
        "crop.size=[32,32]",
        "scale.size=[24,32]",
        *words,
    )
    ignored = {b["id"][0]: bool((b["label"] == 255).all()) for b in dm.train_dataloader()}
    assert len(ignored) == 4 + count
    assert ignored == {name: name.startswith("unlabelled/") for name in ignored}
    assert all((batch["label"] != 255).any() for batch in dm.val_dataloader())


def test_the_unlabelled_loader_augments_each_image_once_in_even_batches(voc):
    def make(**settings):
        return Voc2012DataModule(root=voc, scale=FitCanvas((40, 40)), batch_size=4, **settings)

    loader = (dm := make()).unlabelled_dataloader()
    batches = list(loader)
    assert [len(batch["id"]) for batch in batches] == [2, 3]
    assert ids(batches) == [f"unlabelled/{name}" for name in "cfghi"]
    assert all((batch["label"] == 255).all() for batch in batches)
    assert len(set(stream(batches) + stream(loader))) == 10
    assert stream(make(mode="test", num_workers=0).unlabelled_dataloader()) == stream(batches)
    assert dm.state_dict() == make().state_dict()


def test_the_unlabelled_loader_follows_exclusions_and_the_validation_dataset(voc, sbd, photos):
    dm = Voc2012DataModule(root=voc, exclude=["f", "unlabelled/day 1/p"])
    assert ids(dm.unlabelled_dataloader()) == [f"unlabelled/{name}" for name in "cghi"]
    assert ids(dm.unlabelled_dataloader(photos)) == ["unlabelled/day 0/p", "unlabelled/day 2/p"]
    dm = Voc2012DataModule(root=voc, val_dataset=SbdDataModule(root=sbd))
    assert ids(dm.unlabelled_dataloader()) == ["unlabelled/e"]
    for images in ("test", photos / "absent"):
        with pytest.raises(DataError, match="no unlabelled images"):
            SbdDataModule(root=sbd).unlabelled_dataloader(images)


@pytest.mark.parametrize("batch_format", ["densefeed", "fcn_data"])
def test_batchnorm_statistics_become_those_of_the_images(voc, batch_format):
    dm = Voc2012DataModule(
        root=voc, aug=[HorizontalFlip(p=0.5)], batch_size=3, batch_format=batch_format
    )
    model = nn.Sequential(
        nn.Dropout(0.9), nn.BatchNorm2d(3, momentum=0.3), nn.Conv2d(3, 2, 1)
    ).double()
    model[1].eval().running_mean.fill_(99)
    weights = [parameter.clone() for parameter in model.parameters()]
    assert reestimate_batchnorm(model, dm) == 5
    pixels = np.stack([Image.open(voc / f"JPEGImages/{name}.jpg") for name in "cfghi"]) / 255
    variances = [part.var((0, 1, 2), ddof=1) for part in (pixels[:2], pixels[2:])]
    np.testing.assert_allclose(model[1].running_mean, pixels.mean((0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(model[1].running_var, np.average(variances, 0, [2, 3]), rtol=1e-4)
    assert all(map(torch.equal, weights, model.parameters()))
    assert [layer.training for layer in model] == [True, False, True]
    assert model[1].momentum == 0.3


def test_batchnorm_after_global_pooling_survives_an_odd_image_out(voc):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(3))
    assert reestimate_batchnorm(model, Voc2012DataModule(root=voc, batch_size=4)) == 5


def test_a_failed_pass_leaves_the_statistics_as_they_were(voc):
    dm, model = Voc2012DataModule(root=voc), nn.BatchNorm2d(3)
    model.running_mean.fill_(7)
    with pytest.raises(KeyError):
        reestimate_batchnorm(model, dm, forward=lambda batch: (model(batch["image"]), batch["x"]))
    assert model.running_mean.tolist() == [7] * 3
    with pytest.raises(ConfigError, match="no BatchNorm"):
        reestimate_batchnorm(nn.Conv2d(3, 2, 1), dm)


# Caches and mixtures


def test_caches_and_workers_change_no_bit(voc, sbd, tmp_path, reads):
    def batches(**settings):
        dm = MixDataModule(
            parts={"voc": Part(Voc2012DataModule(root=voc)), "sbd": Part(SbdDataModule(root=sbd))},
            scale=RandomFit((48, 64)),
            crop=RandomCrop((40, 40), max_class_share=0.75),
            aug=[HorizontalFlip(p=0.5), RandomRotation(p=0.5)],
            batch_size=3,
            cache_dir=tmp_path,
            **settings,
        )
        return stream(dm.train_dataloader(), epochs=3), *map(stream, dm.val_dataloader())

    expected = batches(num_workers=0)
    assert batches(cache="memory", num_workers=3) == expected
    assert batches(cache="disk", num_workers=1) == expected
    reads.clear()
    assert batches(cache="disk", num_workers=2) == expected
    assert not reads


def test_cached_labels_follow_a_change_of_classes(tmp_path):
    masks_folder(tmp_path, [blocks([0, 1])])
    for values in ([0, 1], [1, 0]):
        classes = [{"name": name, "value": v} for name, v in zip("ab", values, strict=True)]
        dm = SegmentationFolderDataModule(
            root=tmp_path, classes=classes, mode="val_notrain", cache="disk", class_weighting="enet"
        )
        np.testing.assert_array_equal(first(dm.val_dataloader())["label"][0], blocks(values))


def mixture(voc, sbd, *words):
    return densefeed.load(
        "dataset=mix",
        f"+dataset.parts.v={{dataset:voc2012,root:{voc},repeat:2}}",
        f"+dataset.parts.s={{dataset:sbd,root:{sbd}}}",
        "batch_size=1",
        "allow_overlap=true",  # each trains on a validation photo of the other
        *words,
    )


def test_a_mixture_trains_on_all_parts_with_one_set_of_statistics(voc, sbd):
    words = ("class_weighting=enet", "normalize=mean", "label_stride=2", "batch_format=fcn")
    dm = mixture(voc, sbd, *words)
    assert sorted(ids(dm.train_dataloader())) == [
        "s/b",
        "s/c",
        "s/d",
        *(f"v/{n}" for n in "aabbddee"),
    ]
    assert [ids(loader) for loader in dm.val_dataloader()] == [[f"v/{n}" for n in "cfghi"], ["s/e"]]
    shares = np.zeros(21)
    shares[[0, 1, 7, 15]] = np.array([2.5, 1, 1.5, 1]) / 6
    batch = dm.to_device(first(dm.val_dataloader()[1]), "cpu")
    np.testing.assert_allclose(
        batch["classWeight"][1:], (shares > 0) / np.log(1.02 + shares), rtol=1e-6
    )
    np.testing.assert_array_equal(batch["label"][0], blocks([1, 8], (24, 32)))
    paths = [*(voc / f"JPEGImages/{n}.jpg" for n in "abde"), *(sbd / f"img/{n}.jpg" for n in "bcd")]
    mean = np.stack([Image.open(path) for path in paths]).mean((0, 1, 2))
    photo = np.asarray(Image.open(sbd / "img/e.jpg"))
    np.testing.assert_allclose(batch["input"][0].permute(1, 2, 0), photo - mean, atol=0.01)


def test_a_mixtures_unlabelled_images_come_from_all_parts_and_a_folder_only_once(voc, sbd, photos):
    assert ids(mixture(voc, sbd).unlabelled_dataloader())[-2:] == [
        "unlabelled/v/i",
        "unlabelled/s/e",
    ]
    assert (
        sum("unlabelled" in name for name in mixture(voc, sbd, f"unlabelled={photos}").ids("train"))
        == 3
    )
    assert (
        sum("unlabelled" in name for name in mixture(voc, sbd, "unlabelled=val").ids("train")) == 6
    )


def test_a_mixtures_weights_follow_a_change_in_any_parts_classes(tmp_path):
    def weights(values):
        classes = [{"name": name, "value": v} for name, v in zip("ab", values, strict=True)]
        parts = {
            name: Part(
                SegmentationFolderDataModule(root=tmp_path, classes=c, class_weighting="enet")
            )
            for name, c in (("x", ["a", "b"]), ("y", classes))
        }
        return MixDataModule(parts=parts, mode="train_noval").class_weights

    masks_folder(tmp_path, [blocks([0, 0, 0, 1])])
    assert weights([0, 1])[0] < weights([1, 0])[0] == weights([1, 0])[1]


def test_parts_with_other_classes_are_refused(voc):
    with pytest.raises(ConfigError, match="must agree on class_names"):
        mixture(voc, voc, "+dataset.parts.c={dataset:cityscapes}")
