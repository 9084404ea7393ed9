"""Data whose values tell their labels, and a check that samples depend on their place alone."""

import itertools

import numpy as np
import torch

from densefeed.loading.loop_state import LoopState, Ranks
from tests.support.trees import save

CLASSES = 6


def telling_photos(root, count=10):
    """A pixel's red is 40 times its class, and its green 20 times its photo's number. Every third
    photo is smaller than the others, and each has a corner that is ignored."""
    for number in range(count):
        rng = np.random.default_rng(number)
        mask = rng.integers(CLASSES, size=(5, 6), dtype="u1").repeat(8, 0).repeat(8, 1)
        mask = mask[:24, :20].copy() if number % 3 == 0 else mask
        blue = rng.integers(256, size=mask.shape, dtype="u1")
        save(root / f"images/{number}.png", np.dstack([40 * mask, 0 * mask + 20 * number, blue]))
        mask[:4, :4] = 255
        save(root / f"masks/{number}.png", mask)
    return {"root": root, "classes": list("abcdef"), "val_split": 0.2}


def telling_scans(root, count=5):
    """SemanticKITTI's layout. A point's remission is its class plus a tenth of its scan's number,
    and the last scan is for validation."""
    ids = {0: 10, 5: 30, 8: 40, 14: 70, 255: 0}
    for number in range(count):
        rng = np.random.default_rng(number)
        azimuth, pitch = rng.uniform(-np.pi, np.pi, 400), np.radians(rng.uniform(-30, 8, 400))
        classes = rng.choice(list(ids), 400)
        rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(pitch)], 1)
        points = np.column_stack([rays * rng.uniform(3, 40, (400, 1)), classes + number / 10])
        folder = root / "sequences" / ("08" if number == count - 1 else "00")
        save(folder / f"velodyne/{number:06}.bin", points.astype("<f4").tobytes())
        save(
            folder / f"labels/{number:06}.label",
            np.array([*map(ids.get, classes)], "<u4").tobytes(),
        )
    return {"root": root, "train_sequences": [0], "val_sequences": [8]}


def samples_of(batches):
    """Each row's bytes, by its epoch and position."""
    found = {}
    for batch in batches:
        for row, place in enumerate(
            zip(batch["epoch"].tolist(), batch["position"].tolist(), strict=True)
        ):
            parts = {k: v[row] for k, v in batch.items() if len(v) == len(batch["id"])}
            if "points" in batch:
                own = batch["points"][:, 0] == row
                parts |= {"points": batch["points"][own, 1:], "labels": batch["point_labels"][own]}
            found[place] = {
                k: v.numpy().tobytes() if torch.is_tensor(v) else v for k, v in parts.items()
            }
    return found


def assert_repeatable(make, monkeypatch):
    """`make(**settings)` gives a DataModule with two or more global batches of 2 in an epoch."""

    def run(dm, epochs=2):
        loader = dm.train_dataloader()
        return samples_of(batch for _ in range(epochs) for batch in loader)

    expected = run(make(num_workers=0))
    assert len({str(sample) for sample in expected.values()}) == len(expected) >= 8
    for way in ({"cache": "none"}, {"cache": "memory"}, {"cache": "disk"}):
        assert run(make(num_workers=2, **way)) == expected, way
    in_processes = run(make(num_workers=2, worker_type="process"), epochs=1)
    assert in_processes == {place: s for place, s in expected.items() if place[0] == 0}

    stopped, resumed = make(num_workers=0), make(num_workers=2)
    batches = iter(stopped.train_dataloader())
    before = samples_of(itertools.islice(batches, 1))
    resumed.load_state_dict(stopped.state_dict())
    after = run(resumed)
    assert not before.keys() & after.keys() and before | after == expected

    shards = []
    for rank in range(2):
        monkeypatch.setattr(LoopState, "ranks", lambda _, rank=rank: Ranks(rank, 2, 2))
        shards.append(run(make(num_workers=0)))
    assert not shards[0].keys() & shards[1].keys() and shards[0] | shards[1] == expected
