import contextlib
import gc
import io
import json
import os
import runpy
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

# Set before torch is imported. Its threads crawl when several test processes share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or its import asks the internet

REPOSITORY = Path(__file__).parent.parent

# For this process, and for each that the tests start.
runpy.run_path(REPOSITORY / "tests/startup/sitecustomize.py")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(REPOSITORY / "tests/startup"), os.environ.get("PYTHONPATH")])
)


def pytest_collection_finish():
    from densefeed.compiled import announce_compiling

    with contextlib.redirect_stderr(io.StringIO()):
        announce_compiling()  # now, so that no test's output depends on what is compiled already
    gc.freeze()  # the libraries, which are imported by now


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Keeps generated data out of the user's own cache, and shares it between xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "densefeed-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DENSEFEED_CACHE", str(folder))
        patch.delenv("DENSEFEED_DATA", raising=False)
        yield folder


@pytest.fixture(scope="session")
def real_data():
    """The folder of real samples, which may not be redistributed. CI must have it."""
    folder = Path(os.environ.get("DENSEFEED_SAMPLES", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real samples in {folder}")
    return folder


@dataclass
class Outcome:
    error: str | None  # what the command exited with
    output: str
    folder: Path

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def job_summaries(self):
        paths = sorted(self.folder.glob("*/summary.json"), key=lambda path: int(path.parent.name))
        return [json.loads(path.read_text()) for path in paths]


@pytest.fixture
def cli(tmp_path_factory, monkeypatch, capsys):
    """Runs the command line in this process."""
    from densefeed.cli import main

    monkeypatch.setattr("densefeed.commands.inspect._SECONDS_TIMED", 0)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")

    def run(*words, folder=None):
        folder = folder or tmp_path_factory.mktemp("run")
        places = [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
        monkeypatch.setattr(sys, "argv", ["densefeed", *map(str, words), *places])
        error = None
        try:
            main()
        except SystemExit as ending:
            error = ending.code or None
        printed = capsys.readouterr()
        return Outcome(error, printed.out + printed.err, folder)

    return run


@pytest.fixture(scope="session")
def start(request):
    """Starts `python WORDS` from the repository. Whatever still runs at the end is killed."""
    started = []

    def run(*words):
        process = subprocess.Popen(
            [sys.executable, *map(str, words)],
            cwd=request.config.rootpath,
            env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},  # loopback
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        return process

    yield run
    for process in started:
        process.kill()


@pytest.fixture(scope="session")
def finish():
    def wait(process, status=0):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == status, output
        return output

    return wait


@pytest.fixture(scope="session")
def torchrun():
    """The words that start one job's launcher, on a free loopback port."""
    # These lie below the ports that the system hands out, so no connection takes one meanwhile.
    ports = iter(range(20_000 + os.getpid() % 100 * 100, 32_000))

    def free_port():
        for port in ports:
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
        pytest.fail("no free port")

    def words(per_node, nodes=1):
        address = ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
        size = (f"--nproc-per-node={per_node}", f"--nnodes={nodes}")
        return ("-m", "torch.distributed.run", *address, *size)

    return words


@pytest.fixture
def untrained(monkeypatch):
    """Lets a reference model validate and predict with no checkpoint, where any weights will do."""
    monkeypatch.setattr("densefeed.models.baseline.BaselineModel.pretrained", True)
