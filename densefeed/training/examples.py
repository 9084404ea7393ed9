"""Saves a picture of a model's predictions on a few fixed validation samples."""

import inspect
from typing import Any

import numpy as np
import torch

from densefeed.datamodules.scoring.callbacks import has_predict_step
from densefeed.errors import warn
from densefeed.loading.batches import BatchMaker
from densefeed.loading.cache import Cache
from densefeed.loading.order import Key
from densefeed.pictures.examples import Example, compose_examples
from densefeed.storage.writing import replacing
from densefeed.study.job import Job
from densefeed.study.report.runs import EXAMPLES

_SAMPLES = 4
_UNSHARDED_STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy")


def save_examples(job: Job, model: Any, trainer: Any) -> None:
    """Call this after the last checkpoint is written, so that it cannot affect a resumed run."""
    (job.folder / EXAMPLES).unlink(missing_ok=True)
    unsharded = type(trainer.strategy).__name__ in _UNSHARDED_STRATEGIES
    if not (has_predict_step(model) and unsharded and "val" in job.dm.splits):
        return
    try:
        with torch.no_grad(), trainer.precision_plugin.predict_step_context():
            examples = _predict(job.dm, model, trainer.strategy.root_device)
        with replacing(job.folder / EXAMPLES) as path:
            compose_examples(list(examples.values())).save(path, "PNG", compress_level=2)
    except Exception as error:  # a failed picture must not fail a finished run
        warn(f"The report will show no predictions of this run. {type(error).__name__}: {error}")
        return
    job.summary["examples"] = {
        "ids": list(examples),
        "legend": {name: c for each in examples.values() for name, c in each.legend.items()},
        "note": next(iter(examples.values())).note,
    }


def _predict(dm: Any, model: Any, device: torch.device) -> dict[str, Example]:
    sources = dm.loaders.sources("val")
    examples = {}
    maker = BatchMaker(sources, Cache(), model=lambda: model)
    samples = [(n, row) for n, source in enumerate(sources) for row in range(len(source.index))]
    parameters = inspect.signature(model.predict_step).parameters
    model.to(device).eval()
    try:
        for i in np.unique(np.linspace(0, len(samples) - 1, _SAMPLES).round().astype(int)):
            number, row = samples[i]
            source = sources[number]
            key = Key(number, row, row, step=source.rollout.length - 1 if source.rollout else 0)
            batch = dm.format_batch(maker.alone(key)[1])
            # A model may change its batch in place, and the picture needs it as it was.
            given = {k: v.clone() if torch.is_tensor(v) else v for k, v in batch.items()}
            given = dm.transfer_batch_to_device(given, device, number)
            given = model.on_after_batch_transfer(given, number)
            prediction = model.predict_step(*(given, 0, number)[: len(parameters)])
            if prediction is None or isinstance(prediction, dict) or len(prediction) != 1:
                raise ValueError("predict_step must return one prediction for each sample.")
            sample = source.read(source.index[row], Cache())
            examples[batch["id"][0]] = dm.task_object.draw_prediction(
                dm, sample, batch, prediction[0]
            )
    finally:
        model.cpu()
    return examples
