"""How many workers the machine has room for."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# A worker itself uses about half of this memory. The rest is left for the model and the caches.
_BYTES_PER_WORKER = 400_000_000


def default_worker_count(local_ranks: int) -> int:
    """This rank's share of the cores, limited by a container's CPU quota and by the memory."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    # Slurm may have bound each rank to cores of its own already.
    if "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ:
        cores *= local_ranks
    room = min(cores, _cpu_quota(), memory_limit() / _BYTES_PER_WORKER)
    return max(1, int(room // local_ranks))


@functools.cache
def memory_limit() -> float:
    """The machine's memory in bytes, or the container's limit if that is lower."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _cpu_quota() -> float:
    """The cores' worth of CPU time that this process may use, rounded up."""
    quotas = [math.inf]
    for folder in _cgroup_folders("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for numbers in (version_1, _numbers(folder / "cpu.max")):
            if len(numbers) == 2:
                quotas.append(math.ceil(numbers[0] / numbers[1]))
    return min(quotas)


def _cgroup_folders(controller: str) -> list[Path]:
    """This process's control groups and their ancestors, any of which may set a limit."""
    folders = []
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                folders += [_CGROUPS / controllers / group for group in (own, *own.parents)]
    return folders


def _numbers(path: Path) -> list[int]:
    """The numbers in a control file. "max" and -1, which mean no limit, are left out."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []
