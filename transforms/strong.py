"""Strongly augmented copies of a view, for consistency training."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Array, Draws, ImageSample
from densefeed.settings import Expect, SettingError
from densefeed.transforms.bands import optional
from densefeed.transforms.choice import OneOf, as_step
from densefeed.transforms.color import ColorJitter
from densefeed.transforms.degrade import RandomBlur, RandomGray
from densefeed.transforms.libraries import LibraryTransform
from densefeed.transforms.mixing import CutMix
from densefeed.transforms.step import Chain, Params, Steps, described, named
from densefeed.transforms.view import ImageStep, View, check_bands


def _unimatch_steps() -> dict[str, ImageStep]:
    return {
        "color": optional(ColorJitter(0.5, 0.5, 0.5, 0.25, p=0.8)),
        "gray": optional(RandomGray(p=0.2)),
        "blur": RandomBlur((0.1, 2.0), p=0.5),
    }


@dataclass
class StrongViews(ImageStep):
    """The `strong` setting of an image DataModule. The defaults are UniMatch's.

    This step only draws parameters. The pipeline applies them to the rendered weak view. Flow
    takes one view and no `cutmix`.

    Attributes:
        views: The number of strong views. Each gets its own random values.
        steps: The steps that change the views' pixels. They must not move the image.
        cutmix: Draws a box in each view. All boxes show strong views of the same partner.
        same_image: Whether the partner is another weak view of the same image, as in UniMatch's
            code. Otherwise it is another training sample.
        edit_padding: Whether the steps treat padding as part of the image, as in UniMatch.
            It applies only to 8-bit RGB.
    """

    views: Annotated[int, Expect("a whole number from 1 to 16", lambda n: 1 <= n <= 16)] = 2
    steps: Annotated[Steps, Expect("a list of steps, or steps by name")] = field(
        default_factory=_unimatch_steps
    )
    cutmix: CutMix | None = field(default_factory=lambda: CutMix(p=0.5))
    same_image: bool = field(default=True, kw_only=True)
    edit_padding: bool = field(default=True, kw_only=True)
    p: float = field(default=1.0, init=False, repr=False)  # Every sample needs its strong views.
    epochs: None = field(default=None, init=False, repr=False)

    tasks: ClassVar[tuple[str, ...]] = ()  # With no task, it cannot be used in `aug`.

    def __post_init__(self) -> None:
        super().__post_init__()
        steps = {name: step for name, step in named(self.steps).items() if step is not None}
        self._chain = Chain({name: _as_step(name, step) for name, step in steps.items()})

    def check_bands(self, sample: ImageSample) -> None:
        check_bands(self._chain.steps.values(), sample)

    def draw(self, target: View, rng: Generator) -> Params:
        seed = int(rng.integers(1 << 62))
        views, partner = [], None
        cutmix = self.cutmix if self.cutmix and self.cutmix.is_scheduled(target.draws) else None
        for number in range(self.views):
            draws = Draws(seed, 0, 0, number)
            drawn: Params = {"steps": self._draw_steps(target, draws)}
            if cutmix and (chance := draws.generator("box")).random() < cutmix.p:
                if partner is None:
                    partner = target.redrawn(rng) if self.same_image else target.partner(rng)
                drawn["box"] = cutmix.draw_box(target.size, chance)
                theirs = Draws(seed, 0, 1, number)
                drawn["partner_steps"] = self._draw_steps(partner.part(target.size), theirs)
            views.append(drawn)
        return {"partner": partner, "views": views}

    def _draw_steps(self, view: View, draws: Draws) -> dict[str, Params]:
        trial = _unedited(view)
        if view.draws:
            draws.partner, draws.epoch = view.draws.partner, view.draws.epoch
        drawn = self._chain.run(trial, draws)
        moved = (trial.to_source, trial.size) != (view.to_source, view.size)
        if moved or trial.sample is not view.sample:
            raise ConfigError(
                f"One of strong.steps ({', '.join(drawn)}) moves or replaces the image, so a"
                " strong view would not align with its weak view. Put that step in aug."
            )
        return drawn

    def apply(self, target: View, params: Params) -> None:
        """Leave the weak view unchanged."""

    def edit(
        self, view: View, drawn: dict[str, Params], spans: Array, edge: bool, frames: Array
    ) -> None:
        """Apply the `drawn` steps in place to `frames` [F,C,H,W], a copy of the rendered `view`."""
        recorded = _unedited(view)
        for name, params in drawn.items():
            self._chain.steps[name].apply(recorded, params)
        edits = recorded.edits
        if frames.dtype != np.uint8:  # the copy no longer shows which pixels have no data
            strong = view.part(view.size)
            strong.edits += edits
            strong.render_frames(edge, frames, np.empty(frames[:, 0].shape, bool))
            return
        if self.edit_padding:
            spans = np.zeros_like(spans)
            spans[..., 1] = view.size[1]
        for edit in edits:
            edit(frames, spans)
        if edits and not self.edit_padding:
            view.fill_padding(frames, spans, edge, np.empty(frames[:, 0].shape, bool))

    def describe(self) -> str:
        settings = [f"views={self.views}"]
        settings += [f"{name}={text}" for name, text in self._chain.describe().items()]
        settings.append(f"cutmix={self.cutmix and described(self.cutmix)}")
        for name in ("same_image", "edit_padding"):
            if not getattr(self, name):
                settings.append(f"{name}=False")
        return f"StrongViews({', '.join(settings)})"


def _unedited(view: View) -> View:
    copy = view.part(view.size)
    copy.edits, copy.window = [], None  # Pixel steps get the whole output, including padding.
    return copy


def _as_step(name: str, step: Any) -> ImageStep:
    step = as_step(step)
    if not isinstance(step, ImageStep) or "segmentation" not in step.tasks:
        problem = (
            f"is {step!r}, but must be a step for segmentation, or a function of (frames, rng)."
        )
        raise SettingError("StrongViews", f"steps.{name}", problem)
    members = step.members.values() if isinstance(step, OneOf) else [step]
    for member in members:
        if isinstance(member, LibraryTransform):
            member.check(f"strong.steps.{name}", "segmentation")
            if member.moves_pixels:
                raise ConfigError(
                    f"strong.steps.{name} has {type(member.transform).__name__}, which moves"
                    " pixels, so a strong view would not align with its weak view. Put it in aug."
                )
    return step
