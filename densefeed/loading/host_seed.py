"""The default for `seed`, which is the seed that the program gave to `seed_everything`."""

import os
import weakref
from typing import Any

import torch.distributed

from densefeed.loading.process_group import group_store, in_process_group

# For each process group: this rank's latest seed, the number of seeds so far, and rank 0's seed.
_agreed: weakref.WeakKeyDictionary[Any, tuple[int, int, int]] = weakref.WeakKeyDictionary()


def host_seed() -> int:
    """The seed that rank 0 gave to `seed_everything`, or 0 if that was not called.

    Programs often add the rank to their seed, but all ranks must shuffle the samples alike.
    """
    if "PL_GLOBAL_SEED" not in os.environ:
        return 0
    own = int(os.environ["PL_GLOBAL_SEED"])
    if not in_process_group():
        return own
    group = torch.distributed.group.WORLD
    latest, count, agreed = _agreed.get(group, (None, 0, own))
    if own != latest:
        # A broadcast would hang if only rank 0 loads data, so the seed goes through the store.
        store, key = group_store(), f"densefeed/{count}"
        if torch.distributed.get_rank() == 0:
            store.set(key, str(own))
        agreed = int(store.get(key))
        _agreed[group] = (own, count + 1, agreed)
    return agreed
