"""Mixtures, and the published experiments."""

import dataclasses
import pickle
from collections import Counter

import pytest
import pytorch_lightning as pl

import densefeed
from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed import transforms as T
from densefeed.datamodules import MixDataModule, Part
from densefeed.datamodules.run_settings import RUN_SETTINGS
from densefeed.errors import DataWarning
from tests.support import trees
from tests.support.batches import first, stream, warp_error

Chairs, Sintel, Kitti = D.FlyingChairsDataModule, D.SintelDataModule, D.KittiFlow2015DataModule


def parts_of(ids):
    return Counter(name.partition("/")[0] for name in ids)


def epoch_ids(dm, epoch=0):
    """The ids that a loader would give, without the cost of making the samples."""
    order, sources = dm.loaders.order(), dm.catalog.sources("train")
    keys = (order.key(epoch, position) for position in range(order.epoch_length))
    return [sources[key.source].label(sources[key.source].index[key.record].id) for key in keys]


def mixture(root, chairs=None, sintel=None, **settings):
    parts = {"chairs": Part(Chairs(), **chairs or {}), "sintel": Part(Sintel(), **sintel or {})}
    return MixDataModule(parts=parts, root=root, **{"batch_size": 4} | settings)


def test_shares_match_the_weights_whatever_the_parts_sizes(downloads):
    parts = {
        "chairs": Part(Chairs(), weight=1),
        "sintel": Part(Sintel(pass_name="both"), weight=2),
        "kitti": Part(Kitti(), weight=7),
    }
    dm = MixDataModule(parts=parts, root=downloads, crop=T.RandomCrop((8, 8)), cache="memory")
    ids = [name for batch in dm.train_dataloader() for name in batch["id"]]
    assert ids == epoch_ids(dm)
    shares = {name: count / len(ids) for name, count in parts_of(ids).items()}
    assert shares == pytest.approx({"chairs": 0.1, "sintel": 0.2, "kitti": 0.7}, abs=0.003)
    assert parts_of(ids[:200])["kitti"] == pytest.approx(140, abs=20)  # shuffled, not in blocks
    for part in parts:
        counts = Counter(name for name in ids if name.startswith(part)).values()
        assert max(counts) - min(counts) <= 4


def test_repeat_gives_each_sample_so_often(downloads):
    dm = mixture(downloads, sintel={"repeat": 3})
    ids = Counter(name for batch in dm.train_dataloader() for name in batch["id"])
    assert ids == {name: 3 if name.startswith("sintel/") else 1 for name in dm.ids("train")}


def test_each_part_has_its_own_validation_loader(downloads):
    class Listener(pl.LightningModule):
        def validation_step(self, batch, batch_idx, dataloader_idx):
            heard.append((dataloader_idx, parts_of(batch["id"]), float(batch["images"].max()) <= 1))

    heard = []
    trainer = pl.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    trainer.validate(Listener(), datamodule=mixture(downloads), verbose=False)
    assert heard == [(0, {"chairs": 2}, True), (1, {"sintel": 2}, True)]


def test_the_mode_reaches_every_part(downloads):
    both = mixture(downloads, mode="train_noval")
    assert parts_of(both.ids("train")) == {"chairs": 6, "sintel": 6}
    assert parts_of(mixture(downloads, mode="test").ids("test")) == {"sintel": 6}


def test_a_part_inherits_the_steps_that_it_does_not_give(downloads):
    parts = {"chairs": Part(Chairs(aug=[])), "sintel": Part(Sintel(crop=T.RandomCrop((20, 30))))}
    steps = {"crop": T.RandomCrop((32, 40)), "aug": [T.HorizontalFlip()]}
    batch = first(MixDataModule(parts=parts, root=downloads, **steps).train_dataloader())
    seen = {
        (name[:6], int(valid.sum()), bool(flow[0, 0, 0] < 0))
        for name, valid, flow in zip(batch["id"], batch["valid"], batch["flow"], strict=True)
    }
    assert seen == {("chairs", 32 * 40, False), ("sintel", 20 * 30, True)}


def test_a_sweep_over_aug_reaches_every_part_and_keeps_what_differs(downloads):
    def steps(aug):
        dm = densefeed.load(
            *("dataset=mix", f"dataset.root={downloads}", f"aug={aug}"),
            "+dataset.parts.a={dataset:sintel,weight:2}",
            "+dataset.parts.b={dataset:kitti_flow_2015,weight:1,aug:{erase:{p:0.1}}}",
            "+dataset.parts.c={dataset:hd1k,weight:1,aug:none}",
        )
        return [part.aug for part in dm.members.values()]

    a, b, c = steps("raft")
    assert (a["erase"].p, b["erase"].p, c) == (0.5, 0.1, {})
    assert (a["color"].contrast, b["color"].contrast) == (0.4, 0.3)
    assert [list(aug) for aug in steps("basic")] == [["hflip", "vflip"], ["hflip", "vflip"], []]


def test_a_part_that_names_another_option_gets_it_with_the_experiments_values():
    part = "{dataset:sintel,aug:raft,crop:center,pad:edge}"
    words = ["experiment=pwcnet_chairs_things", f"+dataset.parts.extra={part}"]
    extra = densefeed.load(*words, "pad=edge").members["extra"]
    assert (extra.aug["hflip"].p, extra.crop.size, extra.pad.multiple) == (0.5, (256, 448), 64)


def test_a_part_may_replace_a_value_that_varies_by_the_kind_of_data():
    part = "+dataset.parts.a={dataset:hd1k,aug:{vflip:{p:0.3},erase:null}}"
    aug = densefeed.load("dataset=mix", "aug=raft", part).members["a"].aug
    assert aug["vflip"].p == 0.3 and "erase" not in aug


def test_rafts_validation_on_the_command_line(downloads):
    dm = densefeed.load(
        *("experiment=raft_things", f"dataset.root={downloads}"),
        *("val_dataset=mix", f"val_dataset.root={downloads}"),
        "+val_dataset.parts.clean={dataset:sintel,mask_invalid:false}",
        "+val_dataset.parts.final={dataset:sintel,mask_invalid:false,pass_name:final}",
    )
    assert [parts_of(first(loader)["id"]) for loader in dm.val_dataloader()] == [
        *({"clean": 6}, {"final": 6})
    ]


def test_a_generated_part_needs_no_root(downloads):
    parts = {"made": Part(D.SyntheticFlowDataModule(num_samples=8)), "chairs": Part(Chairs())}
    dm = MixDataModule(parts=parts, root=downloads)
    assert parts_of(dm.ids("train")) == {"made": 8, "chairs": 4}


def test_a_mixture_as_val_dataset_scores_each_part_as_it_would_alone(downloads):
    parts = {"final": Sintel(pass_name="final"), "kitti": Kitti(), "chairs": Chairs()}
    others = MixDataModule(parts={name: Part(part) for name, part in parts.items()}, root=downloads)
    dm = D.FlyingThings3DDataModule(root=downloads, val_dataset=others, pad=T.Pad(32))
    assert parts_of(dm.ids("val")) == {"final": 6, "kitti": 3, "chairs": 2}
    assert [first(loader)["valid"].shape[1] for loader in dm.val_dataloader()] == [64] * 3


def test_access_replay_and_predictions_go_by_the_parts_names(downloads, tmp_path):
    dm = mixture(downloads, aug=[T.ColorJitter()])
    assert dm.get_samples(9, deterministic=True, simple_IDs=True)[2] == dm.ids("val")
    assert dm.replay(0, id="chairs/pair_00004").batch["flow"][0, :, 0, 0].tolist() == [4, -2]
    for loader in dm.predict_dataloader():
        dm.write_predictions(batch := first(loader), batch["flow"], tmp_path)
    assert (tmp_path / "chairs/training/pair_00003.flo").exists()
    _, flows, predictions, _ = dm.get_samples(4, split="val_with_preds", as_list=False)
    assert (flows == predictions).all()


def test_a_mixture_repeats_under_other_machinery_and_resumes(downloads):
    def make(**settings):
        return mixture(downloads, sintel={"repeat": 2}, aug=[T.RandomZoom()], **settings)

    expected = stream(make().train_dataloader(), epochs=2)
    copy = pickle.loads(pickle.dumps(make(num_workers=0, cache="memory")))
    assert stream(copy.train_dataloader(), epochs=2) == expected
    stopped, resumed = make(), make()
    first(stopped.train_dataloader())
    resumed.load_state_dict(stopped.state_dict())
    assert stream(resumed.train_dataloader(), epochs=2) == expected[4:]


def test_nothing_in_it_is_specific_to_flow(tmp_path):
    parts = {
        "voc": Part(D.Voc2012DataModule(root=trees.voc(tmp_path / "voc"))),
        "sbd": Part(D.SbdDataModule(root=trees.sbd(tmp_path / "sbd"))),
    }
    dm = MixDataModule(parts=parts, batch_size=5)
    assert parts_of(first(dm.train_dataloader())["id"]) == {"voc": 2, "sbd": 3}
    assert dm.class_names[15] == "person"


def test_mistakes_in_a_mixture(downloads):
    with pytest.raises(ConfigError, match="Give every part a weight, or none"):
        mixture(downloads, chairs={"weight": 2})
    with pytest.raises(ConfigError, match="weight is 0"):
        Part(Chairs(), weight=0)
    with pytest.raises(ConfigError, match="must agree on occlusions"):
        MixDataModule(parts={"a": Part(Chairs()), "b": Part(Sintel(occlusions=True))})
    with pytest.raises(ConfigError, match="must agree on task"):
        MixDataModule(parts={"a": Part(Chairs()), "b": Part(D.Voc2012DataModule())})
    with pytest.raises(DataError, match="Sintel's folder"):
        mixture(downloads / "FlyingChairs_release").setup()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("", "one or more named parts"),
        ("{weight:2}", r"parts\.a names no dataset"),
        ("{dataset:sintle}", "Did you mean sintel"),
        ("{dataset:sintel,pass:final}", r"parts\.a\.pass is not a setting"),
        ("{dataset:sintel,wieght:2}", "Did you mean weight.*val_split, dataset, weight, repeat"),
        ("{dataset:sintel,mode:train_noval}", r"dataset\.parts\.a\.mode would be ignored"),
        ("{dataset:sintel,seed:0}", r"dataset\.parts\.a\.seed would be ignored"),
        ("{dataset:sintel,aug:{eraser:{p:0}}}", r"parts\.a\.aug\.eraser is not a setting"),
    ],
)
def test_mistakes_in_a_part_on_the_command_line(part, message):
    with pytest.raises(ConfigError, match=message):
        densefeed.load("dataset=mix", *([f"+dataset.parts.a={part}"] if part else []))


def test_a_runs_settings_are_refused_in_a_part_and_in_a_val_dataset(downloads):
    own = {field.name for field in dataclasses.fields(D.DataModule)} - set(RUN_SETTINGS)
    assert own == {"aug", "exclude", "val_dataset", "cache_dir", "root"}
    with pytest.raises(ConfigError, match=r"parts\.a\.batch_size would be ignored"):
        MixDataModule(parts={"a": Part(Sintel(batch_size=2))})
    with pytest.raises(ConfigError, match=r"val_dataset\.mode would be ignored"):
        Chairs(val_dataset=Sintel(mode="test"))
    with pytest.raises(ConfigError, match=r"val_dataset\.seed would be ignored"):
        densefeed.load("val_dataset=sintel", "+val_dataset.seed=0")
    whole = Sintel(root=downloads, val_dataset=Chairs(mode="val_notrain"))
    assert len(whole.ids("val")) == 6


def test_a_val_dataset_looks_under_our_root_and_then_the_usual_one(downloads, monkeypatch):
    monkeypatch.delenv("DENSEFEED_DATA", raising=False)
    mixed, chairs = MixDataModule(parts={"a": Part(Sintel())}), downloads / "FlyingChairs_release"
    for other, where in ((Sintel(), "val_dataset"), (mixed, r"val_dataset\.parts\.a")):
        assert len(Chairs(root=downloads, val_dataset=other).ids("val")) == 6
        with pytest.raises(ConfigError, match=rf"^{where}\.root is not set"):
            Chairs(root=chairs, val_dataset=other).setup()
    with pytest.raises(ConfigError, match=r"^val_dataset\.root is not set"):
        D.FlowFolderDataModule(
            root=downloads / "mine", val_dataset=D.FlowFolderDataModule()
        ).setup()
    monkeypatch.setenv("DENSEFEED_DATA", str(downloads))
    assert len(Chairs(root=chairs, val_dataset=Sintel()).ids("val")) == 6


def test_what_a_part_lacks_is_named_with_the_parts_own_setting(tmp_path):
    words = ["experiment=pwcnet_chairs_things", f"dataset.root={tmp_path}"]
    trees.chairs(tmp_path / "chairs", 3)
    lacks = r"^dataset\.root is .*Set dataset\.parts\.things\.root .*dataset\.parts\.things=null"
    unsplit = pytest.warns(
        DataWarning, match=r"chairs\.val_split=.*add FlyingChairs_train_val\.txt"
    )
    with unsplit, pytest.raises(DataError, match=lacks):
        densefeed.load(*words).setup()
    assert len(densefeed.load(*words, "dataset.parts.things=null").ids("train")) == 2
    trees.things(tmp_path / "things", extension="flo")
    with pytest.raises(DataError, match=r"set dataset\.parts\.things\.skip_unused=false"):
        densefeed.load(*words).setup()
    dm = densefeed.load(*words, "dataset.parts.things.skip_unused=false")
    assert set(parts_of(dm.ids("train"))) == {"chairs", "things"}


def test_a_parts_own_zoom_is_changed_in_the_part():
    words = ["scale.min_log2=0", "dataset.parts.kitti.scale.min_log2=-0.1"]
    parts = densefeed.load("experiment=raft_sintel", *words).members.values()
    assert [part.scale.min_log2 for part in parts] == [0, 0, 0, -0.1, -0.5]


# Experiments


def dense(crop, low, high):
    return {
        "scale": T.RandomScale(low, high, stretch_p=0.8, stretch_log2=0.2, crop_margin=8, p=0.8),
        "crop": T.RandomCrop(crop, last_offset=False, fill=0),
        "flips": [0.5, 0.1],
        "color": T.ColorJitter(0.4, 0.4, 0.4, 0.5 / 3.14, asymmetric_p=0.2),
        "pad": T.Pad(8, "edge", "center"),
    }


def sparse(crop, low, high, hflip=0.5):
    return {
        "scale": T.RandomScale(low, high, stretch_p=0, crop_margin=1, p=0.8),
        "crop": T.RandomCrop(crop, margin_bottom=20, margin_sides=50, last_offset=False, fill=0),
        "flips": [hflip, 0],
        "color": T.ColorJitter(0.3, 0.3, 0.3, 0.3 / 3.14),
        "pad": T.Pad(8, "edge", "bottom"),
    }


WIDE = (368, 768)
RAFT = {  # the global batch, the pairs in a pass over the generated trees, and each part's steps
    "chairs": (10, 4, [dense((368, 496), -0.1, 1.0)]),
    "things": (6, 4 * 2 * 2, [dense((400, 720), -0.4, 0.8)]),
    "kitti": (6, 3, [sparse((288, 960), -0.2, 0.4, hflip=0)]),
    "sintel": (
        *(6, 2 * 6 * 100 + 4 * 2 + 3 * 200 + 4 * 5),
        [*[dense(WIDE, -0.2, 0.6)] * 3, sparse(WIDE, -0.3, 0.5), sparse(WIDE, -0.5, 0.2)],
    ),
}


@pytest.mark.parametrize("stage", RAFT)
def test_rafts_stages_have_their_published_values(downloads, stage):
    global_batch, pairs, recipes = RAFT[stage]
    dm = densefeed.load(f"experiment=raft_{stage}", f"dataset.root={downloads}", "num_gpus=2")
    assert dm.loaders.order().pass_length == pairs
    for part, recipe in zip(getattr(dm, "members", {"": dm}).values(), recipes, strict=True):
        flips = [part.aug["hflip"].p, part.aug["vflip"].p]
        sizing = {"scale": part.scale, "crop": part.crop, "pad": part.pad}
        assert sizing | {"flips": flips, "color": part.aug["color"]} == recipe
        assert part.aug["erase"] == T.RandomErase((1, 2), (50, 99), p=0.5)
    images = dm.to_device(first(dm.train_dataloader()), "cpu")["images"]
    assert images.shape == (global_batch, 2, 3, *recipes[0]["crop"].size)
    assert images.is_floating_point() and images.min() >= 0 and 100 < images.max() <= 255


def test_raft_sintel_runs_on_its_five_parts(downloads, cli):
    words = ["experiment=raft_sintel", f"dataset.root={downloads}", "crop.size=[40,56]"]
    outcome = cli(*words)
    assert not outcome.error
    splits = outcome.summary["splits"]
    assert [splits[name]["samples"] for name in ("train", "val")] == [6 + 6 + 8 + 3 + 4, 4]
    assert splits["val"]["origin"] == "the dataset's own split (things 4)"
    dm = densefeed.load(*words, "aug.color.p=0", "aug.erase.p=0", "batch_size=1")
    ids = epoch_ids(dm)
    counts = {"sintel_clean": 600, "sintel_final": 600, "things": 8, "kitti": 600, "hd1k": 20}
    assert parts_of(ids) == counts
    for part in counts:
        position = next(n for n, name in enumerate(ids) if name.startswith(part))
        batch = dm.replay(0, position).batch
        assert warp_error(batch) < 0.2 * warp_error(batch, gain=0)


@pytest.mark.parametrize("word", ["scale=none", "scale=fixed", "aug=basic", "crop=center"])
def test_raft_sintels_groups_can_be_replaced(word):
    group = word.partition("=")[0]
    plain = getattr(densefeed.load("experiment=raft_sintel", "dataset=hd1k", word), group)
    assert getattr(densefeed.load("experiment=raft_sintel", word).members["hd1k"], group) == plain


def test_pwcnets_published_values(downloads):
    dm = densefeed.load("experiment=pwcnet_chairs_things", f"dataset.root={downloads}")
    assert parts_of(dm.ids("train") + dm.ids("val")) == {"chairs": 6, "things": 5}
    assert dm.members["things"].val_split == 0.03
    for part in dm.members.values():
        assert list(part.aug.values()) == [
            *(T.HorizontalFlip(p=0.5), T.VerticalFlip(p=0.5)),
            T.RandomShift(0.05, p=0.5, beyond_crop=False),
            T.RandomZoom(0.05, p=0.5, beyond_crop=False),
        ]
    images = dm.to_device(first(dm.train_dataloader()), "cpu")["images"]
    assert images.shape == (16, 2, 3, 256, 448) and 0.5 < images.max() <= 1
    for loader in dm.val_dataloader():
        images = first(loader)["images"]
        assert images.shape[-2:] == (64, 64) and not images[..., 48:, :].any()
