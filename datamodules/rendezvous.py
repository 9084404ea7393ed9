"""Lets the ranks of a job wait for each other's long work, with no time limit."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from torch import distributed

from densefeed.loading.process_group import group_store, in_process_group

_SECONDS_TO_ARRIVE, _SECONDS_BETWEEN_POLLS = 30.0, 0.05

_uses = Counter[str]()


def rank_and_world_size() -> tuple[int, int]:
    if in_process_group():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


@contextmanager
def finishing_together(name: str) -> Iterator[None]:
    """On leaving, waits for every rank that has entered a context of the same `name`.

    A rank that went on early would time out in its next collective call. A barrier would time out
    too, and would hang a program that does the work on one rank only. So the ranks count
    themselves in the process group's store, and wait only 30 seconds for a rank that never enters.
    """
    _, world_size = rank_and_world_size()
    if world_size == 1:
        yield
        return
    _uses[name] += 1
    store = group_store()
    arrived, finished = (f"densefeed/{name}/{_uses[name]}/{key}" for key in ("arrived", "finished"))
    store.add(arrived, 1)
    deadline = time.monotonic() + _SECONDS_TO_ARRIVE
    try:
        yield
    finally:
        store.add(finished, 1)
    while (count := store.add(finished, 0)) < world_size:  # adding 0 reads a counter
        if count == store.add(arrived, 0) and time.monotonic() > deadline:
            return
        time.sleep(_SECONDS_BETWEEN_POLLS)
