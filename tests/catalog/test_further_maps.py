"""`dataset.maps`. Maps of each pixel's own place, and copies of the label, show where they went."""

import functools

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy.ndimage import map_coordinates

import densefeed
from densefeed import ConfigError, DataError, DataWarning
from densefeed import transforms as T
from densefeed.datamodules import (
    CityscapesDataModule,
    FlowFolderDataModule,
    MixDataModule,
    Part,
    SegmentationFolderDataModule,
    SintelDataModule,
)
from densefeed.loading.order import Key
from densefeed.pictures import preview
from tests.support.batches import first, stream
from tests.support.trees import SIZE, blocks, moving_pair, save, texture

PLACES = np.indices(SIZE, "f4")[::-1]
DEPTH = np.random.default_rng(0).uniform(1, 9, SIZE).astype("f4")
DEPTH[10:20, 30:33] = np.nan
MAPS = {
    "depth": {"resample": "bilinear", "fill": np.nan},
    "place": {"resample": "bilinear", "fill": -1, "channels": 2},
    "copy": {"folder": "masks", "dtype": "int32", "fill": 255},
    "object": {"suffix": "_ids", "instances": True},
}
MOVES = {"scale": T.Resize((70, 50)), "aug": [T.RandomRotation(), T.HorizontalFlip()]}


def array(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)


def write(root, count=4):
    for number in range(count):
        save(root / f"images/{number}.png", texture(seed=number))
        save(root / f"masks/{number}.png", blocks([number, 4, number, 5]))
        save(root / f"images/{number}_ids.png", blocks([1, 0, 2, 0], dtype="u2"))
        array(root / f"depth/{number}.npy", DEPTH)
        array(root / f"place/{number}.npy", PLACES)
    settings = {"classes": list("abcdef"), "mode": "train_noval", "batch_size": 4, "num_workers": 0}
    return functools.partial(SegmentationFolderDataModule, root=root, maps=MAPS, **settings)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("maps"))


def source_places(batch, row):
    y, x = np.indices(batch["padding"].shape[-2:])
    matrix = batch["transform"][row].double().reshape(-1, 3, 3)[0].numpy()
    return np.tensordot(np.linalg.inv(matrix), [x, y, np.ones_like(x)], 1)[:2]


@pytest.mark.parametrize("settings", [{}, {"crop": T.RandomCrop((60, 30))}, MOVES])
def test_maps_lie_on_the_image(data, settings):
    batch = first(data(**settings).train_dataloader())
    assert batch["copy"].dtype == torch.int32 and batch["copy"].equal(batch["label"].int())
    for row, padding in enumerate(batch["padding"].numpy()):
        x, y = source_places(batch, row)
        x, y = x.clip(0, SIZE[1] - 1), y.clip(0, SIZE[0] - 1)
        np.testing.assert_allclose(batch["place"][row], np.where(padding, -1, [x, y]), atol=1e-3)
        blend, nearest = (map_coordinates(DEPTH, [y, x], order=order) for order in (1, 0))
        expected = np.where(padding, np.nan, np.where(np.isnan(blend), nearest, blend))
        close = np.isclose(batch["depth"][row], expected, atol=1e-3, equal_nan=True)
        assert close.mean() > 0.995  # but for ties, which the rounded matrix breaks its own way


def test_a_fill_that_is_a_number_is_not_blended(tmp_path):
    make = write(tmp_path, 1)
    save(tmp_path / "range/0.png", blocks([0, 5000], dtype="u2"))
    dm = make(maps=MAPS | {"range": {"resample": "bilinear"}}, **MOVES)
    assert first(dm.train_dataloader())["range"].unique().tolist() == [0, 5000]


def test_maps_are_mixed_with_the_label_and_objects_stay_apart(data):
    steps = [T.CutMix(area=(0.5, 0.6)), T.RandomRotation(), T.ClassMix()]
    batch = first(data(aug=steps, strong="unimatch").train_dataloader())
    for prefix in ("", "partner_"):
        assert batch[f"{prefix}copy"].equal(batch[f"{prefix}label"].int())
    assert batch["depth"][batch["padding"]].isnan().all()
    assert batch["object"].max() > 2
    for row, box in enumerate(batch["strong_box"].any(1)):
        ids, label = (
            batch[f"partner_{key}"][row].where(box, batch[key][row]) for key in ("object", "label")
        )
        assert (ids > 0).equal(label < 4)  # each file's objects have a class of their own
        assert all(len(label[ids == number].unique()) == 1 for number in ids[ids > 0].unique())


def test_workers_caches_and_a_replay_give_the_same(data, tmp_path):
    make = functools.partial(data, aug=[T.RandomRotation(), T.CutMix()], cache_dir=tmp_path)
    expected = stream(make().train_dataloader(), 2)
    assert stream(make(cache="disk", num_workers=2).train_dataloader(), 2) == expected
    processes = make(cache="disk", num_workers=1, worker_type="process")
    assert stream(processes.train_dataloader()) == expected[:4]
    assert stream([make().replay(1, 2).batch]) == [expected[6]]


def test_unequal_samples_are_padded_with_the_fill(tmp_path):
    for name, size in (("a", (4, 6)), ("b", (5, 3))):
        save(tmp_path / f"train/images/x/{name}.png", texture(size))
        save(tmp_path / f"train/masks/x/{name}.png", np.zeros(size, "u1"))
        array(tmp_path / f"train/weight/x/{name}.npy", np.ones(size))
    settings = {"classes": ["a", "b"], "mode": "val_notrain", "maps": {"weight": {"fill": 7}}}
    batch = first(SegmentationFolderDataModule(root=tmp_path, **settings).val_dataloader())
    assert batch["weight"].equal(1 + 6.0 * batch["padding"])


def test_labels_stay_out_of_what_is_unlabelled_and_inputs_stay_in(tmp_path):
    make = write(tmp_path)
    save(tmp_path / "test.txt", "3")
    make = functools.partial(make, maps=MAPS | {"place": MAPS["place"] | {"needed": "all"}})
    assert first(make(mode="test").test_dataloader()).keys() >= MAPS.keys()
    batch = first(make(mode="test").predict_dataloader())
    assert batch.keys() & MAPS.keys() == {"place"} and np.array_equal(batch["place"][0], PLACES)
    loaders = make(mode="val_notrain").loaders
    rows = [loaders.maker(loaders.sources("val")).alone(Key(0, 0, 0, filler=True))[1]]
    rows += [first(make().unlabelled_dataloader(each)) for each in ("test", tmp_path)]
    for batch in rows:
        assert batch["depth"].isnan().all() and not batch["object"].any()
        assert np.array_equal(batch["place"][0], PLACES)
    write(tmp_path / "more")
    (tmp_path / "more/place/0.npy").unlink()
    with pytest.raises(DataError, match=r"0\.npy is missing"):
        first(make(root=tmp_path, unlabelled=tmp_path / "more").train_dataloader())


def test_a_suffix_may_have_an_extension_and_a_folder_is_no_url(data):
    given = data(maps=MAPS | {"object": {"suffix": "_ids.PNG", "instances": True}})
    assert stream(given.train_dataloader()) == stream(data().train_dataloader())
    with pytest.raises(ConfigError, match=r"depth\.folder is a URL"):
        data(maps={"depth": {"folder": "s3://bucket/depth"}})


def test_missing_and_wrong_files_are_named(tmp_path):
    make = write(tmp_path, 2)

    def depth(**settings):
        return first(make(maps=MAPS | {"depth": settings}, mode="val_notrain").val_dataloader())

    (path := tmp_path / "depth/1.npy").unlink()
    with pytest.raises(DataError, match=r"depth/1\.npy is missing.*depth\.needed=some"):
        depth()
    assert depth(needed="some", fill=3)["depth"][1].unique().tolist() == [3]
    with pytest.raises(DataError, match=r"whole folder .*far.*dataset\.maps\.depth\.folder"):
        depth(folder="far")
    with pytest.warns(DataWarning, match="No sample .* has a file for the map depth"):
        depth(folder="far", needed="some")
    for values, problem in [(DEPTH[1:], "is 47x64"), (np.ones((*SIZE, 2)), "has 2 channels")]:
        array(path, values)
        with pytest.raises(DataError, match=rf"1\.npy {problem}"):
            depth()
    with pytest.raises(DataError, match=r"which uint8 cannot.*maps\.depth\.dtype=float32"):
        depth(dtype="uint8")
    save(tmp_path / "depth/1.png", blocks([1]))
    with pytest.raises(DataError, match="either could be meant"):
        depth()


@pytest.mark.parametrize(
    ("maps", "problem"),
    [
        ({"label": {}}, "maps.label is taken"),
        ({"a": "depth"}, "maps.a is 'depth'. Write"),
        ({"a": {"fil": 1}}, "Did you mean fill"),
        ({"a": {"fill": "none"}}, "maps.a.fill .* must be a number"),
        ({"a": {"fill": np.nan, "dtype": "int32"}}, "int32 cannot hold"),
        ({"a": {"fill": -1, "dtype": "uint8"}}, "uint8 cannot hold"),
        ({"a": {"resample": "bilinear", "instances": True}}, "needs the dtype float32"),
        ({"a": {"resample": "cubic"}}, "one of nearest, bilinear"),
    ],
)
def test_wrong_settings(data, maps, problem):
    with pytest.raises(ConfigError, match=problem):
        data(maps=maps)


def test_a_step_that_loses_a_map_is_refused(data):
    class Anew(T.ImageStep):
        def apply(self, view, params):
            view.sample = type(view.sample)(view.sample.frames, view.sample.label)

    with pytest.raises(ConfigError, match="loses its copy"):
        first(data(aug=[Anew()]).train_dataloader())


def test_datasets_that_feed_one_model_share_their_maps(data):
    bare = data(maps=None, mode="train_with_val", batch_size=None, num_workers=None)
    mix = MixDataModule(parts={"a": Part(bare), "b": Part(bare)}, maps=MAPS, mode="train_noval")
    assert (batch := first(mix.train_dataloader()))["copy"].equal(batch["label"].int())
    assert "depth" in first(data(val_dataset=bare, mode="train_with_val").val_dataloader())
    with_maps = data(mode="train_with_val", batch_size=None, num_workers=None)
    with pytest.raises(ConfigError, match=r"must agree on maps\.depth"):
        MixDataModule(parts={"a": Part(bare), "b": Part(with_maps)})


@pytest.mark.parametrize("listed", [False, True], ids=["folders", "manifest"])
def test_maps_of_flow_lie_on_the_first_frame(tmp_path, listed):
    *frames, flow = moving_pair()
    for number, frame in enumerate(frames):
        save(tmp_path / f"frames/s/{number}.png", frame)
    save(tmp_path / "flow/s/0.flo", flow)
    array(tmp_path / "place/s/0.npy", PLACES.transpose(1, 2, 0))
    table = "frame1,frame2,flow,place\nframes/s/0.png,frames/s/1.png,flow/s/0.flo,place/s/0.npy"
    manifest = save(tmp_path / "pairs.csv", table) if listed else None
    settings = {"maps": {"place": MAPS["place"]}, "mode": "train_noval", "batch_size": 1}
    steps = [T.RandomRotation(), T.Bake(), T.VerticalFlip()]
    dm = FlowFolderDataModule(root=tmp_path, manifest=manifest, aug=steps, **settings)
    batch = first(dm.train_dataloader())
    inner = cv2.erode(batch["valid"][0].byte().numpy(), np.ones((3, 3)), borderValue=0) > 0
    assert np.abs(batch["place"][0].numpy() - source_places(batch, 0))[:, inner].max() < 1e-3


def test_each_format_gives_the_stored_values(tmp_path):
    make, values = write(tmp_path), blocks([0, 1, 200]).astype("f4")
    (folder := tmp_path / "more").mkdir()
    cv2.imwrite(folder / "0.pfm", values * np.arange(SIZE[0], dtype="f4")[:, None])
    tifffile.imwrite(folder / "1.tif", values.astype("i2"), extratags=[(42113, "s", 0, "200")])
    (painted := Image.fromarray(values.astype("u1"))).putpalette([9, 8, 7] * 256)
    painted.save(folder / "2.png")
    save(folder / "3.png", np.dstack([values.astype("u1")] * 3))
    dm = make(maps=MAPS | {"more": {"fill": -1}}, mode="val_notrain")
    expected = [values * PLACES[1], np.where(values == 200, -1, values), values, values]
    assert np.array_equal(first(dm.val_dataloader())["more"], expected)


def test_maps_of_official_layouts(real_data, tmp_path):
    maps = {"hidden": {"folder": "occlusions", "dtype": "uint8"}}
    settings = {"mode": "train_noval", "occlusions": True, "batch_size": 1, **MOVES}
    dm = SintelDataModule(root=real_data / "flow/MPI-Sintel", maps=maps, **settings)
    batch = first(dm.train_dataloader())
    assert batch["occluded"].any() and batch["occluded"].equal(
        batch["hidden"].bool() & batch["valid"]
    )

    name = "val/ulm/ulm_1_19"
    save(tmp_path / f"leftImg8bit/{name}_leftImg8bit.png", texture())
    save(tmp_path / f"gtFine/{name}_gtFine_labelIds.png", blocks([7, 26]))
    save(tmp_path / f"gtFine/{name}_gtFine_instanceIds.png", blocks([7, 26001], dtype="u2"))
    maps = {"object": {"folder": "gtFine", "suffix": "_gtFine_instanceIds"}}
    batch = first(CityscapesDataModule(root=tmp_path, mode="val", maps=maps).val_dataloader())
    assert np.array_equal(batch["object"][0], blocks([7, 26001], dtype="u2"))


def test_from_the_command_line(data, cli, monkeypatch):
    strips, compose = [], preview.compose_sheet
    monkeypatch.setattr(preview, "compose_sheet", lambda *a: strips.extend(a[2]) or compose(*a))
    root = data.keywords["root"]
    words = ["dataset=segmentation_folder", f"dataset.root={root}", "mode=train_noval"]
    words += ["dataset.classes=[a,b,c,d,e,f]", "+dataset.maps.depth={resample:bilinear,fill:nan}"]
    words += ["+dataset.maps.object={suffix:_ids,instances:true}", "num_workers=0"]
    shown = cli(*words)
    assert shown.summary["batch"]["object"] == {"shape": [8, *SIZE], "dtype": "int64"}
    assert [*strips[0].panels][-2:] == [
        f"depth, {np.nanmin(DEPTH):.4g} to {np.nanmax(DEPTH):.4g}",
        "object, 2 ids",
    ]
    dm = densefeed.load(*words, "dataset.maps.depth.fill=0")
    assert dm.to_device(first(dm.train_dataloader()), "cpu")["depth"].min() == 0
