"""Images of any depth and number of bands, from their files to the model."""

import shutil

import cv2
import numpy as np
import pytest
import rasterio
import tifffile
import torch
from omegaconf import OmegaConf

import densefeed
from densefeed import ConfigError, DataError, DataWarning
from densefeed.datamodules import (
    FlowFolderDataModule,
    MixDataModule,
    Part,
    SegmentationFolderDataModule,
)
from densefeed.pictures.preview import Preview
from densefeed.study.folder import CONFIG
from densefeed.transforms import CutMix, Normalize, RandomCrop
from tests.support.batches import first

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SIZE = (32, 48)


def scene(bands, dtype="u2", seed=0):
    values = np.random.default_rng(seed).integers(
        1, 250 if dtype == "u1" else 30000, (*SIZE, bands)
    )
    values = values - 9000 if dtype[0] != "u" else values
    return (values / 7 if dtype[0] == "f" else values).astype(dtype)


def write(path, values, no_data=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data))]
    layout = {"photometric": "minisblack", "planarconfig": "contig"} if values.shape[2] > 1 else {}
    tifffile.imwrite(path, values.squeeze(), extratags=tags, **layout | options)


def tree(root, *pictures, **options):
    (root / "masks").mkdir(parents=True)
    for number, values in enumerate(pictures):
        write(root / f"images/{number}.tif", values, **options)
        mask = (np.nan_to_num(values[..., 0]) > np.nanmedian(values[..., 0])).astype("u1")
        cv2.imwrite(root / f"masks/{number}.png", mask)
    return root


def folder(root, mode="val_notrain", **settings):
    settings = {"num_workers": 0, "batch_size": 2, "seed": 0} | settings
    return SegmentationFolderDataModule(root=root, classes=["a", "b"], mode=mode, **settings)


def pixels(batch, key="image"):
    return batch[key].movedim(-3, -1).numpy()


@pytest.mark.parametrize("name", ["naip_rgbn", "naip_rgbn_marked_alpha", "three_bands_uint16"])
def test_real_files_equal_rasterio(real_data, tmp_path, name):
    path = shutil.copy(real_data / f"files/tiff/{name}.tif", tmp_path)
    batch = first(folder(tmp_path, "test", bands="all").test_dataloader())
    with rasterio.open(path) as file:
        assert np.array_equal(batch["image"][0], file.read())
        empty = file.dataset_mask() == 0 if file.nodata is not None else np.zeros(file.shape)
    assert np.array_equal(batch["padding"][0], empty)
    if name.startswith("naip"):
        with pytest.raises(DataError, match=r"has 4 bands.*dataset\.bands=all"):
            first(folder(tmp_path, "test").test_dataloader())


def test_a_real_float_file_and_a_real_palette(real_data, tmp_path):
    path = shutil.copy(real_data / "files/tiff/slope_classes_float32.tif", tmp_path / "a.tif")
    batch = first(folder(tmp_path, "test", bands="all").test_dataloader())
    with rasterio.open(path) as file:
        values = file.read(masked=True)
    assert values.mask.any()
    assert np.array_equal(batch["padding"], values.mask)
    assert np.array_equal(batch["image"][0], values.filled(0))
    path.unlink()
    shutil.copy(real_data / "files/tiff/land_cover_palette.tif", path)
    with rasterio.open(path) as file:
        colors = np.array(list(file.colormap(1).values()))[file.read(1), :3]
    assert np.array_equal(pixels(first(folder(tmp_path, "test").test_dataloader()))[0], colors)


@pytest.mark.parametrize(
    ("bands", "dtype", "cache"),
    [
        (1, "u2", "memory"),
        (4, "u1", "none"),
        (4, "i2", "disk"),
        (12, "u2", "disk"),
        (12, "f4", "memory"),
    ],
)
def test_generated_files_arrive_as_stored(tmp_path, bands, dtype, cache):
    values = np.stack([scene(bands, dtype, seed) for seed in range(2)])
    root = tree(tmp_path / "data", *values, compression="zlib", tile=(16, 16))
    for chosen in ("all", [bands - 1, 0], [0, 0, 0, 0, 0]):
        dm = folder(root, bands=chosen, cache=cache, cache_dir=tmp_path / "cache")
        expected = values if chosen == "all" else values[..., chosen]
        for _ in range(2):
            batch = first(dm.val_dataloader())
            assert batch["image"].dtype == torch.float32
            assert np.array_equal(pixels(batch), expected)
        assert dm.channels == expected.shape[-1]


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_a_thermal_image_keeps_its_levels_by_default(tmp_path, suffix):
    values = (29000 + np.arange(SIZE[0] * SIZE[1]) % 431).reshape(SIZE).astype("u2")
    cv2.imwrite(tmp_path / f"a.{suffix}", values)
    dm = folder(tmp_path, "test")
    batch = first(dm.test_dataloader())
    assert np.array_equal(batch["image"][0], [values] * 3)
    with pytest.warns(DataWarning, match=r"29000 to .*normalize=dataset"):
        finished = dm.to_device(batch, "cpu")
    assert len(finished["image"].unique()) == 431
    np.testing.assert_allclose(finished["image"][0, 0], values / 65535, rtol=1e-6)
    assert dm.to_device(finished, "cpu")["image"].equal(finished["image"])
    assert np.array_equal(batch["image"][0, 0], values)


def test_transparency_is_dropped_and_eight_bits_stay_bytes(tmp_path):
    values = scene(4, "u1")
    values[..., 3] = 255
    values[:4, :, 3] = 0
    write(tmp_path / "a.tif", values, photometric="rgb", extrasamples=[2])
    image = pixels(first(folder(tmp_path, "test").test_dataloader()))[0]
    assert image.dtype == np.uint8
    assert np.array_equal(image, values[..., :3])


def test_a_range_scales_any_number_of_bands(tmp_path):
    dm = folder(tree(tmp_path, scene(4)), bands="all", value_range=(100, 20000))
    finished = dm.to_device(first(dm.val_dataloader()), "cpu")
    np.testing.assert_allclose(pixels(finished)[0], np.interp(scene(4), (100, 20000), (0, 1)), 1e-5)


@pytest.mark.parametrize(("dtype", "no_data"), [("u2", 0), ("i2", -9999), ("f4", np.nan)])
def test_no_data_is_padding_and_counts_in_no_statistic(tmp_path, dtype, no_data):
    values, gaps = np.stack([scene(4, dtype), scene(4, dtype, 1)]), np.zeros((2, *SIZE), bool)
    gaps[0, :, :9] = gaps[0, 10:20, 20:30] = True
    values[gaps] = no_data
    root = tree(tmp_path, *values, no_data=no_data)
    dm = folder(root, "train_noval", bands="all", normalize="dataset")
    known = values[~gaps].astype(float)
    np.testing.assert_allclose(dm.normalization.mean, known.mean(0), rtol=1e-9)
    np.testing.assert_allclose(dm.normalization.std, known.std(0), rtol=1e-9)
    dm = folder(root, bands="all", normalize=dm.normalization)
    batch = dm.to_device(first(dm.val_dataloader()), "cpu")
    assert np.array_equal(batch["padding"], gaps)
    assert np.array_equal(batch["label"] == 255, gaps)
    expected = np.where(gaps[..., None], 0, (values - known.mean(0)) / known.std(0))
    np.testing.assert_allclose(pixels(batch), expected, atol=1e-5)
    guess = torch.randint(2, (2, *SIZE))
    results = np.stack([result for _, result in dm.to_source(batch, guess)])
    assert np.array_equal(results[~gaps], guess.numpy()[~gaps])


def test_one_band_may_measure_the_no_data_value(tmp_path):
    values = scene(4)
    values[0, 0], values[5, 5, 2] = 0, 0
    dm = folder(tree(tmp_path, values, no_data=0), bands="all")
    batch = first(dm.val_dataloader())
    assert batch["padding"][0].nonzero().tolist() == [[0, 0]]
    assert np.array_equal(pixels(batch)[0], values)
    assert dm.normalization.std == (65535,) * 4


def test_a_list_must_fit_the_channels(tmp_path):
    root = tree(tmp_path, scene(4))
    dm = folder(root, bands="all", normalize=Normalize((1, 2, 3, 4), (5, 6, 7, 8)))
    finished = dm.to_device(first(dm.val_dataloader()), "cpu")
    expected = (scene(4) - np.arange(1, 5)) / np.arange(5, 9)
    np.testing.assert_allclose(pixels(finished)[0], expected, rtol=1e-6)
    with pytest.raises(ConfigError, match=r"for 3 channels.*have 4 channels.*normalize=dataset"):
        folder(root, bands="all", normalize="imagenet").normalization  # noqa: B018


def test_images_of_different_kinds_never_share_a_batch(tmp_path):
    root = tree(tmp_path / "depths", scene(3, "u1"), scene(3, "u1").astype("u2") << 8)
    with pytest.raises(DataError, match=r"1\.tif gives a 3-channel uint16.*0\.tif.*value_range"):
        first(folder(root).val_dataloader())
    images = first(folder(root, value_range="full").val_dataloader())["image"]
    assert images[0].equal(images[1])
    parts = {}
    for bands in (4, 5):
        root = tree(tmp_path / str(bands), scene(bands))
        dataset = SegmentationFolderDataModule(root=root, classes=["a", "b"], bands="all")
        parts[str(bands)] = Part(dataset)
    with pytest.raises(DataError, match=r"channel uint16 image, but.*parts\.\d\.bands"):
        first(MixDataModule(parts=parts, mode="train_noval", batch_size=2).train_dataloader())


def test_a_mixture_under_workers_replays_and_shares_its_statistics(tmp_path):
    values = np.stack([scene(12, seed=seed) for seed in range(6)])
    parts = {}
    for name, pictures in (("a", values[:3]), ("b", values[3:])):
        root = tree(tmp_path / name, *pictures)
        parts[name] = Part(SegmentationFolderDataModule(root=root, classes=["a", "b"], bands="all"))
    settings = {"crop": RandomCrop((24, 24)), "aug": [CutMix()], "normalize": "dataset", "seed": 0}
    dm = MixDataModule(parts=parts, mode="train_noval", batch_size=2, num_workers=2, **settings)
    images = torch.cat([batch["image"].clone() for batch in dm.train_dataloader()])
    dm.teardown()
    assert images.shape == (6, 12, 24, 24)
    assert all(dm.replay(0, n).batch["image"][0].equal(images[n]) for n in range(6))
    np.testing.assert_allclose(dm.normalization.std, values.std((0, 1, 2)))


def test_flow_keeps_its_frames_and_is_unknown_without_data(tmp_path, cli):
    values = cv2.resize(scene(4)[:8, :12], SIZE[::-1], interpolation=cv2.INTER_LINEAR)
    values[:3, :5] = 0
    frames = [np.roll(values, number, 1) for number in range(2)]
    for number, frame in enumerate(frames):
        write(tmp_path / f"frames/{number}.tif", frame, 0)
    (tmp_path / "flow").mkdir()
    np.save(tmp_path / "flow/0.npy", np.full((*SIZE, 2), (1, 0), "f4"))
    dm = FlowFolderDataModule(root=tmp_path, bands="all", mode="val_notrain", num_workers=0)
    batch = first(dm.val_dataloader())
    assert np.array_equal(pixels(batch, "images")[0], frames)
    assert np.array_equal(batch["valid"][0], values.any(2))
    (scorer,) = dm.task_object.scorers(dm.pipeline)
    assert np.array_equal(scorer.truth(next(dm.labelled_files()))["valid"], values.any(2))
    assert dm.task_object.baseline_model(dm)(dm).predict(batch).shape == (1, 2, *SIZE)
    assert dm.preview(1).height > 100
    words = ("dataset=flow_folder", f"dataset.root={tmp_path}", "dataset.bands=all")
    assert cli(*words, "mode=val_notrain", "command=check").summary["findings"] == []


def test_the_preview_stretches_the_chosen_bands(tmp_path):
    dm = folder(tree(tmp_path, scene(12), scene(12, seed=1)), "train_noval", bands="all")
    (shot,) = Preview(id="0", bands=(11, 0, 5)).shots(dm)
    for shown, band in zip(shot.batch["image"][0], (11, 0, 5), strict=True):
        values = scene(12)[..., band]
        expected = np.interp(values, np.percentile(values, (2, 98)), (0, 255))
        np.testing.assert_allclose(shown, expected, atol=0.501)
    dm.strong = "unimatch"
    assert dm.preview(1, bands=[7]).height > 100
    with pytest.raises(ConfigError, match="number 12, but the images have 12 channels"):
        dm.preview(bands=[12])


def test_smp_takes_any_number_of_channels(tmp_path):
    pytest.importorskip("segmentation_models_pytorch")
    from densefeed.models.smp import SmpSegmenter

    dm = folder(
        tree(tmp_path, scene(12)), "train_noval", bands="all", normalize="dataset", batch_size=1
    )
    model = SmpSegmenter(dm, encoder="mobilenet_v2", weights=None).eval()
    image = dm.to_device(first(dm.train_dataloader()), "cpu")["image"]
    assert model(image).shape == (1, 2, *SIZE)
    torch.testing.assert_close(model.fit_input(image)[..., : SIZE[1]], image)


def test_a_checkpoint_predicts_with_its_own_statistics(tmp_path, cli):
    values = np.stack([scene(4, seed=seed) for seed in range(4)])
    root = tree(tmp_path / "data", *values)
    data = ("dataset=segmentation_folder", "dataset.classes=[a,b]", "dataset.bands=all")
    data += (f"dataset.root={root}", "num_workers=0", "batch_size=2", "normalize=dataset")
    assert cli(*data, "command=check").summary["findings"] == []
    fit = cli(*data, "command=fit", "aug=heavy", "trainer.max_epochs=1", "trainer.accelerator=cpu")
    assert fit.error is None
    assert (fit.folder / "examples.png").exists()
    checkpoint = next(fit.folder.rglob("*.ckpt"))
    write(tmp_path / "new/a.tif", scene(4) // 2)
    words = (*data[:3], f"dataset.root={tmp_path / 'new'}", f"ckpt_path={checkpoint}", "mode=test")
    predicted = cli(*words, "command=predict")
    assert predicted.error is None
    assert len(list(predicted.folder.rglob("a.*"))) == 1
    used = OmegaConf.load(predicted.folder / CONFIG).normalize
    trained = values[list(map(int, densefeed.load(*data).ids("train")))]
    np.testing.assert_allclose(used.mean, trained.mean((0, 1, 2)))
    np.testing.assert_allclose(used.std, trained.std((0, 1, 2)))
