"""A worker draws each step for a whole group of samples. No sample may change."""

import pytest

import densefeed
from densefeed import ConfigError
from densefeed import transforms as T
from densefeed.datamodules import MixDataModule, Part, SyntheticFlowDataModule
from densefeed.loading import batches
from densefeed.transforms.step import Chain
from tests.support.batches import fingerprints


@pytest.fixture(autouse=True)
def whole_batches_as_groups(monkeypatch):
    monkeypatch.setattr(batches, "_SECONDS_OF_READING_PER_GROUP", 3600)


def contents(loader):
    return [
        {key: value if key == "id" else value.numpy().tobytes() for key, value in batch.items()}
        for batch in loader
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["aug=raft", "scale=random", "crop=random", "crop.size=[32,40]", "num_augments=2"],
        ["dataset=synthetic_segmentation", "aug.cutmix.p=0.7", "crop=random", "crop.size=[32,40]"],
        ["dataset=synthetic_lidar", "aug=second", "voxels=second_car"],
    ],
    ids=["two views", "partners", "lidar"],
)
def test_groups_give_the_batches_that_single_samples_give(words):
    common = [*words, "dataset.num_samples=20", "batch_size=4", "cache=memory"]
    alone, together = (densefeed.load(*common, f"num_workers={count}") for count in (0, 1))
    expected = contents(alone.train_dataloader())
    assert len(expected) > 2
    assert contents(together.train_dataloader()) == expected
    assert contents(together.val_dataloader()) == contents(alone.val_dataloader())


def test_each_part_of_a_mixture_keeps_its_own_steps():
    def rows(num_workers):
        parts = {
            name: Part(SyntheticFlowDataModule(num_samples=12, size=(24, 32), aug=[step]))
            for name, step in (("a", T.HorizontalFlip(p=0.5)), ("b", T.ColorJitter()))
        }
        mixture = MixDataModule(parts=parts, batch_size=4, cache="memory", num_workers=num_workers)
        return [fingerprints(batch) for batch in mixture.train_dataloader()]

    assert rows(1) == rows(0)


def test_an_error_in_a_group_names_its_own_sample(monkeypatch):
    settings = {"num_samples": 16, "size": (24, 32), "batch_size": 4, "cache": "memory"}
    settings["aug"] = [T.HorizontalFlip(p=0.5)]
    plain = SyntheticFlowDataModule(**settings, num_workers=0).train_dataloader()
    faulty = [batch["id"] for batch in plain][1][2]
    run_together = Chain.run_together

    def failing(self, targets, draws):
        if any(each and each.sample_id == faulty for each in draws):
            raise ConfigError(f"It failed among {len(targets)}.")
        run_together(self, targets, draws)

    monkeypatch.setattr(Chain, "run_together", failing)
    with pytest.raises(ConfigError, match=f"^Sample {faulty}: It failed among 1."):
        list(SyntheticFlowDataModule(**settings, num_workers=1).train_dataloader())
