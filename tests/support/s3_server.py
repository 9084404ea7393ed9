"""A real S3 server on the loopback address: SeaweedFS, whose program is `weed`."""

import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from unittest import mock

from obstore.exceptions import BaseError
from obstore.store import S3Store

KEY, SECRET = "DUMMYKEY0123", "dummy/secret+4567"
_BACKOFF = {
    "init_backoff": timedelta(seconds=0.1),
    "max_backoff": timedelta(seconds=0.5),
    "base": 2,
}
_PARTS = ("master", "volume", "filer", "s3")


class S3Server:
    """Has the one bucket `data`. It comes back on the same ports, with the same objects."""

    def __init__(self, folder):
        self._folder, self._process = Path(folder), None
        names = [f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
        self.ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"

    @contextmanager
    def environment(self, endpoint=None):
        """Dummy keys and this server in place of all the user's own AWS settings."""
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        ours = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }
        with mock.patch.dict(os.environ, others | ours, clear=True):
            yield

    def start(self):
        """It takes its keys from the environment, and answers after a few seconds."""
        options = self.ports | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "s3": "true",
            "s3.port.iceberg": 0,
        }
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                ["weed", "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self._folder,
                env=os.environ | {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET},
                stdout=log,
                stderr=log,
            )

    def wait(self):
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(BaseError, OSError):
                self.client.put("ready", b"yes")  # the first one makes the bucket
                return
            time.sleep(0.1)
        raise RuntimeError(f"weed did not start:\n{(self._folder / 'log').read_text()[-3000:]}")

    def kill(self):
        self._process.kill()
        self._process.wait()
        for name, port in self.ports.items():
            kind = name.replace(".port", "").replace(".", "-")
            Path(f"/tmp/seaweedfs-{kind}-{port}.sock").unlink(missing_ok=True)

    @contextmanager
    def running(self):
        self.start()
        try:
            self.wait()
            yield self
        finally:
            self.kill()

    @property
    def client(self):
        return S3Store(
            "data",
            endpoint=self.endpoint,
            access_key_id=KEY,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
            retry_config={"backoff": _BACKOFF},  # a new server fails some of its first uploads
        )

    def upload(self, source, prefix):
        """Copy a file or a folder to `prefix`, and give its URL."""
        client, source = self.client, Path(source)

        def put(path):
            client.put(Path(prefix, path.relative_to(source)).as_posix(), path.read_bytes())

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(put, filter(Path.is_file, [source, *source.rglob("*")])))
        return f"s3://data/{prefix}"


def _free_ports(count):
    """Below those that clients are given, or one of these might take it during a restart."""
    ports = []
    with ExitStack() as held:
        for port in range(10_000 + os.getpid() % 1000 * 16, 32_768):
            with suppress(OSError):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
            if len(ports) == count:
                break
    return ports
