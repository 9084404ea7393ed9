"""`OneOf`, and the wrapping of functions and library transforms as steps."""

from dataclasses import dataclass
from typing import Annotated, Any

from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import ImageSample
from densefeed.settings import Expect
from densefeed.transforms.libraries import LibraryTransform, library_of
from densefeed.transforms.pixels import EditPixels
from densefeed.transforms.step import Params, Step, Steps, described, named
from densefeed.transforms.view import ImageStep, View, check_bands


def as_step(given: Any) -> Any:
    """Wrap a function or a library's transform as a step. Return other values unchanged."""
    if library_of(type(given)):
        return LibraryTransform(given)
    return EditPixels(given) if callable(given) and not isinstance(given, Step | type) else given


@dataclass
class OneOf(ImageStep):
    """Runs one of `steps`, chosen in proportion to their `p` among those that are scheduled."""

    steps: Annotated[Steps, Expect("a list of steps, or steps by name", bool)]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.members = {name: as_step(step) for name, step in named(self.steps).items()}
        self.steps = self.members
        for step in self.members.values():
            if not isinstance(step, ImageStep):
                raise ConfigError(f"OneOf has {step!r}, which is not a step for images.")

    def check_bands(self, sample: ImageSample) -> None:
        check_bands(self.members.values(), sample)

    def draw(self, target: View, rng: Generator) -> Params:
        members = {n: step for n, step in self.members.items() if step.is_scheduled(target.draws)}
        left = rng.random() * sum(step.p for step in members.values())
        for name, step in members.items():
            left -= step.p
            if left < 0:
                return {"chosen": name, **step.draw(target, rng)}
        return {}

    def apply(self, target: View, params: Params) -> None:
        if params:
            own = {name: value for name, value in params.items() if name != "chosen"}
            self.members[params["chosen"]].apply(target, own)

    def describe(self) -> str:
        members = ", ".join(map(described, self.members.values()))
        if self.p == 1:
            return f"OneOf([{members}])"
        return f"OneOf([{members}], p={self.p})"
