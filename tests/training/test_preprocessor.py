"""A checkpoint prepares new inputs as its run prepared the validation data."""

import dataclasses

import numpy as np
import pytest
import pytorch_lightning as pl
import tifffile
import torch
from PIL import Image

import densefeed
from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed.config.options import option_names
from densefeed.loading.cache import Cache
from densefeed.models.segmentation import SegmentationProbe
from densefeed.transforms import CenterCrop
from tests.support import drives, nuscenes_tree, trees
from tests.support.batches import first
from tests.support.lidar_fixtures import streets  # noqa: F401
from tests.support.pairs import Pairs

EXPERIMENTS = [name for name in option_names("experiment") if name != "none"]
LABELS = ("label", "flow", "valid", "box", "anchor", "reg_", "dir_", "importance", "heat", "center")
ABOUT_THE_SAMPLE = ("id", "is_test", "source")


def saved(dm, folder):
    torch.save({"data": dm.state_dict()}, path := folder / "run.ckpt")
    return path


def assert_same_inputs(ours, theirs):
    inputs = [k for k in theirs if k not in ABOUT_THE_SAMPLE and not k.startswith(LABELS)]
    assert {"image", "images", "voxels", "points"} & set(inputs)
    for key in inputs:
        assert ours[key].dtype == theirs[key].dtype, key
        assert ours[key].equal(theirs[key]), key


def data_for(name, root, streets):  # noqa: F811
    """Overrides that give an experiment small data, in its own layout where that matters."""
    if "nuscenes" in name:
        nuscenes_tree.write(root)
        return [f"dataset.root={root}"]
    if "second" in name or "pointpillars" in name:
        return [f"dataset.root={streets}"]
    if name == "light_curtain":
        return ["dataset.num_samples=8", "eval_batch_size=4"]
    if name.startswith("daformer"):
        trees.gta5(root / "GTA5")
        trees.cityscapes(root / "cityscapes")
        roots = [f"dataset.root={root}/GTA5", f"val_dataset.root={root}/cityscapes"]
        return [*roots, "rare_class_temperature=null"]
    task = "flow" if "raft" in name or "pwcnet" in name else "segmentation"
    return [f"dataset=synthetic_{task}", "dataset.num_samples=8", "dataset.size=[37,51]"]


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_batch_is_the_validation_loaders(name, tmp_path, streets):  # noqa: F811
    words = ("mode=train_with_val", "num_workers=0", "eval_batch_size=1")
    dm = densefeed.load(f"experiment={name}", *words, *data_for(name, tmp_path, streets))
    expected = dm.to_device(first(dm.val_dataloader()), "cpu")
    source, record = dm.catalog.locate(expected["id"][0], "val")
    inputs = [record.path(r) for r in ("image", "frame1", "frame2", "scan") if r in record.files]
    changes = {}
    if dm.task == "lidar":  # KITTI's records have an image too
        inputs = inputs[-1:]
    if name == "light_curtain":  # its scenes are depth images
        inputs = [record.path("depth")]
        changes = {
            "focal_length": source.read(record, Cache()).depth.focal_length,
            "depth_unit": 0.01,
        }
    elif "nuscenes" in name:
        inputs = [source.read(record, Cache()).points]
    prepare = densefeed.preprocessor(saved(dm, tmp_path), **changes)
    assert_same_inputs(batch := prepare(*inputs), expected)
    assert getattr(prepare.datamodule, "class_names", None) == getattr(dm, "class_names", None)
    if dm.task == "lidar":
        found = {"boxes": [[9, 1, -1, 4, 2, 1.5, 0.3]], "classes": [1], "scores": [0.5]}
        predictions = [found] * len(batch["id"])
        ours, theirs = prepare.to_source(batch, predictions), dm.to_source(expected, predictions)
        np.testing.assert_array_equal(ours.boxes, list(theirs)[-1][1].boxes)
        return
    assert_same_inputs(prepare(*(np.asarray(Image.open(path)) for path in inputs)), expected)
    predictions = torch.randn(1, getattr(dm, "num_classes", 2), *batch["padding"].shape[-2:])
    ((_, theirs),) = dm.to_source(expected, predictions)
    np.testing.assert_array_equal(prepare.to_source(batch, predictions), theirs)


def test_a_real_kitti_scan_is_cut_to_the_cameras_view(real_data):
    root = real_data / "lidar" / "KITTI"
    words = ("experiment=second_car", "mode=val_notrain", "eval_batch_size=1", "num_workers=0")
    dm = densefeed.load(*words, root=root)
    expected = dm.to_device(first(dm.val_dataloader()), "cpu")
    record, prepare = dm.listing.labelled[0], densefeed.preprocessor(dm)
    assert_same_inputs(prepare(record.path("scan")), expected)
    cloud = np.fromfile(record.path("scan"), "f4").reshape(-1, 4)
    assert_same_inputs(prepare(cloud, calib=record.path("calib")), expected)


def test_a_cloud_without_its_calibration_is_refused_or_taken_whole(streets):  # noqa: F811
    dm = D.KittiObjectDataModule(root=streets)
    record = dm.listing.labelled[0]
    cloud = np.array([[10, 0, 0, 0.5], [-10, 0, 0, 0.5]], "f4")  # ahead of the car, and behind it
    prepare = densefeed.preprocessor(dm)
    assert prepare(cloud, calib=record.path("calib"))["points"][:, 1].tolist() == [10]
    with pytest.raises(ConfigError, match=r"as calib.*field_of_view=False"):
        prepare(cloud)
    whole = densefeed.preprocessor(dm, field_of_view=False)
    assert whole(cloud)["points"][:, 1].tolist() == [10, -10]


def test_a_raw_nuscenes_scan_is_refused(tmp_path):
    nuscenes_tree.write(tmp_path)
    dm = D.NuScenesDataModule(root=tmp_path)
    with pytest.raises(DataError, match="has beam numbers as its fifth value"):
        densefeed.preprocessor(dm)(dm.listing.labelled[0].path("scan"))


def test_a_run_with_sweeps_takes_the_joined_cloud(tmp_path):
    settings = {"mode": "val_notrain", "eval_batch_size": 1, "num_workers": 0}
    dm = D.LidarFolderDataModule(root=drives.write(tmp_path), sweeps=3, **settings)
    expected = dm.to_device(list(dm.val_dataloader())[-1], "cpu")
    source, record = dm.catalog.locate(expected["id"][0], "val")
    prepare = densefeed.preprocessor(dm)
    assert prepare(source.read(record, Cache()).points)["points"].equal(expected["points"])
    with pytest.raises(DataError, match=r"must hold numbers of shape \(N, 5\)"):
        prepare(drives.scan(0))


def test_classes_of_points_go_back_to_the_whole_cloud():
    cloud = np.random.default_rng(0).uniform(-9, 9, (200, 4)).astype("f4")
    labels = (cloud[:, 0] > 0).astype(int)
    settings = {"classes": ["back", "front"], "point_labels": "file", "mode": "train_noval"}
    dm = D.LidarDataModule.from_datasets([(cloud, labels)], **settings)
    prepare = densefeed.preprocessor(dm, point_range=[-5, -9, -9, 5, 9, 9])
    batch = prepare.datamodule.to_device(prepare(cloud), "cpu")
    assert len(batch["points"]) < 200
    found = prepare.to_source(batch, [(batch["points"][:, 1] > 0).long()])
    np.testing.assert_array_equal(found, labels)


def test_a_map_that_is_an_input_is_given_by_name():
    items = [(*Pairs()[n], np.full((32, 48), n + 0.5)) for n in range(3)]
    settings = {"maps": {"depth": {"needed": "all"}}, "eval_batch_size": 1, "num_workers": 0}
    dm = D.SegmentationDataModule.from_datasets(items[:2], items[2:], **settings)
    prepare = densefeed.preprocessor(dm)
    expected = dm.to_device(first(dm.val_dataloader()), "cpu")
    assert_same_inputs(prepare(items[2][0], depth=items[2][2]), expected)
    with pytest.raises(ConfigError, match="takes these inputs: image, depth"):
        prepare(items[2][0])


def test_deep_bands_keep_their_statistics_and_tiles(cli, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("data/train/images/a", "data/val/images/b", "new/c"):
        pixels = rng.integers(4000, size=(64, 64, 4), dtype="u2")
        path = trees.save(tmp_path / f"{name}.tif", b"")
        tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
        if "images" in name:
            path = trees.save(tmp_path / f"{name.replace('images', 'masks')}.tif", b"")
            tifffile.imwrite(path, (pixels[..., 0] // 2000).astype("u1"))
    words = ("dataset=segmentation_folder", f"dataset.root={tmp_path}/data", "dataset.bands=all")
    words += ("dataset.tile=[32,32]", "normalize=dataset", "batch_size=1", "num_workers=0")
    run = cli("command=fit", *words, "trainer.max_steps=1")
    prepare = densefeed.preprocessor(checkpoint := run.folder / "checkpoints/last.ckpt")
    dm = densefeed.load(*words)
    raster = tifffile.imread(tmp_path / "data/val/images/b.tif")
    assert_same_inputs(prepare(raster[:32, :32]), dm.to_device(first(dm.val_dataloader()), "cpu"))
    with pytest.raises(ConfigError, match=r"trained on tiles of \[32, 32\]"):
        prepare(raster)
    with pytest.raises(DataError, match=r"3-channel uint8 image, but .* 4 channels"):
        prepare(trees.texture((32, 32)))
    new = f"dataset.root={tmp_path}/new/c.tif"
    run = cli("command=predict", f"ckpt_path={checkpoint}", new, "num_workers=0")
    assert run.error is None, run.output
    assert tifffile.imread(run.folder / "predictions/test/c.tif").shape == (64, 64)


@dataclasses.dataclass
class MyCrop(CenterCrop):
    pass


@pytest.mark.parametrize(("trained", "given"), [("u2", "f4"), ("f4", "u2")])
def test_an_input_on_another_scale_is_refused(trained, given):
    scales = {"u2": 257, "f4": 1 / 255}
    pairs = [Pairs()[n] for n in range(4)]
    items = [((image.astype(int) * scales[trained]).astype(trained), m) for image, m in pairs]
    dm = D.SegmentationDataModule.from_datasets(items[:2], items[2:], classes=list("abc"))
    prepare, image = densefeed.preprocessor(dm), pairs[0][0]
    expected = torch.from_numpy(image).permute(2, 0, 1).float() / 255
    torch.testing.assert_close(prepare(items[0][0])["image"][0], expected)
    with pytest.raises(DataError, match="but the model was trained on"):
        prepare((image.astype(int) * scales[given]).astype(given))


def test_a_checkpoint_cannot_choose_what_is_built(tmp_path):
    dm = D.SegmentationDataModule.from_datasets(Pairs(), Pairs(2, 9), crop=MyCrop((16, 16)))
    with pytest.raises(ConfigError, match=r"The crop of .* has MyCrop, .* Give crop again"):
        densefeed.preprocessor(path := saved(dm, tmp_path))
    prepare = densefeed.preprocessor(path, crop=MyCrop((16, 16)))
    assert prepare(Pairs()[0][0])["image"].shape == (1, 3, 16, 16)
    state = dm.state_dict()
    state["preprocessing"]["parts"][""]["settings"]["crop"] = {"_class_": "pathlib.Path"}
    torch.save(state, path)
    with pytest.raises(ConfigError, match=r"has pathlib\.Path, which is not part of densefeed"):
        densefeed.preprocessor(path)
    torch.save({"data": state, "object": MyCrop((16, 16))}, path)
    with pytest.raises(ConfigError, match="holds more than tensors and plain values"):
        densefeed.preprocessor(path)
    torch.save({"state_dict": {}}, path)
    with pytest.raises(ConfigError, match="does not say how its data was prepared"):
        densefeed.preprocessor(path)


class Inverted(D.SyntheticSegmentationDataModule):
    def finish_batch(self, batch, dtype):
        return batch | {"image": 255 - batch["image"]}


def test_a_users_own_preparation_is_refused():
    with pytest.raises(ConfigError, match=r"pass through Inverted\.finish_batch"):
        densefeed.preprocessor(Inverted(num_samples=8, size=(37, 51)))


def test_a_mixture_follows_the_part_that_is_named():
    parts = {
        name: D.Part(D.FlowDataModule.from_datasets([item], [other], crop=CenterCrop((side, 16))))
        for name, side, item, other in [
            ("a", 8, trees.moving_pair(seed=0), trees.moving_pair(seed=1)),
            ("b", 12, trees.moving_pair(seed=2), trees.moving_pair(seed=3)),
        ]
    }
    mix, frames = D.MixDataModule(parts=parts), trees.moving_pair()[:2]
    assert densefeed.preprocessor(mix)(*frames)["images"].shape[-2] == 8
    assert densefeed.preprocessor(mix, part="b")(*frames)["images"].shape[-2] == 12


def photos(folder):
    for name, size in {"a": (32, 48), "day 2/b": (40, 36)}.items():
        trees.save(folder / f"{name}.png", trees.texture(size, 50) // 2)
    return folder


def assert_predicts(cli, checkpoint, model, tmp_path, *words):
    """`command=predict` saves what the model gives for the preprocessor's batch."""
    prepare, folder = densefeed.preprocessor(checkpoint), photos(tmp_path / "new")
    for root, names in {folder: ["a", "day 2/b"], folder / "a.png": ["a"]}.items():
        given = (f"ckpt_path={checkpoint}", f"dataset.root={root}", "eval_batch_size=1")
        run = cli("command=predict", *given, "num_workers=0", *words)
        assert run.error is None, run.output
        assert len(list(run.folder.glob("predictions/**/*.png"))) == len(names)
        for name in names:
            batch = prepare(folder / f"{name}.png")
            expected = prepare.to_source(batch, model.eval()(batch["image"]).detach())
            found = Image.open(run.folder / f"predictions/test/{name}.png")
            np.testing.assert_array_equal(found, expected)


def test_a_checkpoint_of_ones_own_trainer(cli, tmp_path):
    settings = {"normalize": "mean", "eval_batch_size": 1, "batch_size": 2, "num_workers": 0}
    dm = D.SegmentationDataModule.from_datasets(Pairs(), Pairs(1, 9), **settings)
    model = SegmentationProbe(dm=dm)
    trainer = pl.Trainer(max_steps=1, barebones=True, accelerator="cpu")
    trainer.fit(model, datamodule=dm)
    trainer.save_checkpoint(path := tmp_path / "own.ckpt")
    expected = dm.to_device(first(dm.val_dataloader()), "cpu")
    assert_same_inputs(densefeed.preprocessor(path)(Pairs(1, 9)[0][0]), expected)
    assert_predicts(cli, path, model, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("data", [pytest.param("source", marks=pytest.mark.slow), "voc"])
def test_predict_on_a_bare_folder_and_on_one_file(cli, tmp_path, data):
    words = ["dataset=segmentation_folder", "+dataset.train._target_=tests.support.pairs.Pairs"]
    if data == "voc":
        trees.voc(tmp_path / "voc")
        words = ["dataset=voc2012", f"dataset.root={tmp_path / 'voc'}"]
    fit = ("command=fit", "normalize=mean", "batch_size=2", "trainer.max_steps=1", "num_workers=0")
    run = cli(*fit, *words)
    assert run.error is None, run.output
    checkpoint = run.folder / "checkpoints/last.ckpt"
    model = SegmentationProbe(dm=densefeed.preprocessor(checkpoint).datamodule)
    model.load_state_dict(torch.load(checkpoint, weights_only=True)["state_dict"])
    assert_predicts(cli, checkpoint, model, tmp_path)
    predict = ("command=predict", f"ckpt_path={checkpoint}", "num_workers=0")
    assert cli(*predict, f"dataset.root={tmp_path}/absent").error.count("nothing was found") == 1
    if data == "voc":  # the dataset itself still gives its validation data
        run = cli(*predict, words[1])
        assert [path.name for path in run.folder.glob("predictions/*/*")] == ["c.png"]
        run = cli(*predict, f"dataset.root={tmp_path}/new", "normalize=imagenet")
        assert "trained with another normalize" in run.error


def test_predict_on_bare_frames_and_on_one_cloud(cli, tmp_path, streets):  # noqa: F811
    for number, frame in enumerate(trees.moving_pair(size=(32, 48))[:2]):
        trees.save(tmp_path / f"frames/{number}.png", frame)
    flow = ("dataset=synthetic_flow", "dataset.size=[32,48]")
    lidar = ("dataset=synthetic_lidar", "voxels=none", "segmentation=true")
    scan = streets / "testing/velodyne/000000.bin"
    for words, root, written in [
        (flow, tmp_path / "frames", "0.flo"),
        (lidar, scan, "000000.label"),
    ]:
        fit = ("command=fit", "dataset.num_samples=8", "batch_size=1", "trainer.max_steps=1")
        checkpoint = cli(*fit, *words, "num_workers=0").folder / "checkpoints/last.ckpt"
        predict = ["command=predict", f"ckpt_path={checkpoint}"]
        assert cli(*predict, f"dataset.root={tmp_path}/absent").error.count("absent,") == 1
        predict.append(f"dataset.root={root}")
        if words is lidar:
            assert "++dataset.field_of_view=false" in cli(*predict).error
            predict.append("++dataset.field_of_view=false")
        run = cli(*predict)
        assert run.error is None, run.output
        assert [path.name for path in run.folder.glob("predictions/**/*.*")] == [written]
