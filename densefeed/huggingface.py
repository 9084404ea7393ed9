"""Hugging Face's Trainer on a DataModule. This module needs transformers and accelerate."""

import functools
import inspect
from pathlib import Path
from typing import Any

import torch
import transformers

from densefeed.datamodules import DataModule
from densefeed.datamodules.preprocessing import STATE_FILE
from densefeed.errors import ConfigError
from densefeed.loading.loaders import Loader

__all__ = ["Trainer"]

_STATE_KEY = "densefeed"


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, with `datamodule=` in place of its datasets and its collator.

    The DataModule takes its batch sizes and its seed from `args`, unless it has its own. It uses
    its own workers, so the `dataloader_*` arguments have no effect. `evaluate` and `predict` also
    take any of its loaders. A mixture's parts are evaluated separately, as `eval_PART_loss`.
    """

    def __init__(
        self, model: Any = None, args: Any = None, *, datamodule: DataModule, **options: Any
    ) -> None:
        for name in ("train_dataset", "eval_dataset", "data_collator"):
            if name in options:
                problem = f"{name} is given, but datamodule makes the batches."
                raise ConfigError(f"{problem} Leave it out.")
        args = args or transformers.TrainingArguments()
        self.datamodule = dm = datamodule
        with args.main_process_first():
            dm.prepare_data()
        _agree_on_settings(dm, args)
        dm.setup()
        train = dm.train_dataloader() if "train" in dm.splits else None
        validation: Any = dm.val_dataloader() if "val" in dm.splits else None
        if isinstance(validation, list):
            validation = {loader.dataset.maker.sources[0].name: loader for loader in validation}
        super().__init__(model, args, train_dataset=train, eval_dataset=validation, **options)
        # The Trainer takes **kwargs to mean that a model divides its loss by a count of tokens. It
        # would then multiply a vision model's mean loss by the ranks and the accumulation steps.
        names = inspect.signature(self.model.forward).parameters
        self.model_accepts_loss_kwargs = "num_items_in_batch" in names
        self.add_callback(_DataState(dm))
        self._check_model()

    def _check_model(self) -> None:
        takes_pixels = getattr(self.model, "main_input_name", "") == "pixel_values"
        if takes_pixels and getattr(self.datamodule, "batch_format", "") != "huggingface":
            raise ConfigError("The model takes pixel_values. Set batch_format=huggingface.")
        ours = getattr(self.datamodule, "ignore_index", None)
        config = getattr(self.model, "config", None)
        theirs = getattr(config, "semantic_loss_ignore_index", ours)
        if theirs != ours:
            raise ConfigError(
                f"The model ignores the label {theirs}, but unlabelled pixels have {ours}. Give its"
                " config semantic_loss_ignore_index=dm.ignore_index."
            )

    def get_train_dataloader(self) -> Any:
        if self.args.auto_find_batch_size:
            raise ConfigError("auto_find_batch_size cannot resize a DataModule. Turn it off.")
        _agree_on_settings(self.datamodule, self.args)  # a hyperparameter search changes them
        return self.accelerator.prepare(self.datamodule.train_dataloader())

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if isinstance(eval_dataset, str):
            eval_dataset = self.eval_dataset[eval_dataset]
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            raise ConfigError(
                f"The data to evaluate is {type(test_dataset).__name__}, but must be one loader of"
                " a DataModule, such as dm.val_dataloader() in a mode that validates."
            )
        return self.accelerator.prepare(test_dataset)

    def training_step(self, model: Any, inputs: Any, *others: Any, **options: Any) -> Any:
        return super().training_step(model, self._model_inputs(inputs), *others, **options)

    def prediction_step(self, model: Any, inputs: Any, *others: Any, **options: Any) -> Any:
        loss, *rest = super().prediction_step(model, self._model_inputs(inputs), *others, **options)
        if loss is not None:
            # The Trainer weights each rank's loss as a full batch, but ranks share a last batch.
            rows = self.accelerator.gather_for_metrics(loss.repeat(len(inputs["id"])))
            loss = torch.nanmean(rows)
        return (loss, *rest)

    def save_model(self, output_dir: Any = None, *others: Any, **options: Any) -> None:
        """Also save what `densefeed.preprocessor` needs. Each checkpoint goes through here."""
        if (state := self.datamodule.state_dict()) and self.args.should_save:
            folder = Path(output_dir or self.args.output_dir)
            folder.mkdir(parents=True, exist_ok=True)
            torch.save(state, folder / STATE_FILE)
        super().save_model(output_dir, *others, **options)

    def _save_checkpoint(self, *arguments: Any, **options: Any) -> None:
        """Save the weights under the model's own names.

        By default transformers 5 saves them under their names in version 4. A resume does not
        convert those back, and would leave a SegFormer's encoder untrained.
        """
        if save := getattr(self.model, "save_pretrained", None):
            self.model.__dict__["save_pretrained"] = functools.partial(
                save, save_original_format=False
            )
        try:
            super()._save_checkpoint(*arguments, **options)
        finally:
            self.model.__dict__.pop("save_pretrained", None)

    def _model_inputs(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Drop the keys that the model does not name, as the Trainer does with columns."""
        if not self.args.remove_unused_columns:
            return batch
        self._set_signature_columns_if_needed()
        return {key: value for key, value in batch.items() if key in self._signature_columns}


def _agree_on_settings(dm: DataModule, args: Any) -> None:
    """Fill in the DataModule's unset seed and batch sizes from `args`, and refuse a conflict."""
    if dm.seed is None:
        dm.loaders.tracker.seed = args.seed if args.data_seed is None else args.data_seed
    if args.n_gpu > 1 and not dm.num_gpus:  # DataParallel
        dm.num_gpus = args.n_gpu
    if not (dm.batch_size or dm.global_batch_size):
        dm.batch_size = args.per_device_train_batch_size
    defaults = inspect.signature(transformers.TrainingArguments).parameters
    train_size, eval_size = "per_device_train_batch_size", "per_device_eval_batch_size"
    if not dm.eval_batch_size and getattr(args, eval_size) != defaults[eval_size].default:
        dm.eval_batch_size = args.eval_batch_size
    for name, evaluation in ((train_size, False), (eval_size, True)):
        ours = dm.loaders.shard(evaluation).batch_size // max(args.n_gpu, 1)
        if getattr(args, name) not in (ours, defaults[name].default):
            raise ConfigError(
                f"{name} is {getattr(args, name)}, but the DataModule's batches have {ours} samples"
                " for each device. Set the size in one place."
            )
        setattr(args, name, ours)


class _DataState(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps the data's settings in `trainer_state.json`, so that a resume can check them."""

    def __init__(self, dm: DataModule) -> None:
        self._dm = dm

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        start = {"epoch": 0, "consumed": 0}  # the Trainer sets the epoch, and skips batches itself
        if saved := state.stateful_callbacks.get(_STATE_KEY):
            self._dm.load_state_dict(saved)
        state.stateful_callbacks[_STATE_KEY] = self._dm.loaders.state_dict() | start

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._dm.teardown()
