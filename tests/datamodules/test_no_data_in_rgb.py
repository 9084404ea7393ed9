"""A no-data value is padding in images that load as uint8 RGB too."""

import numpy as np
import pytest
import rasterio
import torch

import densefeed
from densefeed import transforms as T
from densefeed.datamodules import FlowFolderDataModule
from densefeed.formats.flow import write_flow
from densefeed.loading.cache import Cache
from tests.support.batches import first
from tests.support.rasters import tiled, write_raster

SIZE = (32, 32)
WHOLE = {"tile": None, "mode": "val_notrain", "val_split": 0}


def write_scene(root, name="a", no_data=0, dtype="uint8", **options):
    """The image [3,H,W], and its gaps [H,W] as rasterio finds them. All its labels are 1."""
    image = np.random.default_rng(ord(name)).integers(100, 200, (3, *SIZE)).astype(dtype)
    image[:, :16] = image[:, 20:24, 9:14] = image[1, 30, 30] = no_data or 0
    path = write_raster(root / f"images/{name}.tif", image, nodata=no_data, **options)
    write_raster(root / f"masks/{name}.tif", np.ones(SIZE, np.uint8))
    with rasterio.open(path) as file:
        return file.read(), file.dataset_mask() == 0


def scored(dm, row=0):
    source = dm.catalog.sources("val")[0]
    (scorer,) = dm.task_object.scorers(source.pipeline)
    return scorer.truth(source.files(source.index[row], Cache()))


@pytest.mark.parametrize(
    ("written", "settings"),
    [
        ({}, {}),
        ({"no_data": 255}, {"cache": "memory"}),
        ({}, {"tile": SIZE, "bands": [2, 1, 0]}),
        ({"compress": "jpeg", "jpeg_quality": 100}, {}),
        ({"dtype": "uint16"}, {"value_range": (120, 200)}),
    ],
)
def test_training_scores_and_predictions_leave_out_the_same_pixels(tmp_path, written, settings):
    _, gaps = write_scene(tmp_path, **written)
    dm = tiled(tmp_path, **WHOLE | settings)
    batch = first(dm.val_dataloader())
    assert gaps.any() and batch["image"].dtype == torch.uint8
    assert not batch["image"][0][:, gaps].any()
    ((_, predicted),) = dm.to_source(batch, torch.ones(1, *SIZE, dtype=torch.long))
    for found in (batch["padding"][0], batch["label"][0] == 255, predicted == 255):
        np.testing.assert_array_equal(found, gaps)
    np.testing.assert_array_equal(scored(dm)["label"] == 255, gaps)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_files_without_the_tag_keep_their_black_and_share_a_batch(tmp_path, num_workers):
    plain, _ = write_scene(tmp_path, "a", no_data=None)
    _, gaps = write_scene(tmp_path, "b")
    batch = first(tiled(tmp_path, num_workers=num_workers, **WHOLE).val_dataloader())
    np.testing.assert_array_equal(batch["image"][0], plain)
    np.testing.assert_array_equal(batch["padding"], [np.zeros(SIZE), gaps])
    np.testing.assert_array_equal(batch["no_data"], batch["padding"])
    assert "no_data" not in first(tiled(tmp_path, batch_size=1, **WHOLE).val_dataloader())


def test_gaps_follow_geometry_mixing_and_strong_views(tmp_path):
    write_scene(tmp_path, "a", no_data=255)
    write_scene(tmp_path / "more", "b", no_data=255)
    write_raster(tmp_path / "images/c.tif", np.full((3, *SIZE), 150, np.uint8))
    write_raster(tmp_path / "masks/c.tif", np.ones(SIZE, np.uint8))
    steps = [T.VerticalFlip(p=0.5), T.CutMix(p=1)]
    settings = {"mode": "train_noval", "unlabelled": tmp_path / "more/images", "batch_size": 3}
    dm = tiled(tmp_path, tile=None, aug=steps, strong="unimatch", **settings)
    loader = dm.train_dataloader()
    for batch in (batch for _ in range(6) for batch in loader):
        assert batch["padding"].any()
        for part in ("", "partner_"):
            image, padding = batch[f"{part}image"], batch[f"{part}padding"]
            assert not (image == 255).all(1).any() and padding.equal((image == 0).all(1))
            assert (batch[f"{part}label"][padding] == 255).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_gaps_count_in_no_statistic(tmp_path, dtype):
    image, gaps = write_scene(tmp_path, dtype=dtype)
    mask = np.zeros(SIZE, np.uint8)
    mask[:, :8] = mask[:16] = 1
    write_raster(tmp_path / "masks/a.tif", mask)
    settings = {"tile": None, "mode": "train_noval"}
    dm = tiled(tmp_path, normalize="dataset", class_weighting="enet", **settings)
    np.testing.assert_allclose(dm.normalization.mean, image[:, ~gaps].mean(1))
    np.testing.assert_allclose(dm.normalization.std, image[:, ~gaps].std(1))
    shares = np.bincount(mask[~gaps]) / (~gaps).sum()
    np.testing.assert_allclose(dm.class_weights, 1 / np.log(1.02 + shares), rtol=1e-5)
    dm = tiled(tmp_path, normalize=T.Normalize(None, (1, 1, 1)), **settings)
    np.testing.assert_allclose(dm.normalization.mean, image[:, ~gaps].mean(1))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_the_preprocessor_predicts_nothing_in_the_gaps(tmp_path, dtype):
    _, gaps = write_scene(tmp_path, dtype=dtype)
    prepare = densefeed.preprocessor(tiled(tmp_path, **WHOLE))
    batch = prepare(tmp_path / "images/a.tif")
    np.testing.assert_array_equal(batch["padding"][0], gaps)
    predicted = prepare.to_source(batch, torch.ones(1, 1, *SIZE))
    np.testing.assert_array_equal(predicted, np.where(gaps, 255, 1))


def test_flow_is_unknown_where_its_first_frame_has_no_data(tmp_path):
    _, gaps = write_scene(tmp_path, "a")
    write_scene(tmp_path, "b", no_data=None)
    write_flow(tmp_path / "a.flo", np.ones((*SIZE, 2), np.float32))
    (tmp_path / "pairs.csv").write_text("frame1,frame2,flow\nimages/a.tif,images/b.tif,a.flo\n")
    dm = FlowFolderDataModule(manifest=tmp_path / "pairs.csv", mode="val_notrain", num_workers=0)
    np.testing.assert_array_equal(first(dm.val_dataloader())["valid"][0], ~gaps)
    np.testing.assert_array_equal(scored(dm)["valid"], ~gaps)
