"""densefeed leaves the global state of the libraries that it shares with its user as it was."""

import gc

import cv2
import hydra
from hydra import version

import densefeed
from densefeed.loading.threads import thread_pool


def test_a_hydra_app_keeps_its_job_name_and_version():
    oldest = "1.2" if hydra.__version__.startswith("1.3.") else "1.3"
    with hydra.initialize(job_name="theirs", version_base=oldest):
        densefeed.load()
        assert hydra.compose(return_hydra_config=True).hydra.job.name == "theirs"
    densefeed.load()  # as between an app's decorator and its call
    assert str(version.getbase()) == oldest
    version.setbase("1.3")


def test_opencvs_threads_are_not_set_while_workers_may_use_them(monkeypatch):
    """OpenCV documents `setNumThreads` as not thread-safe."""
    calls = []
    gc.collect()  # or an abandoned loader could close its pool meanwhile
    monkeypatch.setattr("densefeed.loading.threads._opencv_threads", [])
    monkeypatch.setattr(cv2, "getNumThreads", lambda: calls[-1] if calls else 5)
    monkeypatch.setattr(cv2, "setNumThreads", calls.append)
    with thread_pool(1), thread_pool(1):
        assert calls == [0]
    assert calls == [0, 5]
