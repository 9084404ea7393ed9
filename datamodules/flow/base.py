"""The optical flow task."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from densefeed.datamodules.flow.access import SampleAccess
from densefeed.datamodules.flow.pipeline import FlowLayout, FlowPipeline
from densefeed.datamodules.image import ImageDataModule
from densefeed.loading.tree import Tree
from densefeed.settings import SettingError


@dataclass(kw_only=True, eq=False)
class FlowDataModule(ImageDataModule):
    """Pairs of frames with their flow. `FlowLayout` lists the roles of a record's files.

    Attributes:
        occlusions: Whether batches carry `occluded`, for a dataset that has such masks.
    """

    occlusions: bool = False

    task: ClassVar[str] = "flow"
    _image_keys: ClassVar[tuple[str, ...]] = ("images",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._access = SampleAccess()
        if self.occlusions and not self._has_occlusions():
            problem = "is true, but this dataset has no occlusion masks. Set it to false."
            raise SettingError(type(self).__name__, "occlusions", problem)

    def _has_occlusions(self) -> bool:
        return False

    def _layout(self) -> FlowLayout:
        return FlowLayout()

    def _make_pipeline(self) -> FlowPipeline:
        return FlowPipeline(**self._pipeline_settings(), layout=self._layout())

    def _conventions(self) -> dict[str, Any]:
        return super()._conventions() | {"occlusions": self.occlusions}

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
        """A few samples as NumPy arrays, outside any loader. It never moves the training order.

        Args:
            num_samples: How many to return, if `idx` is None; with `deterministic`, at most.
            idx: Which to return, counting within the split.
            split: "train", "val" or "test"; the last two may end in "_with_preds" or
                "_with_pred_paths". "train" is augmented, "val" takes the steps that are not
                random, and the rest are as stored, so that they line up with saved predictions.
            as_list: Lists, or else stacked arrays.
            deterministic: The first samples, each with the same augmentation on every call; or
                else a random choice without replacement, freshly augmented.
            as_tuple: Each pair as two arrays [H,W,3] and not one [2,H,W,3].
            simple_IDs: Each id as batches give it, and not as the tuple of its three paths.
            with_valid: Append the masks, bool [H,W], of where the true flow is known.

        Returns:
            The pairs (uint8 RGB); the flows (float32 [H,W,2], 0 where unknown), except in the test
            splits; the predictions or their paths, if the split names them; and the ids.
        """
        request = (
            num_samples,
            idx,
            split,
            as_list,
            deterministic,
            as_tuple,
            simple_IDs,
            with_valid,
        )
        return self._access.get(self._owner, *request)


def numbers_in(tree: Tree, folder: str, pattern: str) -> set[int]:
    """The numbers that the pattern's one group captures from the names in a folder."""
    return {int(match[1]) for match in tree.match(folder, pattern)}


def neighbours(numbers: Iterable[int], backward: bool = False) -> Iterator[tuple[int, int]]:
    """Each pair of successive frames from the first number to the last.

    A gap is not skipped: its pairs are listed, and the index reports their files as missing.
    """
    numbers = list(numbers)
    pairs = itertools.pairwise(range(min(numbers), max(numbers) + 1) if numbers else ())
    return ((later, earlier) if backward else (earlier, later) for earlier, later in pairs)


def chosen(option: str, *both: str) -> tuple[str, ...]:
    """The values that a setting selects, where "both" stands for two."""
    return both if option == "both" else (option,)
