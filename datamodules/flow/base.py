"""The base class of the optical flow DataModules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from densefeed.datamodules.flow.access import get_samples
from densefeed.datamodules.flow.pipeline import FlowPipeline
from densefeed.datamodules.flow.reader import FlowReader
from densefeed.datamodules.image import ImageDataModule
from densefeed.datamodules.task import FlowTask
from densefeed.settings import SettingError


@dataclass(kw_only=True, eq=False)
class FlowDataModule(ImageDataModule):
    """Pairs of frames with their flow.

    Attributes:
        occlusions: Whether batches carry `occluded`, for a dataset that has such masks.
    """

    occlusions: bool = False

    task: ClassVar[str] = "flow"
    task_object = FlowTask()
    options_of: ClassVar[str] = "flow"
    reader_class: ClassVar[type[FlowReader]] = FlowReader
    image_keys: ClassVar[tuple[str, ...]] = ("images",)

    _random_calls = 0

    def check_settings(self) -> None:
        super().check_settings()
        if self.occlusions and not self.reader.has_occlusions():
            problem = "is true, but this dataset has no occlusion masks. Set it to false."
            raise SettingError(type(self).__name__, "occlusions", problem)

    def make_pipeline(self) -> FlowPipeline:
        self._warn_of_unread(FlowReader().roles())
        return FlowPipeline(**self.pipeline_settings(), reader=self.reader)

    def conventions(self) -> dict[str, Any]:
        return super().conventions() | {"occlusions": self.occlusions}

    def get_samples(
        self,
        num_samples: int = 0,
        idx: int | Sequence[int] | None = None,
        split: str = "val",
        as_list: bool = True,
        deterministic: bool = False,
        as_tuple: bool = False,
        simple_IDs: bool = False,
        *,
        with_valid: bool = False,
    ) -> tuple[Any, ...]:
        """Return a few samples as NumPy arrays. This does not affect the loaders' order.

        Args:
            num_samples: How many to return, if `idx` is None; with `deterministic`, at most.
            idx: The positions of the samples to return, within the split.
            split: "train", "val" or "test". The last two may end in "_with_preds" or
                "_with_pred_paths". "train" is augmented, and "val" gets the deterministic steps.
                The other splits are as stored, so that they line up with saved predictions.
            as_list: Whether to return lists. Otherwise the samples are stacked into arrays.
            deterministic: Whether to return the first samples, with the same augmentation on
                every call. Otherwise they are chosen without replacement, and freshly augmented.
            as_tuple: Whether each pair is two arrays [H,W,3], instead of one [2,H,W,3].
            simple_IDs: Whether each id is as in a batch, instead of a tuple of three paths.
            with_valid: Whether to append bool [H,W] masks of the pixels with known true flow.

        Returns:
            The pairs (uint8 RGB); the flows (float32 [H,W,2], 0 where unknown), except in the test
            splits; the predictions or their paths, if the split names them; and the ids.
        """
        call = 0
        if not deterministic:
            self._random_calls += 1
            call = self._random_calls
        form = {"as_list": as_list, "as_tuple": as_tuple, "simple_ids": simple_IDs}
        return get_samples(self._top_level, num_samples, idx, split, call, with_valid, **form)
