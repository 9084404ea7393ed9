"""The seed that an unset `seed` follows: the one that the program gave to `seed_everything`."""

import os
import weakref
from typing import Any

import torch.distributed

from densefeed.loading.process_group import group_store, in_process_group

# For each process group: this rank's latest seed, how many it has had, and rank 0's at that time.
_agreed: weakref.WeakKeyDictionary[Any, tuple[int, int, int]] = weakref.WeakKeyDictionary()


def host_seed() -> int:
    """It is 0 if `seed_everything` was not called, and on every rank it is rank 0's.

    Programs often add the rank to their seed, but all ranks must cut their batches from one order.
    """
    if "PL_GLOBAL_SEED" not in os.environ:
        return 0
    own = int(os.environ["PL_GLOBAL_SEED"])
    if not in_process_group():
        return own
    group = torch.distributed.group.WORLD
    latest, count, agreed = _agreed.get(group, (None, 0, own))
    if own != latest:
        # Through the group's store and not a broadcast, so that rank 0 may look at data alone.
        store, key = group_store(), f"densefeed/{count}"
        if torch.distributed.get_rank() == 0:
            store.set(key, str(own))
        agreed = int(store.get(key))
        _agreed[group] = (own, count + 1, agreed)
    return agreed
