"""Real DDP, over gloo on loopback. One job for each world size does all the work."""

import json
from types import SimpleNamespace

import pytest

from tests.support import ranks, scores
from tests.support.batches import fingerprints
from tests.support.toy import PACKAGES, toy_data


@pytest.fixture(scope="module", params=[pytest.param(2, marks=pytest.mark.slow), 3])
def job(request, tmp_path_factory, start, finish, torchrun):
    folder, world = tmp_path_factory.mktemp("ranks"), request.param
    ranks.fit(PACKAGES[0], save=folder / "one process.ckpt", max_steps=2)
    finish(start(*torchrun(world), "-m", "tests.support.ranks", folder))
    saw = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(world)]
    return SimpleNamespace(folder=folder, world=world, saw=saw)


def joined(job, name):
    """Each step's samples, with the ranks' slices side by side."""
    steps = zip(*(rank[name] for rank in job.saw), strict=True)
    return [[mark for part in step for mark in part] for step in steps]


@pytest.mark.parametrize(
    "name",
    [
        *(*PACKAGES, "fabric", "torchrun"),
        *("torchrun, before the process group", "bare, made before the ranks"),
    ],
)
def test_ranks_share_the_batch_that_one_process_gets_whole(job, name):
    dm = toy_data(batch_size=ranks.GLOBAL_BATCH // job.world, num_gpus=job.world)
    loader = dm.train_dataloader()
    whole = [fingerprints(dm.to_device(batch, "cpu")) for _ in range(2) for batch in loader]
    assert len(whole) == 6 and joined(job, name) == whole


@pytest.mark.parametrize("name", ranks.SIZES)
def test_validation_counts_each_sample_once(job, name):
    alone = ranks.validate(ranks.SIZES[name])
    assert sorted(i for rank in job.saw for i in rank[name]["ids"]) == alone["ids"]
    assert [rank[name]["epe"] for rank in job.saw] == [pytest.approx(alone["epe"])] * job.world


def test_no_bit_of_a_benchmarks_score_depends_on_the_ranks(job):
    alone = scores.validate()
    assert len(json.loads(alone)["logged"]) > 80
    assert [rank["scores"] for rank in job.saw] == [alone] * job.world


def test_a_run_resumes_on_another_number_of_ranks(job):
    whole = ranks.fit(PACKAGES[0])
    assert joined(job, "resumed") == whole[2:]
    assert ranks.fit(PACKAGES[0], job.folder / "ranks.ckpt") == whole[4:]


def test_ranks_that_disagree_are_refused(job):
    for rank in job.saw:
        for name in ("other seeds", "other normalize", "other samples"):
            assert "The ranks have different data settings" in rank[name]
        assert f"Set num_gpus={job.world}" in rank["other num_gpus"]
