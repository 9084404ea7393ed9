"""Saves predictions as a Trainer makes them."""

from pathlib import Path
from typing import Any

from densefeed.datamodules.lightning.packages import Callback
from densefeed.errors import ConfigError


class PredictionWriter(Callback):
    """Passes what `predict_step` returns to the DataModule's `write_predictions`."""

    def __init__(self, folder: str | Path | None = None, *, submission: bool = False) -> None:
        self.folder, self.submission = folder, submission

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        # Under torchrun each rank names its own folder, which often holds the time.
        own = self.folder or getattr(trainer.datamodule, "prediction_dir", None)
        if (first := trainer.strategy.broadcast(own)) != own:
            self.folder = first

    def on_predict_batch_end(
        self,
        trainer: Any,
        pl_module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not hasattr(trainer.datamodule, "write_predictions"):
            raise ConfigError(
                "PredictionWriter needs a densefeed DataModule: call"
                " trainer.predict(model, datamodule=dm)."
            )
        trainer.datamodule.write_predictions(
            batch, outputs, self.folder, submission=self.submission
        )

    def on_predict_end(self, trainer: Any, pl_module: Any) -> None:
        trainer.strategy.barrier()  # each rank has then written its own samples
        if trainer.is_global_zero and hasattr(trainer.datamodule, "join_predictions"):
            trainer.datamodule.join_predictions()
