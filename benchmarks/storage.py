"""The same recipes on a folder, on its archives, and on a bucket that answers late."""

import fcntl
import multiprocessing
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks import copies, ours
from benchmarks.race import Settings, Stream, forever, race
from tests.support.packing import pack

_DELAY = 0.03  # seconds
_RECIPES = {
    "RAFT's recipe on Sintel": (copies.sintel, "experiment=raft_sintel", "dataset=sintel"),
    "mmseg's recipe on VOC": (copies.voc, "experiment=mmseg_voc"),
    "SECOND's recipe on KITTI": (copies.kitti_object, "experiment=second_car"),
}


def archives(data: Path, scratch: Path, settings: Settings) -> None:
    for title, (copy, *words) in _RECIPES.items():
        copy(data, folder := (top := scratch / copy.__name__) / "folder")
        roots = {
            "a folder": folder,
            "a stored zip": _packed(folder, top / "data.zip"),
            "a tar": _packed(folder, top / "data.tar"),
        }
        loaders = {name: _loader(words, root, scratch) for name, root in roots.items()}
        streams = {name: forever(loader, loader.batch_size) for name, loader in loaders.items()}
        race(f"{title}, from archives", streams, ["a folder"], settings, [top])
        shutil.rmtree(top)


def bucket(data: Path, scratch: Path, settings: Settings) -> None:
    """The server and the relay that delays it run on the loader's own cores."""
    if not shutil.which("weed"):
        print("\nThe bucket benchmark is skipped: SeaweedFS's weed is not on PATH.")
        return
    from tests.support.s3_server import S3Server

    for title, (copy, *words) in _RECIPES.items():
        copy(data, folder := scratch / copy.__name__)
        with (
            tempfile.TemporaryDirectory(dir=scratch) as objects,
            _relay((server := S3Server(objects)).ports["s3.port"]) as endpoint,
            server.environment(endpoint),
            server.running(),
        ):
            url, late = server.upload(folder, "set"), f"a bucket, {_DELAY * 1000:.0f} ms late"
            streams = {
                "a folder": _epochs(_loader(words, folder, scratch)),
                late: _epochs(_loader(words, url, scratch)),
                f"{late}, disk cache": _epochs(_loader(words, url, scratch, "disk")),
            }
            race(f"{title}, from a bucket", streams, ["a folder"], settings, [folder], untimed=0)
        shutil.rmtree(folder)


def _packed(folder: Path, archive: Path) -> Path:
    """Copied, as the folder's files are: what is written in small pieces is cached in small pages,
    which take three times as long to read."""
    shutil.copyfile(first := pack(folder, archive.with_stem("first")), archive)
    first.unlink()
    return archive


def _loader(words: list[str], root: Path | str, scratch: Path, cache: str = "none") -> Any:
    dm = ours.load([*words, f"dataset.root={root}", "mode=train_noval"], scratch, cache)
    next(iter(loader := dm.train_dataloader()))  # kernels are compiled off the clock
    return loader


def _epochs(loader: Any) -> Stream:
    """Whole epochs are timed, with their slow start: samples that wait together come in bursts."""

    def stream() -> Generator[int, None, None]:
        while True:
            yield sum(len(batch["id"]) for batch in loader)

    return stream


@contextmanager
def _relay(port: int) -> Iterator[str]:
    """An endpoint that passes each request on to `port` after the delay. It needs Linux."""
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        process = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, port))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket, port: int) -> None:
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for direction in (_requests, _answers):
            threading.Thread(target=direction, args=ends, daemon=True).start()


def _requests(client: socket.socket, server: socket.socket) -> None:
    with suppress(OSError):
        while request := client.recv(1 << 16):
            time.sleep(_DELAY)
            server.sendall(request)
        server.shutdown(socket.SHUT_WR)


def _answers(client: socket.socket, server: socket.socket) -> None:
    """Through a pipe, so that the relay copies nothing."""
    out, into = os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, 1 << 20)
    with suppress(OSError):
        while waiting := os.splice(server.fileno(), into, 1 << 20):
            while waiting:
                waiting -= os.splice(out, client.fileno(), waiting)
        client.shutdown(socket.SHUT_WR)
    os.close(out)
    os.close(into)
