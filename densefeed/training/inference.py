"""Applies the `inference` settings to a model's `forward` whenever it is not training."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from densefeed.config.objects import construct
from densefeed.datamodules.lightning.packages import Callback
from densefeed.errors import ConfigError
from densefeed.inference import Inference
from densefeed.study.job import Job

_FORWARD_REQUIRED = (
    "inference acts on the model's forward, so its validation_step and predict_step must call"
    " self(image) for logits, or self(images) or self(first, second) for flow"
)


def inference_callbacks(job: Job) -> list[Callback]:
    given = job.config.get("inference", {}).items()
    if not (settings := {n: v for n, v in given if v is not None and v is not False}):
        return []
    if (output := job.dm.task_object.dense_output) is None:
        raise ConfigError(
            f"inference is for flow and segmentation, not {job.dm.task}. Leave it out."
        )
    if job.dm.splits == ("train",) and job.summary["command"] == "fit":
        raise ConfigError("inference applies to validation, but this mode has none. Leave it out.")
    sources: Any = job.dm.catalog.sources("val" if "val" in job.dm.splits else "test")
    pads = (source.pipeline.chain.steps.get("pad") for source in sources)
    multiple = math.lcm(*(pad.multiple for pad in pads if pad))
    arguments = {"model": torch.nn.Identity(), "multiple": multiple} | settings
    inference = construct(Inference, arguments, "inference")
    has_views = inference.flip or len(inference.scales) > 1
    if has_views and getattr(job.dm, "binary_output", None) == "probability":
        raise ConfigError(
            "binary_output is probability, but inference.flip and inference.scales need logits."
            " Remove the model's sigmoid, and set binary_output=logit."
        )
    return [WrapForward(inference, output == "flow")]


class WrapForward(Callback):
    """Replaces the model's `forward` with an `Inference` while it validates, tests or predicts."""

    def __init__(self, inference: Inference, flow: bool) -> None:
        self._inference = inference
        self._flow = flow
        self._padding: Tensor | None = None
        self._called = False

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._original = vars(pl_module).get("forward")
        vars(pl_module)["forward"] = functools.partial(self._forward, pl_module.forward)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        del vars(pl_module)["forward"]
        if self._original is not None:
            vars(pl_module)["forward"] = self._original
        self._original = self._padding = None

    def on_validation_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, *_: Any, **__: Any
    ) -> None:
        self._padding = batch.get("padding")
        self._called = False

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        if not self._called:
            raise ConfigError(f"{_FORWARD_REQUIRED}. This model's step did not call it.")

    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_validation_end
    on_test_batch_start = on_predict_batch_start = on_validation_batch_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def _forward(self, forward: Callable[..., Tensor], *given: Any, **options: Any) -> Tensor:
        self._called = True
        two_frames = self._flow and bool(given) and getattr(given[0], "ndim", 0) == 4
        count = 2 if two_frames else 1
        images, rest = given[:count], given[count:]
        if len(images) != count or not all(map(torch.is_tensor, images)):
            raise ConfigError(f"{_FORWARD_REQUIRED}, with those tensors as its first arguments.")
        inputs = torch.stack(images, 1) if two_frames else images[0]

        def model(view: Tensor) -> Tensor:
            return forward(*(view.unbind(1) if two_frames else [view]), *rest, **options)

        padding = self._padding
        if padding is not None and padding.shape != (*inputs.shape[:-3], *inputs.shape[-2:]):
            padding = None  # the model's hook has resized or padded the images
        return dataclasses.replace(self._inference, model=model)(inputs, padding)
