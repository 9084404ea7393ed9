"""Runs `command=check` in this process, on small generated datasets."""

from contextlib import suppress

from densefeed import DataError
from densefeed import datamodules as modules
from densefeed.commands.check import Check
from densefeed.storage.derived import cache_folder
from densefeed.study.job import Job
from tests.support import scans, trees

FAR = [(x + 20, y, z) for x, y, z in scans.CENTRES]
PHOTO = "JPEGImages/b.jpg"
LABELS = "training/label_2/000001.txt"


def check(dm, **settings):
    """The findings on single samples. Any small dataset gets others, on counts and classes."""
    return [f for f in check_all(dm, **settings) if f["id"]]


def check_all(dm, **settings):
    job, failed = Job(dm, {}, cache_folder(dm.cache_dir)), True
    with suppress(DataError):
        Check(**settings).run(job)
        failed = False
    findings = job.summary["findings"]
    assert failed == any(finding["severity"] == "error" for finding in findings)
    assert all(finding["file"] and finding["cause"] and finding["fix"] for finding in findings)
    return findings


def errors(dm):
    return [finding for finding in check_all(dm) if finding["severity"] == "error"]


def chairs(root, **settings):
    if not root.exists():
        trees.chairs(root, split="111122")
    return modules.FlyingChairsDataModule(root=root, **settings)


def voc(root, **settings):
    return modules.Voc2012DataModule(root=trees.voc(root), **settings)


def kitti(root):
    return modules.KittiObjectDataModule(root=scans.kitti_object(root), road_planes=True)


def clouds(root):
    return modules.LidarFolderDataModule(root=scans.lidar_folder(root))
