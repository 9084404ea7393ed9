import os
import socket
import subprocess
import sys

import pytest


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

    def words(per_node, nodes=1):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = ("--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}")
        size = (f"--nproc-per-node={per_node}", f"--nnodes={nodes}")
        return ("-m", "torch.distributed.run", *address, *size)

    return words
