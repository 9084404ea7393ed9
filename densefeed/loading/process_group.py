"""What this process knows about torch's default process group."""

from typing import Any

from torch import distributed


def in_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def group_store() -> Any:
    """The key-value store that the ranks share. torch has no public call for it."""
    return distributed.distributed_c10d._get_default_store()
