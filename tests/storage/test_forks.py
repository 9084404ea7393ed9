"""Every store is right in a fork of a process whose threads are reading it."""

import multiprocessing
import os
import threading
import zipfile

import pytest

from densefeed.storage.locations import store_at
from densefeed.storage.store import Store
from tests.support.packing import pack
from tests.support.trees import save

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="workers are forked on Linux"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
FILES = {f"d/{number}": f"/data/set/d/{number}" for number in range(8)}


def read_all(store):
    assert {path: store.read(path).decode() for path in FILES} == FILES


def read_in_forks(store, depth):
    """Here, and in `depth` generations of children, each forked while a thread reads."""
    read_all(store)
    if depth == 0:
        return
    done = threading.Event()

    def keep_reading():
        while not done.wait(0.001):
            read_all(store)

    (thread := threading.Thread(target=keep_reading)).start()
    child = multiprocessing.get_context("fork").Process(
        target=read_in_forks, args=(store, depth - 1)
    )
    child.start()
    child.join(60 * depth)
    child.kill()
    done.set()
    thread.join()
    assert child.exitcode == 0
    read_all(store)


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "list", "bucket"])
def test_a_fork_reads_what_its_parent_does(kind, s3, tmp_path):
    for path, text in FILES.items():
        save(tmp_path / "set" / path, text)
    folder = tmp_path / "set"
    roots = {
        "folder": folder,
        "zip": pack(folder, tmp_path / "a.zip", method=zipfile.ZIP_DEFLATED),
        "tar": pack(folder, tmp_path / "a.tar"),
        "list": [pack(folder, tmp_path / f"{n}.zip", only=str(n)) for n in range(8)],
        "bucket": "s3://data/set",
    }
    store = store_at(roots[kind])
    assert store.forkable
    read_in_forks(store, 2)
    assert all(s3.signatures)


def test_a_users_store_must_say_that_it_is_forkable():
    methods = dict.fromkeys(Store.__abstractmethods__, print)
    assert type("Silent", (Store,), methods)().forkable is False
    assert type("Safe", (Store,), methods | {"forkable": True})().forkable is True
