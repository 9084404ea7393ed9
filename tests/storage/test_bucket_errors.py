"""What a failed request means. Each test has dummy keys, and its own server on 127.0.0.1."""

import multiprocessing
import os

import pytest

from densefeed import DataError, DataWarning, OutageError
from densefeed.catalog.fingerprints import File, identical_files
from densefeed.errors import Naming, explanation
from densefeed.formats.tiff_windows import georeferenced_grid
from densefeed.storage import connection
from densefeed.storage.locations import store_at
from densefeed.storage.store import Stamp


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "_ROUND", 0.05)
    monkeypatch.setattr(connection, "_PATIENCE", 0.2)


def answer(server, *statuses):
    """Give these statuses in turn, and 200 after them."""
    left = iter(statuses)
    server.status_of = lambda _: next(left, 200)


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_temporary_failure_is_retried_whatever_its_text(s3, status):
    answer(s3, status)
    path = "empty path segment <Code>NoSuchKey</Code>"
    assert store_at("s3://data").read(path).startswith(b"/data/empty")


@pytest.mark.parametrize(
    ("status", "words"),
    [(301, "AWS_REGION"), (400, "400.*AWS_REGION.*credentials"), (403, "403.*credentials")],
)
def test_a_refusal_is_not_waited_out(s3, status, words):
    s3.status_of = lambda _: status
    store = store_at("s3://data")
    for request in (store.read, store.names):
        s3.signatures.clear()
        with pytest.raises(DataError, match=words):
            request("a")
        assert len(s3.signatures) <= 3


def test_a_folder_above_the_dataset_may_be_refused_but_not_unreachable(s3, impatient, monkeypatch):
    s3.status_of = lambda _: 503
    with pytest.warns(DataWarning, match="again for"), pytest.raises(OutageError):
        store_at("s3://data/set").names("..")
    s3.status_of = lambda _: 403
    monkeypatch.setattr(connection, "_ROUND", 2.0)
    assert not store_at("s3://data/set").names("..")


def test_an_outage_is_not_taken_for_a_faulty_file(s3, impatient, tmp_path, monkeypatch):
    store = store_at("s3://data")
    monkeypatch.setattr(store.volume, "stamp", lambda key: Stamp(1, 0, 0))
    s3.status_of = lambda _: 503
    with pytest.raises(OutageError) as caught, Naming("dataset", "a"):
        identical_files([[File(store, "a"), File(store, "b")]], tmp_path)
    assert "answers 503, also when asked again" in explanation(caught.value)
    assert not list(tmp_path.rglob("*.npy"))
    with pytest.raises(OutageError):
        georeferenced_grid(store, "a.tif")


def read_denied(store):
    with pytest.raises(DataError, match=r"403\. Check your AWS credentials"):
        store.read("a")


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="workers are forked on Linux")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_fork_knows_the_exception_types_of_its_own_obstore(s3):
    s3.status_of = lambda _: 403
    read_denied(store := store_at("s3://data"))
    child = multiprocessing.get_context("fork").Process(target=read_denied, args=(store,))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
