"""Subsets, folds, the unlabelled rest, and a fixed share of labels."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import densefeed
from densefeed import ConfigError, DataError, DataWarning
from densefeed.datamodules import (
    FlyingChairs2DataModule,
    LidarFolderDataModule,
    MixDataModule,
    Part,
    SegmentationFolderDataModule,
    Voc2012DataModule,
)
from densefeed.loading.loop_state import LoopState, Ranks
from densefeed.models.points import PointProbe
from densefeed.transforms import RandomCrop
from tests.support import scans, trees
from tests.support.batches import stream
from tests.support.trees import blocks, save, texture

pytestmark = pytest.mark.filterwarnings("ignore:.*has no official split")

SCENES = {"a": 7, "b": 5, "c": 4, "d": 3, "e": 2, "f": 2, "g": 1}
NAMES = [f"{scene}_{n}" for scene, size in SCENES.items() for n in range(size)]
CLASSES = "dataset.classes=[ground,thing]"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number, name in enumerate(NAMES):
        save(root / f"images/{name}.png", texture(seed=number))
        save(root / f"masks/{name}.png", blocks([0] * (1 + number % 3) + [1]))
    return root


def photos(root, **settings):
    return SegmentationFolderDataModule(root=root, classes=["ground", "thing"], **settings)


def semi(root, **settings):
    """4 labelled samples, 16 unlabelled ones, and 4 for validation."""
    usual = {"val_split": 0.16, "subset": 4, "unlabelled": "rest", "labelled_share": 0.5}
    return photos(root, **{"crop": RandomCrop((32, 32)), "num_workers": 0} | usual | settings)


def test_subsets_nest_thin_training_alone_and_follow_the_split_seed(root):
    whole = photos(root, val_split=0.16)
    ids = {s: photos(root, val_split=0.16, subset=s).ids("train") for s in (0.125, "1/4", 9, 1)}
    assert [len(each) for each in ids.values()] == [3, 5, 9, 20]
    assert set(ids[0.125]) < set(ids["1/4"]) < set(ids[9]) < set(ids[1])
    assert ids[1] == whole.ids("train")
    other = photos(root, val_split=0.16, subset=9, seed=5)
    assert (other.ids("train"), other.ids("val")) == (ids[9], whole.ids("val"))
    by_seed = [photos(root, mode="train_noval", subset=9, split_seed=n) for n in (0, 1)]
    assert by_seed[0].ids("train") != by_seed[1].ids("train")


def test_an_exclusion_moves_no_other_sample_and_is_known_outside_the_subset(root, recwarn):
    kept = photos(root, val_split=0, subset=4).ids("train")
    gone = [kept[0], min(set(NAMES) - set(kept))]
    dm = photos(root, val_split=0, subset=4, exclude=gone)
    dm.setup()
    assert dm.ids("train") == kept[1:] and not recwarn
    dm.unlabelled = "rest"
    assert sorted(name.split("/")[-1] for name in dm.ids("train")) == sorted({*NAMES} - {*gone})


@pytest.mark.parametrize(
    "text",
    [
        "a_1\nc_2",
        "\ufeff# chosen\r\nc_2\r\n\r\na_1 \r\nc_2\r\n",
        "images/a_1.png masks/a_1.png\nimages/c_2.png masks/c_2.png",
        '"a_1",cat\n,\nc_2;dog',
        "D:\\photos\\images\\a_1.png\nc_2.png",
    ],
)
def test_a_list_names_samples_by_id_or_by_path(root, tmp_path, text):
    dm = photos(root, mode="train_noval", subset=save(tmp_path / "ids.txt", text))
    assert dm.ids("train") == ["a_1", "c_2"]


def test_a_list_never_brings_validation_into_training(root, tmp_path):
    whole = photos(root)
    path = save(tmp_path / "ids.txt", f"{whole.ids('val')[0]}\n{whole.ids('train')[0]}")
    with pytest.warns(DataWarning, match="lists 1 held-out sample"):
        assert photos(root, subset=path).ids("train") == whole.ids("train")[:1]
    with pytest.raises(DataError, match="line 2 is 'z_9', which names no sample"):
        photos(root, subset=save(path, "a_1\nz_9")).ids("train")


@pytest.mark.parametrize("count", [92, 183])
def test_unimatchs_lists_read_as_they_are(real_data, tmp_path, count):
    path = real_data / f"segmentation/UniMatch_splits/pascal/{count}/labeled.txt"
    names = [line[11:22] for line in path.read_text().splitlines()]
    save(tmp_path / "ImageSets/Segmentation/train.txt", "\n".join([*sorted(names), "other"]))
    (source,) = Voc2012DataModule(root=tmp_path, subset=path).catalog.listed("train")
    assert list(source.index.ids()) == sorted(names) and len(names) == count


def test_statistics_and_pasted_objects_come_from_the_subset(root, tmp_path):
    def both(make):
        thin = make(subset=2)
        return thin, make(exclude=sorted({*make().ids("train")} - {*thin.ids("train")})), make()

    settings = {"class_weighting": "enet", "normalize": "mean"}
    thin, same, whole = both(lambda **chosen: photos(root, **settings, **chosen))
    assert thin.normalization == same.normalization != whole.normalization
    assert thin.class_weights.equal(same.class_weights)
    assert not thin.class_weights.equal(whole.class_weights)

    words = ("dataset=lidar_folder", f"dataset.root={scans.lidar_folder(tmp_path)}", "aug=second")
    sizes = []
    for subset in (1, 0.5):
        dm = densefeed.load(*words, "mode=train_noval", f"dataset.subset={subset}", "batch_size=2")
        (source,) = dm.loaders.training_maker().sources
        scene = source.pipeline.draw(source.read(source.index[0], dm.loaders.cache), None)
        sizes.append(len(scene.database.boxes))
    assert sizes[0] == 2 * sizes[1] > 0


def test_each_sample_is_validated_in_one_fold_with_its_whole_scene(root):
    folds = [photos(root, folds=3, fold=fold, scene_pattern="(.*)_") for fold in range(3)]
    assert sorted(name for dm in folds for name in dm.ids("val")) == NAMES
    assert all(7 <= len(dm.ids("val")) <= 9 for dm in folds)
    for dm in (*folds, photos(root, scene_pattern="^[a-z]", val_split=0.3)):
        assert sorted(dm.ids("train") + dm.ids("val")) == NAMES
        assert not {name[0] for name in dm.ids("train")} & {name[0] for name in dm.ids("val")}
    seeded = [photos(root, folds=5, split_seed=seed).ids("val") for seed in (0, 1)]
    assert seeded[0] != seeded[1] and len(seeded[0]) == 5


def test_folds_replace_an_official_split_and_keep_a_pairs_directions_together(tmp_path):
    root, held_out = trees.chairs2(tmp_path), []
    for fold in range(2):
        dm = FlyingChairs2DataModule(root=root, direction="both", folds=2, fold=fold)
        with pytest.warns(DataWarning, match="has its own split, but dataset.folds"):
            held_out.append(dm.ids("val"))
        assert set(Counter(name[:-3] for name in held_out[-1]).values()) == {2}
    dm.mode = "train_noval"
    with pytest.warns(DataWarning, match="dataset.folds is not used: mode=train_noval"):
        assert sorted(dm.ids("train")) == sorted(held_out[0] + held_out[1])


def test_a_mixture_hands_its_subset_and_folds_to_parts_without_their_own(root):
    parts = {"x": Part(photos(root)), "y": Part(photos(root, subset=3, val_split=0))}
    dm = MixDataModule(parts=parts, subset=0.5, folds=4, fold=1)
    alone = photos(root, subset=0.5, folds=4, fold=1)
    assert dm.ids("val") == [f"x/{name}" for name in alone.ids("val")]
    assert dm.ids("train")[:-3] == [f"x/{name}" for name in alone.ids("train")]
    assert Counter(name[0] for name in dm.ids("train")) == {"x": 9, "y": 3}
    for name, value in (("subset", 0.5), ("folds", 4)):
        with pytest.warns(DataWarning, match=f"{name} is not used: every part has its own"):
            MixDataModule(parts={"y": parts["y"]}, **{name: value})


def test_a_val_dataset_may_be_a_fold(root):
    dm = photos(root, folds=4, val_dataset=photos(root, folds=4))
    assert sorted(dm.ids("train") + dm.ids("val")) == NAMES


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subset": 0}, "must be a share above 0"),
        ({"subset": 2.5}, "must be a share above 0"),
        ({"subset": 99}, "training has 21 samples"),
        ({"subset": "absent.txt"}, "which is not a file"),
        ({"fold": 0}, "folds is not set"),
        ({"folds": 3, "fold": 3}, "must be 0 to 2"),
        ({"folds": 8, "scene_pattern": "^."}, "has 7 scenes"),
        ({"scene_pattern": "(a"}, "must be a regular expression"),
        ({"scene_pattern": "a"}, "does not match the id b_0"),
        ({"unlabelled": "rest"}, "dataset.subset leaves, but that is not set"),
        ({"unlabelled": "rest", "subset": 4, "labelled_share": 0.3}, "2.4 of a device's 8"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(root, settings, message):
    with pytest.raises(ConfigError, match=message):
        photos(root, **settings).train_dataloader()


def test_a_subset_that_could_not_apply_is_refused(root):
    with pytest.raises(ConfigError, match=r"val_dataset\.subset would be ignored"):
        photos(root, val_dataset=photos(root, subset=0.5)).setup()
    with pytest.raises(ConfigError, match="a mixture takes a share"):
        MixDataModule(parts={"x": Part(photos(root))}, subset=5)


def test_the_rests_masks_are_never_needed(root, tmp_path, cli):
    root = shutil.copytree(root, tmp_path / "photos")
    rest = [name for name in semi(root).ids("train") if name.startswith("unlabelled/")]
    before = stream(semi(root).train_dataloader())
    for number, name in enumerate(rest):
        mask = root / f"masks/{name.removeprefix('unlabelled/')}.png"
        mask.unlink() if number % 2 else save(mask, trees.paletted(blocks([9])))
    assert len(rest) == 16 and stream(semi(root).train_dataloader()) == before
    words = ("dataset=segmentation_folder", f"dataset.root={root}", CLASSES, "dataset.subset=4")
    words += ("dataset.val_split=0.16", "unlabelled=rest", "class_weighting=enet")
    assert cli(*words, "command=check").summary["findings"] == []
    assert cli(*words, "command=cache", f"cache.dir={tmp_path / 'cache'}").error is None
    assert semi(root, class_weighting="enet").class_weights.all()
    summary = cli(*words).summary
    assert "is_labelled" in summary["batch"]
    assert summary["splits"]["train"]["origin"].startswith("4 of 20 (subset=4, split_seed=0) from")


def test_an_epoch_has_each_unlabelled_sample_once_and_repeats_the_labelled(root):
    batches = list(semi(root).train_dataloader())
    for batch in batches:
        assert batch["is_labelled"].tolist() == [True, False] * 4
        assert (batch["label"] != 255).flatten(1).any(1).equal(batch["is_labelled"])
    seen = Counter(name for batch in batches for name in batch["id"])
    assert seen == {name: 1 if "/" in name else 4 for name in semi(root).ids("train")}


@pytest.mark.parametrize(
    "settings",
    [
        {"labelled_share": 0.25},
        {"labelled_share": 0.75, "steps_per_epoch": 5},
        {"unlabelled": "val", "subset": None},
        {"rare_class_temperature": 0.1, "rare_class_pixels": 600},
    ],
)
def test_ranks_and_a_resume_change_no_sample_and_no_share(root, monkeypatch, settings):
    def make():
        return semi(root, global_batch_size=8, **settings)

    whole = stream(make().train_dataloader(), epochs=2)
    dm, resumed = make(), make()
    next(iter(dm.train_dataloader()))
    resumed.load_state_dict(dm.state_dict())
    assert stream(resumed.train_dataloader(), epochs=2) == whole[8:]
    sharded = []
    for rank in range(2):
        monkeypatch.setattr(LoopState, "ranks", lambda _, rank=rank: Ranks(rank, 2, 2))
        sharded += stream(make().train_dataloader(), epochs=2)
        shares = {batch["is_labelled"].sum().item() / 4 for batch in make().train_dataloader()}
        assert shares == {dm.labelled_share}
    assert sorted(sharded) == sorted(whole)


def test_a_mixtures_weights_hold_among_its_labelled_samples(root):
    thin = photos(root, subset=2, unlabelled="rest", val_split=0)
    parts = {"x": Part(thin, weight=3), "y": Part(photos(root, val_split=0), weight=1)}
    dm = MixDataModule(parts=parts, labelled_share=0.5, exclude=["x/a_0", "x/a_1"])
    order, names = dm.loaders.order(), [source.name for source in dm.catalog.sources("train")]
    seen = Counter(names[order.key(0, p).source] for p in range(order.pass_length))
    assert seen["x/unlabelled"] == seen["x"] + seen["y"]
    assert seen["x"] == pytest.approx(3 * seen["y"], rel=0.01)
    assert not [name for name in dm.ids("train") if name[0] == "x" and name[-3:] in ("a_0", "a_1")]


@pytest.mark.parametrize(
    "change",
    [{"subset": 5}, {"fold": 1}, {"labelled_share": 0.25}, {"rare_class_temperature": 1}],
)
def test_a_checkpoint_of_other_data_is_refused(root, change):
    settings = {"folds": 4, "val_split": None, "rare_class_pixels": 9, "rare_class_temperature": 2}
    ours, other = semi(root, **settings), semi(root, **settings | change)
    assert ours.loaders.describe() != other.loaders.describe()
    with pytest.raises(ConfigError, match="other data settings"):
        other.load_state_dict(ours.state_dict())


def test_a_share_without_unlabelled_samples_says_so_and_pooled_batches_keep_their_keys(root):
    with pytest.warns(DataWarning, match="labelled_share has no effect"):
        assert next(iter(semi(root, subset=1).train_dataloader()))["is_labelled"].all()
    pooled = semi(root, unlabelled="val", labelled_share=None)
    assert "is_labelled" not in next(iter(pooled.train_dataloader()))


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """Masks of 40x100 pixels. Class 2 is a speck in "d", too small for it to count."""
    root = tmp_path_factory.mktemp("rare")
    columns = {"a": (0, 0), "b": (30, 0), "c": (20, 10), "d": (0, 1), "e": (0, 10)}
    for name, (ones, twos) in columns.items():
        row = np.repeat([0, 1, 2], [100 - ones - twos, ones, twos]).astype("u1")
        save(root / f"masks/{name}.png", np.tile(row, (40, 1)))
        save(root / f"images/{name}.png", texture((40, 100)))
    return lambda **settings: SegmentationFolderDataModule(
        **{"root": root, "classes": list("xyz"), "mode": "train_noval", "batch_size": 5}
        | {"rare_class_temperature": 0.1, "rare_class_pixels": 100, **settings}
    )


def test_rare_class_sampling_draws_a_class_by_daformers_rule_and_then_an_image(rare):
    order = rare(steps_per_epoch=600).loaders.order()
    keys = [order.key(0, position) for position in range(3000)]
    chance = torch.softmax((1 - torch.tensor([429, 50, 21]) / 500) / 0.1, 0).tolist()
    seen = Counter((key.wanted[0], "abcde"[key.record]) for key in keys)
    expected = {(c, name): chance[c] / 2 for c, names in ((1, "bc"), (2, "ce")) for name in names}
    assert {pair: n / 3000 for pair, n in seen.items() if pair[0]} == pytest.approx(
        expected, abs=0.03
    )


def test_a_crop_is_drawn_again_until_the_class_shows_and_replays(rare):
    dm = rare(crop=RandomCrop((40, 40)), rare_class_temperature=0.001, steps_per_epoch=40)
    batches = list(dm.train_dataloader())
    shown = torch.cat([(batch["label"] == 2).sum((1, 2)) > 50 for batch in batches])
    assert shown.float().mean() == pytest.approx(1 - (52 / 61) ** 11, abs=0.08)  # 9 of 61 windows
    again = dm.replay(0, 7)
    assert again.params[0]["crop"]["for_class"] == 2
    assert again.batch["image"][0].equal(batches[1]["image"][2])


def test_rare_class_counts_are_kept_and_a_class_that_is_too_small_is_named(rare, monkeypatch):
    rare().loaders.order()
    monkeypatch.setattr("densefeed.loading.pipeline.Source.read", None)
    with pytest.warns(DataWarning, match="never draws z"):
        rare(rare_class_pixels=400).loaders.order()
    with pytest.raises(ConfigError, match="Lower rare_class_pixels"):
        rare(rare_class_pixels=4000).loaders.order()


@pytest.mark.filterwarnings("ignore:These classes never occur")
@pytest.mark.parametrize("dataset", ["semantic_kitti", "lidar_folder"])
def test_point_class_weights_equal_a_plain_count_and_reach_the_loss(tmp_path, dataset):
    root = getattr(scans, dataset)(tmp_path)
    words = (f"dataset={dataset}", f"dataset.root={root}", "mode=train_noval", "batch_size=1")
    words += ("segmentation=true",) * (dataset == "lidar_folder")
    dm = densefeed.load(*words, "class_weighting=enet")
    batches = [dm.finish_batch(batch, torch.float32) for batch in dm.train_dataloader()]
    labels = torch.cat([batch["point_labels"] for batch in batches])
    counts = labels[labels != 255].bincount(minlength=len(dm.point_class_names))
    weights = (counts > 0) / (1.02 + counts / counts.sum()).log()
    torch.testing.assert_close(dm.class_weights, weights)
    model, batch = PointProbe(dm).eval(), batches[0]
    logits = model(batch["points"], 1)
    loss = cross_entropy(logits, batch["point_labels"], weights, ignore_index=255)
    torch.testing.assert_close(model.loss(batch), loss)


def test_class_weighting_needs_labelled_points(tmp_path):
    dm = LidarFolderDataModule(root=scans.lidar_folder(tmp_path), class_weighting="enet")
    with pytest.raises(ConfigError, match="Set segmentation=true"):
        dm.setup()
