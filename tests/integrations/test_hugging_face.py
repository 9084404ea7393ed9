"""accelerate and Hugging Face's Trainer, on one process and on two."""

import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

import densefeed
from densefeed import ConfigError
from densefeed.datamodules import SyntheticFlowDataModule
from densefeed.huggingface import Trainer
from tests.support import hugging_face as hf
from tests.support.hugging_face import EPOCHS, SAVED_AT, STEPS, arguments, data, segformer


def forget_accelerate():
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture(autouse=True)
def fresh_accelerate(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")  # TrainingArguments would leave it set
    yield
    forget_accelerate()


@pytest.fixture(scope="module", params=[1, 2])
def ranks(request, tmp_path_factory, start, finish, torchrun):
    """What each rank has recorded."""
    folder = tmp_path_factory.mktemp("ranks")
    if request.param == 1:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ACCELERATE_USE_CPU", "true")
            return [hf.run_all(folder)]
    finish(start(*torchrun(2), "-m", "tests.support.hugging_face", folder))
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.fixture(scope="module")
def plain_images():
    """[steps,4,3,H,W]: what a plain loop in one process gets in the default format."""
    dm = data(batch_format="densefeed", num_workers=0)
    batches = [batch for _ in range(EPOCHS) for batch in dm.train_dataloader()]
    return torch.stack([dm.to_device(batch, "cpu")["image"] for batch in batches])


@pytest.mark.parametrize("loop", ["accelerate", "trainer", "overriding"])
def test_the_ranks_share_the_plain_loops_batches_and_resume_exactly(ranks, plain_images, loop):
    untrained = torch.nn.utils.parameters_to_vector(segformer(data()).parameters())
    assert torch.cat([rank[loop][0]["seen"] for rank in ranks], 1).equal(plain_images)
    for rank in ranks:
        whole, *resumed = rank[loop]
        assert not whole["weights"].equal(untrained)
        for run in resumed:
            assert run["seen"].equal(whole["seen"][SAVED_AT:])
            if loop != "overriding":  # the stock Trainer does not restore a SegFormer's encoder
                assert run["weights"].equal(whole["weights"])


def test_each_sample_comes_once_in_each_epoch(ranks):
    for epoch in range(EPOCHS):
        steps = slice(epoch * STEPS, (epoch + 1) * STEPS)
        ids = [i for rank in ranks for batch in rank["accelerate"][0]["ids"][steps] for i in batch]
        assert sorted(ids) == sorted(data().ids("train"))


def test_evaluation_counts_each_sample_once_and_no_filler(ranks):
    dm = hf.evaluation_data()
    (batch,) = dm.val_dataloader()
    loss = segformer(dm).eval()(batch["pixel_values"], batch["labels"]).loss.item()
    for rank in ranks:
        assert rank["evaluated"]["positions"] == [0, 1, 2]
        assert rank["evaluated"]["labels"].equal(batch["labels"])
        assert rank["evaluated"]["loss"] == pytest.approx(loss, rel=1e-4)


def test_a_schedule_that_would_end_early_is_refused(ranks):
    for rank in ranks:
        assert ("would end early" in rank["early_length"]) == (len(ranks) == 2)


def test_ranks_with_different_seeds_are_refused(ranks):
    for rank in ranks:
        assert ("rank 1: seed 1" in rank["unequal_seeds"]) == (len(ranks) == 2)


def test_images_are_normalised_and_flow_stays_float32_in_mixed_precision():
    dm = SyntheticFlowDataModule(num_samples=8, size=(32, 32), normalize="signed", num_workers=0)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    batch = next(iter(accelerator.prepare(dm.val_dataloader())))
    plain = next(iter(dm.val_dataloader()))
    assert plain["images"].dtype == torch.uint8
    torch.testing.assert_close(batch["images"], plain["images"] / 127.5 - 1)
    assert batch["flow"].dtype == torch.float32 and batch["flow"].equal(plain["flow"])


def test_an_accumulation_ends_with_the_epoch():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    loader, synced = accelerator.prepare(data(num_workers=0).train_dataloader()), []
    for _ in range(2):
        for _ in loader:
            with accelerator.accumulate():
                synced.append(accelerator.sync_gradients)
    assert synced == [False, False, True, True] * 2


def test_set_epoch_chooses_the_epoch_and_keeps_a_restored_position():
    dm, again = data(num_workers=0), data(num_workers=0)
    (loader := dm.train_dataloader()).set_epoch(5)
    assert next(iter(loader))["epoch"].tolist() == [5] * 4
    again.load_state_dict(dm.state_dict())
    (loader := again.train_dataloader()).set_epoch(5)
    assert next(iter(loader))["position"].tolist() == [4, 5, 6, 7]


def test_the_trainers_arguments_apply_where_the_datamodule_has_none(tmp_path):
    dm = data(global_batch_size=None, seed=None, num_samples=32)
    args = arguments(tmp_path, per_device_train_batch_size=2, per_device_eval_batch_size=3, seed=9)
    trainer = Trainer(segformer(dm), args, datamodule=dm)
    expected = next(iter(data(global_batch_size=2, seed=9, num_samples=32).train_dataloader()))
    assert next(iter(trainer.get_train_dataloader()))["id"] == expected["id"]
    assert len(next(iter(trainer.get_eval_dataloader()))["id"]) == 3


def test_a_trainers_checkpoint_opens_with_from_pretrained_and_the_preprocessor(tmp_path):
    model = segformer(dm := data())
    Trainer(model, arguments(tmp_path, max_steps=1), datamodule=dm).train()
    loaded = type(model).from_pretrained(tmp_path / "checkpoint-1")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    batch = densefeed.preprocessor(tmp_path / "checkpoint-1")(torch.zeros(3, 8, 8).byte())
    black = torch.tensor([-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225])
    torch.testing.assert_close(batch["pixel_values"][0, :, 0, 0], black)


def test_the_trainer_refuses_settings_that_disagree(tmp_path):
    dm = data()
    with pytest.raises(ConfigError, match="per_device_train_batch_size is 2"):
        Trainer(segformer(dm), arguments(tmp_path, per_device_train_batch_size=2), datamodule=dm)
    with pytest.raises(ConfigError, match="Set batch_format=huggingface"):
        Trainer(segformer(dm), arguments(tmp_path), datamodule=data(batch_format="densefeed"))
    with pytest.raises(ConfigError, match="ignores the label 0"):
        Trainer(segformer(dm, semantic_loss_ignore_index=0), arguments(tmp_path), datamodule=dm)
    Trainer(segformer(dm), arguments(tmp_path, max_steps=1), datamodule=dm).train()
    other = Trainer(segformer(dm), arguments(tmp_path), datamodule=data(seed=4))
    with pytest.raises(ConfigError, match="seed saved:   3"):
        other.train(resume_from_checkpoint=True)


def test_a_loader_as_a_stock_trainers_dataset_is_refused_with_the_fix(tmp_path):
    loader = (dm := data()).train_dataloader()
    for dataset in (loader, loader.dataset):
        trainer = transformers.Trainer(segformer(dm), arguments(tmp_path), train_dataset=dataset)
        with pytest.raises(ConfigError, match=r"densefeed\.huggingface\.Trainer"):
            trainer.train()


def test_a_mixtures_parts_are_evaluated_separately(tmp_path):
    part = "{dataset:synthetic_segmentation,num_samples:16,size:[32,32]}"
    parts = (f"+dataset.parts.{name}={part}" for name in "ab")
    dm = densefeed.load("dataset=mix", *parts, batch_format="huggingface", num_workers=0)
    scores = Trainer(segformer(dm), arguments(tmp_path), datamodule=dm).evaluate()
    assert scores["eval_a_loss"] == scores["eval_b_loss"] > 0
