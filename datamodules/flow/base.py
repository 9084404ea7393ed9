"""The base class of the optical flow DataModules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import torch

from densefeed.catalog.dataset import DatasetCatalog
from densefeed.catalog.listing import Listing
from densefeed.catalog.subsets import share_of
from densefeed.datamodules.batch_formats import as_ptlflow, with_images_as
from densefeed.datamodules.flow.access import get_samples
from densefeed.datamodules.flow.datasets.folder_layout import folder_records
from densefeed.datamodules.flow.pipeline import FlowPipeline
from densefeed.datamodules.flow.reader import FlowReader
from densefeed.datamodules.image import ImageDataModule
from densefeed.datamodules.task import FlowTask
from densefeed.datamodules.unlabelled import UnlabelledData
from densefeed.errors import ConfigError, Naming, warn
from densefeed.formats.flow import decode_flow
from densefeed.loading.files import Role
from densefeed.samples import Batch, Record
from densefeed.settings import NO_OPTION, Count, Expect, Location, Option, SettingError
from densefeed.storage.tree import Tree
from densefeed.transforms.color import ColorJitter, RandomErase
from densefeed.transforms.normalize import NORMALIZATIONS
from densefeed.transforms.step import named
from densefeed.transforms.strong import StrongViews
from densefeed.transforms.view import ImageStep

Frames = Annotated[int, Expect("a whole number from 2 to 256", lambda n: 2 <= n <= 256)]
_Strong = Annotated[StrongViews, Expect("raft, or StrongViews(1, steps, None)")]


@dataclass(kw_only=True, eq=False)
class FlowDataModule(ImageDataModule):
    """Pairs of frames with their flow.

    Attributes:
        occlusions: Whether batches carry `occluded`, for a dataset that has such masks.
        backward: Whether batches carry `flow_backward` and `valid_backward`, from frame 2 to frame
            1 and on frame 2's grid. A mixture's part or a `val_dataset` without it gets no valid
            pixel.
        frames: The length N of a sample's clip. Above 2, `images` is [B,N,3,H,W], and `flow` and
            the other labels are [B,N-1,...], between neighbours. Further maps lie on frame 1. A
            step that moves frame 2 alone moves the later frames with it. None means 2.
        stride: The distance between a sample's frames, in videos and frames that have no flow.
        unlabelled: Frames to mix into training, with `valid` all false: a folder of videos or
            frames, the "val" or "test" split, "val_dataset:train", or the "rest" that `subset`
            left out.
        strong: Adds `images_strong` to training batches: `images` after further colour steps. The
            option "raft" has RAFT's jitter and eraser.
        batch_format: "ptlflow" gives what its models take: `images` as BGR from 0 to 1, `flows`,
            `valids`, `occs` and `meta`. It normalises in the loader.
    """

    occlusions: bool = False
    batch_format: Literal["densefeed", "ptlflow"] = "densefeed"
    backward: bool | None = None
    frames: Frames | None = None
    stride: Count = 1
    unlabelled: Location | None = None
    strong: Option[_Strong] = NO_OPTION

    task: ClassVar[str] = "flow"
    task_object = FlowTask()
    options_of: ClassVar[str] = "flow"
    reader_class: ClassVar[type[FlowReader]] = FlowReader
    image_keys: ClassVar[tuple[str, ...]] = ("images", "images_strong")
    inherited: ClassVar[tuple[str, ...]] = (
        *ImageDataModule.inherited,
        *("backward", "frames", "strong"),
    )

    _random_calls = 0

    def check_settings(self) -> None:
        super().check_settings()
        if self.occlusions and not self.reader.has_occlusions():
            problem = "is true, but this dataset has no occlusion masks. Set it to false."
            raise SettingError(type(self).__name__, "occlusions", problem)
        if self.batch_format == "ptlflow" and self._chosen_normalization != NORMALIZATIONS["unit"]:
            problem = "is ptlflow, whose models take images from 0 to 1. Set normalize=unit."
            raise SettingError(type(self).__name__, "batch_format", problem)
        if self.strong:
            if self.strong.views > 1 or self.strong.cutmix:
                problem = "must have views=1 and no cutmix for flow, as strong=raft does."
                raise SettingError(type(self).__name__, "strong", problem)
            for name, step in named(self.strong.steps).items():
                if step is not None:
                    self._as_step(name, step)  # This refuses a step that does not suit flow.
        is_drawn = self.subset and (share_of(self.subset) or isinstance(self.subset, int))
        if is_drawn and self._has_clips:
            problem = "draws single pairs, which breaks the clips up. Give it a file of ids."
            raise SettingError(type(self).__name__, "subset", problem)

    @property
    def _has_clips(self) -> bool:
        return (self.frames or 2) > 2

    def _uses_stride(self) -> bool:
        """Whether the run reads any frames that have no flow from a user's folder."""
        is_folder = self.listing.infers_scenes and not self.listing.manifest
        lacks_flow = not self.reader.labelled or self.mode == "test"
        return bool(self.unlabelled) or (is_folder and lacks_flow)

    def _last_steps(self) -> dict[str, ImageStep]:
        return {"strong": self.strong} if self.strong else {}

    def make_listing(self, reader: Any) -> Listing:
        listing = super().make_listing(reader)
        wants_validation = self.folds or self.val_split is not None or self._where == "val_dataset"
        if reader.labelled or wants_validation:
            return listing
        return replace(listing, val_split=0)  # Samples without labels would give no score.

    def _make_catalog(self, **selection: Any) -> DatasetCatalog:
        additions = _UnlabelledFootage(self.unlabelled) if self.unlabelled else None
        return super()._make_catalog(additions=additions, **selection)

    def _check_use(self) -> None:
        """Check the settings that depend on the mode, or on the dataset's use in the run."""
        if self.stride > 1 and self.listing.built_in and not self._uses_stride():
            raise ConfigError(
                f"dataset.stride is {self.stride}, but these samples' frames are fixed by their"
                " labels or their list. It applies to a folder given as unlabelled, and to"
                " flow_folder with dataset.labelled=false or mode=test. Leave it out."
            )
        if self.backward and self.reader.labelled and not self.reader.has_backward_flow:
            problem = f"dataset.backward is true, but {self.listing.title} has no backward flow."
            if self._where == "dataset":  # A mixture's part or a val_dataset may lack it.
                raise ConfigError(f"{problem} Leave it out.")
            warn(f"{problem} Its valid_backward is all false.")
        has_steps = any(s.p for n, s in self._chain.steps.items() if n not in ("crop", "pad"))
        for name, setting in self._maps.items():
            if has_steps and setting.channels == 2 and "flow" in name:
                raise ConfigError(
                    f"The vectors of the map {name} would not be turned, flipped or scaled with the"
                    " image. For backward flow, set dataset.backward=true instead. If you correct"
                    ' the vectors yourself, give the map a name without "flow".'
                )
        for name, step in self._chain.steps.items():
            if self.strong and isinstance(step, ColorJitter | RandomErase) and step.p:
                warn(f"{name} changes images too, beside strong. For clean images, set {name}.p=0.")

    def make_pipeline(self) -> FlowPipeline:
        self._warn_of_unread(FlowReader().roles() | {"flow_backward": Role(decode_flow)})
        with Naming(self._where):
            self._check_use()
        takes = bool(self.unlabelled) or not self.reader.labelled
        return FlowPipeline(**self.pipeline_settings(), reader=self.reader, takes_unlabelled=takes)

    def conventions(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {"occlusions": self.occlusions}
        # Checkpoints store these, so a setting at its default adds nothing.
        if self.backward:
            chosen["backward"] = True
        if self._has_clips:
            chosen["frames"] = self.frames
        if self.strong:
            chosen["strong.views"] = 1
        if self.batch_format != "densefeed":
            chosen["batch_format"] = self.batch_format
        return super().conventions() | chosen

    def format_batch(self, batch: Batch) -> Batch:
        if self.batch_format == "densefeed":
            return batch
        top = self._top_level
        parts = [*getattr(top, "parts", ()), *getattr(top.val_dataset, "parts", ())]
        return as_ptlflow(super().finish_batch(batch, torch.float32), parts)

    def finish_batch(self, batch: Batch, dtype: torch.dtype) -> Batch:
        if self.batch_format == "ptlflow":
            return with_images_as(batch, dtype)
        return super().finish_batch(batch, dtype)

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
        if self._has_clips:
            raise ConfigError("get_samples returns pairs. Leave frames out, or use a loader.")
        call = 0
        if not deterministic:
            self._random_calls += 1
            call = self._random_calls
        form = {"as_list": as_list, "as_tuple": as_tuple, "simple_ids": simple_IDs}
        return get_samples(self._top_level, num_samples, idx, split, call, with_valid, **form)


class _UnlabelledFootage(UnlabelledData):
    input_roles = ("frame1", "frame2")

    def in_folder(self, tree: Tree, dataset: Any) -> tuple[Iterable[Record], Any]:
        pipeline = dataset.pipeline()
        gaps = getattr(getattr(pipeline.reader, "settings", None), "gaps", None)
        reader = replace(pipeline.reader, labelled=False)
        records = folder_records(tree, gaps, reader, test=False)
        # The folder's own val/ stays held out, as does its test/.
        return (r._replace(split="") for r in records if r.split != "val"), pipeline
