"""Worker processes: their memory, their lifetime, and what happens when something goes wrong."""

import gc
import io
import logging
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import textwrap
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import cv2
import numba
import numpy as np
import pytest
import torch

from densefeed import ConfigError, DataWarning
from densefeed import transforms as T
from densefeed.compiled import kernel
from densefeed.datamodules import SyntheticFlowDataModule
from densefeed.errors import WorkerError
from densefeed.loading import cores
from densefeed.loading.memory_cache import SharedMemoryCache
from densefeed.loading.rows import Memory
from densefeed.loading.slots import Slot
from densefeed.loading.threads import thread_pool, wait_for_idle
from densefeed.storage.folder import Folder
from tests.support.batches import fingerprints, first, stream

BATCH_BYTES = 2 * 96 * 128 * 17  # two frames, flow, validity and padding


def data(**settings):
    defaults = {"num_samples": 24, "size": (96, 128), "batch_size": 2, "num_workers": 2}
    return SyntheticFlowDataModule(**defaults | settings)


def pids(dm):
    return dm.loaders.processes.pids


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.02)
    return False


def shared_bytes(dm):
    return os.fstat(dm.loaders.processes._pool._file.descriptor).st_blocks * 512


def test_workers_outlive_an_epoch_and_serve_validation_too():
    dm = data(aug=[T.HorizontalFlip(p=0.5)])
    dm.setup("fit")
    stream(dm.train_dataloader())
    workers = pids(dm)
    assert len(workers) == 2
    assert stream(dm.val_dataloader(), 2) == stream(data(num_workers=0).val_dataloader(), 2)
    stream(dm.train_dataloader(), 2)
    assert pids(dm) == workers and all(map(running, workers))
    dm.teardown()
    assert not any(map(running, workers))


def test_workers_end_with_the_last_reference():
    stream(loader := data().train_dataloader())
    workers = loader.dataset.loaders.processes.pids
    assert workers
    del loader
    gc.collect()
    assert not any(map(running, workers))


def test_the_workers_of_dropped_datamodules_do_not_pile_up():
    modules = [data(num_workers=1) for _ in range(6)]
    expected = stream(data(num_workers=0).train_dataloader(), 2)
    epochs = [stream(dm.train_dataloader()) for dm in modules]
    assert not pids(modules[0]) and pids(modules[-1])
    assert epochs[0] + stream(modules[0].train_dataloader()) == expected


def test_validation_in_the_middle_of_an_epoch_and_an_abandoned_pass_change_nothing():
    def run(dm):
        first(dm.train_dataloader())
        seen = []
        for batch in dm.train_dataloader():
            seen += [batch["flow"].sum().item(), *stream(dm.val_dataloader())]
        return seen

    flips = [T.HorizontalFlip(p=0.5)]
    assert run(data(aug=flips)) == run(data(aug=flips, num_workers=0))


def test_a_changed_setting_reaches_the_workers():
    level = {"value": 1}

    def paint(frames, rng):
        return np.full_like(frames, level["value"])

    def levels(loader):
        return {value for batch in loader for value in batch["images"].unique().tolist()}

    loader = (dm := data(aug=[paint])).train_dataloader()
    assert levels(loader) == {1}
    level["value"] = 2
    assert levels(loader) == {2}
    dm.aug = [flip := T.HorizontalFlip(p=0)]
    loader = dm.train_dataloader()
    assert {batch["transform"][0, 0, 0, 0].item() for batch in loader} == {1}
    flip.p = 1
    assert {batch["transform"][0, 0, 0, 0].item() for batch in loader} == {-1}


class Schedule:
    level = 1


@pytest.mark.parametrize("kind", ["class", "module", "tensor", "array", "list", "environment"])
def test_a_change_to_anything_that_a_step_reads_reaches_the_workers(kind, monkeypatch):
    module, tensor, array, items = ModuleType("m"), torch.ones(1), np.ones(9000), [1] * 9000
    module.level = 1
    monkeypatch.setenv("LEVEL", "1")
    read, change = {
        "class": (lambda: Schedule.level, lambda: monkeypatch.setattr(Schedule, "level", 2)),
        "module": (lambda: module.level, lambda: setattr(module, "level", 2)),
        "tensor": (lambda: tensor.item(), lambda: tensor.add_(1)),
        "array": (lambda: array[5000], lambda: array.put(5000, 2)),
        "list": (lambda: items[5000], lambda: items.insert(5000, 2)),
        "environment": (lambda: os.environ["LEVEL"], lambda: monkeypatch.setenv("LEVEL", "2")),
    }[kind]
    dm = data(aug=[lambda frames, rng: np.full_like(frames, int(read()))], num_workers=1)
    assert first(dm.train_dataloader())["images"].unique() == 1 and pids(dm)
    change()
    assert first(dm.train_dataloader())["images"].unique() == 2


@pytest.mark.parametrize(
    "make",
    [threading.Lock, threading.Event, ThreadPoolExecutor, np.random.default_rng, io.BytesIO, data],
)
def test_auto_takes_threads_for_a_step_that_uses_what_a_fork_cannot_share(make):
    shared = make()
    dm = data(aug=[lambda frames, rng: frames if shared else None])
    assert (
        "your code uses an object of the class"
        in dm.loaders.worker_choice(dm.catalog.sources("train")).reason
    )
    assert len(stream(dm.train_dataloader())) == 24 and not pids(dm)


def test_the_usual_steps_of_users_and_of_libraries_get_processes():
    import albumentations
    from torchvision.transforms import v2

    def step(frames, rng):
        logging.getLogger(__name__).debug(Path("a"), random.uniform(0, np.pi), torch.float32)
        return cv2.add(frames, np.uint8(np.random.rand()) * np.sqrt(frames).astype(np.uint8))  # noqa: NPY002

    blur = albumentations.Compose([albumentations.OneOf([albumentations.Blur()])])
    dm = data(aug=[step, blur, v2.ColorJitter(0.1)])
    assert dm.loaders.worker_choice(dm.catalog.sources("train")).kind == "process"


@pytest.mark.parametrize("settings", [{}, {"worker_type": "thread"}, {"num_workers": 0}])
def test_a_pass_goes_on_after_a_teardown(settings):
    dm, seen = data(**settings), []
    for batch in dm.train_dataloader():
        seen += fingerprints(batch)
        if len(seen) in (2, 8, 24):
            dm.teardown("validate")
    assert seen == stream(data(num_workers=0).train_dataloader())


def test_workers_do_not_keep_the_pipe_to_another_program_open():
    program = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    stream((dm := data()).train_dataloader())
    program.stdin.close()
    assert program.wait(60) == 0 and pids(dm)


def test_many_held_views_stay_intact_after_the_workers_have_ended():
    dm = data(steps_per_epoch=90, aug=[T.HorizontalFlip(p=0.5)])
    held = [
        (b["flow"][1, :, 5:].numpy(), b["flow"][1, :, 5:].clone()) for b in dm.train_dataloader()
    ]
    stream(dm.train_dataloader())
    dm.teardown()
    assert all(np.array_equal(view, copy) for view, copy in held)


def test_shared_memory_stays_within_the_budget_and_what_is_held():
    dm = data(num_workers=4, prefetch_mb=3.2 * BATCH_BYTES / 1e6, steps_per_epoch=30)
    stream(dm.train_dataloader())
    peak = max(shared_bytes(dm) for _ in dm.train_dataloader())
    assert BATCH_BYTES < peak < (3.2 + 2) * BATCH_BYTES  # the loop holds two while it takes one
    held = [batch["flow"] for batch in dm.train_dataloader()]
    assert shared_bytes(dm) < (3.2 + 3) * BATCH_BYTES + sum(flow.nbytes + 4096 for flow in held)
    del held
    stream(dm.train_dataloader())
    assert shared_bytes(dm) < (3.2 + 3) * BATCH_BYTES


def test_batches_of_varying_size_keep_their_memory(monkeypatch):
    class Alternating(T.ImageStep):
        def draw(self, target, rng):
            return {"height": 96 if rng.random() < 0.5 else 48}

        def apply(self, target, params):
            target.move(T.Affine(), (params["height"], 128))

    shrunk, shrink = [], Slot.shrink
    monkeypatch.setattr(
        Slot, "shrink", lambda slot, size: shrunk.append(size) or shrink(slot, size)
    )
    dm = data(aug=[Alternating()], batch_size=1, steps_per_epoch=100)
    assert {batch["valid"].shape[1] for batch in dm.train_dataloader()} == {48, 96}
    assert len(shrunk) < 10  # Freeing after each small batch would give about 30.


def test_the_memory_cache_is_one_copy_for_all_workers_and_epochs(monkeypatch):
    reads, read = multiprocessing.Value("i"), Folder.read

    def counted(*arguments):
        with reads.get_lock():
            reads.value += 1
        return read(*arguments)

    dm = data(cache="memory", mode="val_notrain")
    alone = data(cache="memory", mode="val_notrain", num_workers=0)
    expected = stream(alone.val_dataloader())
    dm.setup()
    monkeypatch.setattr(Folder, "read", counted)
    assert stream(dm.val_dataloader()) == expected
    assert dm.loaders.cache.used_bytes == alone.loaders.cache.used_bytes
    after_one_pass = reads.value
    dm.teardown()
    assert stream(dm.val_dataloader(), 2) == 2 * expected and reads.value == after_one_pass > 0


def structured(data, path):
    return np.array([(1, [2.5, 3])], [("a", "<i2"), ("b", "<f4", (2,))])


def test_a_rank_takes_over_the_first_cache_that_is_on_its_node(tmp_path, monkeypatch):
    (path := tmp_path / "a").touch()
    ours, theirs = SharedMemoryCache(10**6), SharedMemoryCache(10**6)
    expected = theirs.fetch(Folder(""), str(path), structured)
    on_another_node = [*ours.address()[:2], 5]
    ours.share([on_another_node, theirs.address(), ours.address()])
    monkeypatch.setattr(Folder, "read", None)
    found = ours.fetch(Folder(""), str(path), structured)
    assert found.dtype == expected.dtype and found == expected and not found.flags.writeable


def test_a_killed_worker_is_one_clear_error_and_the_next_pass_works():
    dm = data(steps_per_epoch=10**6)
    with pytest.raises(WorkerError, match=r"Worker process \d+ was killed by signal 9"):
        for batch in dm.train_dataloader():
            if batch["position"][0] == 6:
                os.kill((workers := pids(dm))[0], signal.SIGKILL)
    assert not any(map(running, workers))
    assert len(stream(dm.val_dataloader(), 2)) == 2 * len(dm.ids("val"))


def test_a_warning_from_the_workers_reaches_the_user_once():
    def warns(frames, rng):
        warnings.warn("Look at this.", DataWarning, stacklevel=1)
        return frames

    with pytest.warns(DataWarning, match="Look at this") as caught:
        stream(data(aug=[warns]).train_dataloader(), 2)
    assert len(caught) == 1


def test_workers_go_on_through_the_signals_that_the_whole_group_gets():
    dm, seen = data(), []
    for batch in dm.train_dataloader():
        seen += batch["id"]
        for pid in pids(dm):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGINT)
    assert len(set(seen)) == 24 and all(map(running, pids(dm)))


def test_a_fork_beside_live_threads_of_ours_and_of_opencv():
    def blurs(frames, rng):
        cv2.GaussianBlur(np.zeros((600, 600), np.float32), (9, 9), 0)
        return frames

    before = cv2.getNumThreads()
    cv2.setNumThreads(2)
    try:
        blurs(None, None)
        expected = stream(data(aug=[blurs], num_workers=0).train_dataloader())
        assert stream(data(aug=[blurs]).train_dataloader()) == expected
        next(held := iter(data(worker_type="thread").train_dataloader()))
        assert stream(data(aug=[blurs]).train_dataloader()) == expected
        held.close()
    finally:
        cv2.setNumThreads(before)


def test_no_thread_of_an_ended_pool_is_still_exiting_at_a_fork():
    """Such a thread holds a mutex of OpenCV's, which a child would wait for for ever."""

    def work(_):
        cv2.blur(np.zeros((8, 8), np.uint8), (3, 3))
        return threading.get_native_id()

    for _ in range(300):
        with thread_pool(2) as pool:
            threads = set(pool.map(work, range(4)))
        wait_for_idle()
        assert not threads & set(map(int, os.listdir("/proc/self/task")))


def test_pinning_copies_each_batch_in_order_and_keeps_an_errors_place(monkeypatch):
    def fails_late(frames, rng):
        calls.append(1)
        if len(calls) > 6:
            raise KeyError("late")
        return frames

    calls, pinned = [], []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: pinned.append(t.nbytes) or t.clone())
    loaders = data(aug=[fails_late], num_workers=1).loaders
    maker, positions = loaders.training_maker(), []
    batches = loaders.workers(maker.sources).run(maker, loaders.order().batches(0), Memory(True))
    with pytest.raises(RuntimeError, match="late"):
        for batch in batches:
            positions += batch["position"].tolist()
    assert positions == list(range(6)) and sum(pinned) >= 3 * BATCH_BYTES


def test_auto_takes_threads_where_memory_cannot_be_shared(cli):
    expected = stream(data(num_workers=0).train_dataloader())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 36, limits[1]))
    try:
        dm = data(cache="memory")
        assert stream(dm.train_dataloader()) == expected and not pids(dm)
        assert dm.loaders.cache.used_bytes
        assert "cannot share memory" in cli("dataset.num_samples=8").summary["worker_type_reason"]
        with pytest.raises(ConfigError, match="worker_type is process, but"):
            data(worker_type="process").train_dataloader()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "2 worker processes, because" in cli("dataset.num_samples=8", "num_workers=2").output


@pytest.mark.parametrize(
    ("files", "ranks", "expected"),
    [
        ({}, 2, 32),
        ({"job/cpu.max": "max 100000", "cpu.max": "550000 100000"}, 2, 3),
        (
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
            4,
        ),
        ({"job/memory.max": "2000000000"}, 1, 5),
    ],
)
def test_the_default_count_fits_the_cores_the_quota_and_the_memory(
    tmp_path, monkeypatch, files, ranks, expected
):
    for name, text in {**files, "own": "0::/job\n3:cpu,cpuacct:/docker/1\n"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "memory_limit", cores.memory_limit.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    assert cores.default_worker_count(ranks) == expected


SCRIPT = """
    import ctypes, os
    from densefeed.datamodules import SyntheticFlowDataModule

    def step(frames, rng):
        if os.path.exists(STALL):
            print("stuck", flush=True)
            ctypes.PyDLL(None).sleep(600)  # it keeps the GIL
        return frames

    dm = SyntheticFlowDataModule(
        num_samples=24, size=(96, 128), batch_size=2, num_workers=2, cache="memory", aug=[step]
    )
    for batch in dm.train_dataloader():
        pass
    open(STALL, "w").close()
    print("workers", *dm.loaders.processes.pids, flush=True)
    for batch in dm.train_dataloader():
        pass
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_script_with_no_guard_leaves_nothing_behind(tmp_path, start, ending):
    script = tmp_path / "train.py"
    preamble = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script.write_text(f"{preamble}STALL = {str(tmp_path / 'stall')!r}\n{textwrap.dedent(SCRIPT)}")
    process = start(script)
    line = next(line for line in process.stdout if line.startswith("workers"))
    workers = [int(word) for word in line.split()[1:]]
    assert len(workers) == 2
    for pid in (process.pid, *workers):
        maps = Path(f"/proc/{pid}/maps").read_text()
        assert "memfd:densefeed-batches" in maps and "/dev/shm/" not in maps.replace(
            "/shm/sem.", ""
        )
    process.stdout.readline()  # a worker is now stuck in the step
    process.send_signal(ending)
    process.wait(60)
    assert eventually(lambda: not any(map(running, workers)))


def test_a_script_that_ends_in_the_middle_of_a_pass_ends_silently(tmp_path, start, finish):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, densefeed.loading.processes as module\n"
        "from densefeed.datamodules import SyntheticFlowDataModule\n"
        "dm = SyntheticFlowDataModule(num_samples=8, batch_size=2, num_workers=2)\n"
        "sys.kept = [module, sys.modules[__name__]]  # Python then clears their names, in turn\n"
        "batches = iter(dm.train_dataloader())\n"
        "next(batches), next(batches)\n"
    )
    assert "Traceback" not in finish(start(script))


def test_processes_that_need_one_kernel_compile_it_once(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    twice, context = kernel(lambda number: 2 * number), multiprocessing.get_context("fork")
    barrier, misses = context.Barrier(3), context.Array("i", 3)

    def work(number):
        barrier.wait()
        assert twice(4) == 8
        misses[number] = sum(twice.stats.cache_misses.values())

    processes = [context.Process(target=work, args=(number,)) for number in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0] and sum(misses) == 1
