"""What this process knows about the other ranks, and about torch's default process group."""

from collections.abc import Callable
from typing import Any

from torch import distributed

from densefeed.errors import ConfigError


def in_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def group_store() -> Any:
    """The key-value store that the ranks share. torch has no public call for it."""
    return distributed.distributed_c10d._get_default_store()


def require_equal_settings(settings: str, gather: Callable[[list[int]], list[list[int]]]) -> None:
    """Refuse ranks whose `settings` differ, since each takes its share of one order of samples.

    Every rank must call it. `gather` returns each rank's list, and needs lists of equal length.
    """
    text = settings.encode(errors="replace")
    longest = max(length for (length,) in gather([len(text)]))
    padded = gather(list(text.ljust(longest)))
    first, *others = (bytes(each).decode().rstrip() for each in padded)
    for rank, theirs in enumerate(others, 1):
        if theirs != first:
            raise ConfigError(
                f"The ranks have different data settings:\n  rank 0: {first}\n  rank {rank}:"
                f" {theirs}\nGive each the same settings and seed, and seed any random split,"
                " shuffle or sweeper. Before training, take batches from a training loader on all"
                " ranks or on none."
            )
