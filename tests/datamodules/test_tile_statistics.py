"""A training set's statistics count each pixel once, however its tiles overlap."""

import numpy as np
import pytest
import tifffile

from densefeed.datamodules import SegmentationFolderDataModule
from tests.support import trees


@pytest.mark.parametrize(("dtype", "normalize"), [("u2", "dataset"), ("u1", "mean")])
def test_tiles_give_the_whole_rasters_statistics(tmp_path, dtype, normalize):
    rows, columns = np.mgrid[:50, :70]
    image = np.dstack([rows**2 // 10, columns**2 // 20, rows + columns]).astype(dtype)
    mask = (columns > 55).astype("u1")
    tifffile.imwrite(trees.save(tmp_path / "images/a.tif", b""), image, photometric="rgb")
    tifffile.imwrite(trees.save(tmp_path / "masks/a.tif", b""), mask)
    dm = SegmentationFolderDataModule(
        root=tmp_path,
        mode="train_noval",
        classes=["land", "water"],
        tile=(32, 32),
        tile_overlap=9,
        normalize=normalize,
        class_weighting="enet",
        num_workers=0,
    )
    assert dm.normalization.mean == pytest.approx(image.mean((0, 1)))
    if normalize == "dataset":
        assert dm.normalization.std == pytest.approx(image.std((0, 1)))
    shares = np.bincount(mask.ravel()) / mask.size
    assert dm.class_weights.tolist() == pytest.approx(1 / np.log(1.02 + shares))
