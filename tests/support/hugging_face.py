"""Trains a tiny SegFormer under accelerate and the Trainer. As a script, it is one of two ranks."""

import os
import sys
from pathlib import Path

import torch
import transformers
from accelerate import Accelerator

from densefeed import ConfigError
from densefeed.datamodules import SyntheticSegmentationDataModule
from densefeed.huggingface import Trainer

# transformers 5.0 loads a CPU rank's optimizer onto "cpu:0", which torch does not know.
torch.serialization.register_package(
    0, lambda storage: None, lambda storage, place: storage if place == "cpu:0" else None
)

EPOCHS, STEPS, SAVED_AT = 3, 4, 6  # the save is in the middle of the second epoch


def data(**settings):
    """16 training samples. Its global batch of 4 gives `STEPS` batches."""
    defaults = {"global_batch_size": 4, "seed": 3, "num_workers": 1, "normalize": "imagenet"}
    defaults |= {"batch_format": "huggingface", "num_samples": 16}
    return SyntheticSegmentationDataModule(size=(32, 32), aug="basic", **defaults | settings)


def segformer(dm, **settings):
    """The model records the inputs of its training steps in `seen`."""
    torch.manual_seed(0)
    config = transformers.SegformerConfig(
        num_encoder_blocks=1,
        depths=[1],
        sr_ratios=[2],
        hidden_sizes=[8],
        patch_sizes=[7],
        strides=[4],
        num_attention_heads=[1],
        mlp_ratios=[1],
        decoder_hidden_size=8,
        num_labels=dm.num_classes,
        **settings,
    )
    model = transformers.SegformerForSemanticSegmentation(config)
    model.seen = []

    def record(module, _, inputs):
        if module.training:
            module.seen.append(inputs["pixel_values"].clone())

    model.register_forward_pre_hook(record, with_kwargs=True)
    return model


def arguments(folder, **settings):
    return transformers.TrainingArguments(
        str(folder),
        use_cpu=True,
        num_train_epochs=EPOCHS,
        save_steps=SAVED_AT,
        learning_rate=0.01,
        disable_tqdm=True,
        report_to=[],
        **settings,
    )


def outcome(model):
    weights = torch.cat([each.detach().flatten() for each in model.parameters()])
    return {"seen": torch.stack(model.seen), "weights": weights}


def under_accelerate(folder, resume=False, skip=False):
    accelerator, dm = Accelerator(cpu=True), data()
    network = segformer(dm)
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(network, optimizer, dm.train_dataloader())
    step, ids = 0, []
    if resume:
        accelerator.load_state(folder)
        step = SAVED_AT
    for _ in range(step // STEPS, EPOCHS):
        skips = skip and step == SAVED_AT
        for batch in accelerator.skip_first_batches(loader, step % STEPS) if skips else loader:
            accelerator.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
            ids.append(batch["id"])
            if (step := step + 1) == SAVED_AT:
                accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    dm.teardown()
    return outcome(network) | {"ids": ids}


def under_trainer(folder, resume=False):
    dm = data()
    trainer = Trainer(model := segformer(dm), arguments(folder), datamodule=dm)
    trainer.train(str(folder / f"checkpoint-{SAVED_AT}") if resume else None)
    trainer.accelerator.wait_for_everyone()
    return outcome(model)


def under_overriding_trainer(folder, resume=False):
    """A stock Trainer whose user overrides one method, and does not prepare the loader."""
    dm = data()

    class Overriding(transformers.Trainer):
        def get_train_dataloader(self):
            return dm.train_dataloader()

    trainer = Overriding(model := segformer(dm), arguments(folder))
    trainer.train(str(folder / f"checkpoint-{SAVED_AT}") if resume else None)
    trainer.accelerator.wait_for_everyone()
    dm.teardown()
    return outcome(model)


def evaluation_data():
    """Three validation samples, so that one rank of two gets a filler."""
    return data(eval_batch_size=4, num_samples=24)


def evaluated(folder):
    dm = evaluation_data()
    trainer = Trainer(segformer(dm), arguments(folder), datamodule=dm)
    output = trainer.predict(dm.val_dataloader())
    gather = trainer.accelerator.gather_for_metrics
    positions = [gather(batch["position"]) for batch in trainer.get_eval_dataloader()]
    return {
        "labels": torch.from_numpy(output.label_ids),
        "loss": trainer.evaluate()["eval_loss"],
        "positions": torch.cat(positions).tolist(),
    }


def early_length_error():
    accelerator, loader = Accelerator(cpu=True), data().train_dataloader()
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, total_iters=len(loader))
    try:
        next(iter(accelerator.prepare(optimizer, scheduler, loader)[2]))
    except ConfigError as error:
        return str(error)
    return ""


def unequal_seeds_error():
    accelerator = Accelerator(cpu=True)
    dm = data(seed=accelerator.process_index, num_workers=0)
    try:
        next(iter(accelerator.prepare(dm.train_dataloader())))
    except ConfigError as error:
        return str(error)
    return ""


def run_all(folder):
    return {
        "accelerate": [
            under_accelerate(folder / "a"),
            under_accelerate(folder / "a", resume=True),
            under_accelerate(folder / "a", resume=True, skip=True),
        ],
        "trainer": [under_trainer(folder / "t", resume) for resume in (False, True)],
        "overriding": [under_overriding_trainer(folder / "o", resume) for resume in (False, True)],
        "evaluated": evaluated(folder / "e"),
        "early_length": early_length_error(),
        "unequal_seeds": unequal_seeds_error(),
    }


if __name__ == "__main__":
    top = Path(sys.argv[1])
    torch.save(run_all(top), top / f"{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()
