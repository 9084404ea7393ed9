"""Fixtures for the tests of LiDAR's datasets and steps."""

import shutil
from pathlib import Path

import pytest

from densefeed.datamodules import SyntheticLidarDataModule


@pytest.fixture(scope="session")
def streets(cache_folder):
    """A generated folder in KITTI's layout: 8 training frames, 1 for validation, 1 for test."""
    return Path(SyntheticLidarDataModule(num_samples=8).listing.store.root)


@pytest.fixture
def own_streets(streets, tmp_path):
    """A copy to plant faults in."""
    return shutil.copytree(streets, tmp_path / "KITTI")


@pytest.fixture(scope="session")
def real_kitti(real_data):
    return real_data / "lidar" / "KITTI"
