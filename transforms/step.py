"""Augmentation steps, the plan that they edit, and the chain that runs them, for all tasks."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from numpy.random import Generator

from densefeed.errors import ConfigError
from densefeed.samples import Draws
from densefeed.settings import Expect, Probability, Subclassable, check_fields

Params: TypeAlias = dict[str, Any]
Steps: TypeAlias = Sequence[Any] | Mapping[str, Any]
"""Steps in order, with or without names."""

Epochs = Annotated[
    tuple[int, int | None],
    Expect(
        "[first,stop] with 0 <= first <= stop, such as [0,15], or [15,null] for no end",
        lambda ends: ends[0] >= 0 and (ends[1] is None or ends[0] <= ends[1]),
    ),
]

T = TypeVar("T", bound="Plan")

SHOWN_IF_CHANGED = {"shown_if_changed": True}
"""Metadata for a field that `Step.describe` omits at its default. Checkpoints store that text, so
a setting that is added to a step must not change it."""


class Plan:
    """Records what the steps have chosen for one view of a sample. Each task subclasses it.

    Attributes:
        params: The steps that have taken place, with the values that they drew.
        draws: The source of the view's random numbers. It is None in validation and test.
        chain: The `Chain` of steps that is writing to the plan.
        partners: The plans that `partner` has returned.
    """

    params: dict[str, Params]
    draws: Draws | None = None
    chain: Any = None
    partners: tuple[Self, ...] = ()

    @property
    def id(self) -> str:
        """The training sample's id, as batches give it."""
        return self.draws.sample_id if self.draws else ""

    @property
    def view_index(self) -> int:
        """Which of a sample's `num_augments` views this is, from 0."""
        return self.draws.view if self.draws else 0

    def partner(self, rng: Generator) -> Self:
        """Return the plan of another training sample of the same dataset, chosen by `rng`.

        The partner has been through the earlier steps, with its own random values. If `draw`
        returns the partner among the step's parameters, a replay shows its id.
        """
        if not (self.draws and self.draws.partner):
            raise ConfigError("A step can take a partner only in training, and in a DataModule.")
        partner: Self = self.draws.partner(self.draws, rng)
        self.partners += (partner,)
        return partner

    def bake(self) -> None:
        """Carry out what is planned so far, so that later steps start from its result."""


@dataclass
class Step(Subclassable, Generic[T]):
    """One change to a sample. `draw` chooses the parameters, and `apply` acts on them.

    Attributes:
        p: The probability that the step takes place in training.
        epochs: [first,stop]: the step acts from epoch `first` up to, but not in, epoch `stop`.
            Epochs count from 0, and a `stop` of None means no end. Validation ignores it.
    """

    p: Probability = field(default=1.0, kw_only=True)
    epochs: Epochs | None = field(default=None, kw_only=True, repr=False)

    deterministic: ClassVar[bool] = False
    """Whether the step also applies in validation and test."""

    def __post_init__(self) -> None:
        check_fields(self)

    def is_scheduled(self, draws: Draws | None) -> bool:
        """Whether `epochs` lets the step act on the sample that `draws` belongs to."""
        if self.epochs is None or draws is None:
            return True
        first, stop = self.epochs
        return first <= draws.epoch and (stop is None or draws.epoch < stop)

    def draw(self, target: T, rng: Generator) -> Params:
        """Choose the step's parameters as plain values, without changing `target`."""
        return {}

    def settle(self, target: T) -> Params | None:
        """The parameters for validation and test, or None to skip the step there."""
        return {} if self.deterministic and self.p == 1 else None

    def apply(self, target: T, params: Params) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define apply(target, params).")

    def stream_name(self, number: int) -> str:
        """The name of the step's random stream. `number` counts the earlier steps of its kind.

        Two steps are of the same kind if this method gives them the same name for the number 0.
        """
        return f"{type(self).__name__}/{number}"

    def describe(self) -> str:
        """The class and its settings, as text that is the same in every process."""
        settings = []
        for each in sorted(dataclasses.fields(self), key=lambda each: each.name == "p"):
            if each.name == "p":
                shown = each.repr and self.p != 1
            elif each.metadata == SHOWN_IF_CHANGED:
                shown = getattr(self, each.name) != each.default
            else:
                shown = each.repr
            if shown:
                settings.append(f"{each.name}={_plain(getattr(self, each.name))}")
        return f"{type(self).__name__}({', '.join(settings)})"


class Chain(Generic[T]):
    """Named steps in order."""

    def __init__(self, steps: Mapping[str, Step[T]]) -> None:
        self.steps = dict(steps)
        self._streams = _stream_names(self.steps.values())

    def run(self, target: T, draws: Draws | None) -> dict[str, Params]:
        """Apply the steps to `target`, and return the parameters of those that took place."""
        self.run_together([target], [draws])
        return target.params

    def run_together(self, targets: Sequence[T], draws: Sequence[Draws | None]) -> None:
        """Run on several plans, with the results that `run` gives for each.

        Each step draws for all of them, and is then applied to all of them. Python is faster
        when it repeats a short piece of code, which then stays in the CPU's caches.
        """
        for target, own in zip(targets, draws, strict=True):
            target.chain, target.draws, target.params = self, own, {}
        for number, (name, step) in enumerate(self.steps.items()):
            drawn = [self._draw(number, step, target) for target in targets]
            for target, params in zip(targets, drawn, strict=True):
                if params is not None:
                    step.apply(target, params)
                    target.params[name] = _recorded(params) if params else params

    def _draw(self, number: int, step: Step[T], target: T) -> Params | None:
        """The step's parameters for `target`, or None if it does not take place."""
        if (draws := target.draws) is None:
            return step.settle(target)
        if step.p == 0 or (draws.stop is not None and number >= draws.stop):
            return None
        if step.epochs and not step.is_scheduled(draws):
            return None
        draws.step = number
        # Seeding a generator takes a while, so skip it for a step that draws nothing.
        if step.p == 1 and type(step).draw is Step.draw:
            return {}
        rng = draws.generator(self._streams[number])
        return step.draw(target, rng) if rng.random() < step.p else None

    def describe(self) -> dict[str, str]:
        return {name: described(step) for name, step in self.steps.items()}


def described(step: Step[T]) -> str:
    """`step.describe()` and the step's epochs. These are added here, as steps override describe."""
    if step.epochs is None:
        return step.describe()
    first, stop = step.epochs
    end = "" if stop is None else f", before epoch {stop}"
    return f"{step.describe()} from epoch {first}{end}"


def _stream_names(steps: Iterable[Step[T]]) -> list[str]:
    """Name each step's random stream by its kind and its number among the steps of that kind.

    The step's name in the chain is not used, so the command line, a dict and a list all draw the
    same values. A step with p=0 is counted too, so that switching it off changes no other stream.
    """
    earlier: Counter[str] = Counter()
    names = []
    for step in steps:
        kind = step.stream_name(0)
        names.append(step.stream_name(earlier[kind]))
        earlier[kind] += 1
    return names


def _recorded(params: Params) -> Params:
    """The parameters as plain values. A partner is replaced by its id and its own parameters."""
    if not isinstance(params, dict):
        return params
    for name, value in params.items():
        if isinstance(value, Plan):
            params = params | {name: {"id": value.id, "params": value.params}}
    return params


def named(steps: Steps | None) -> dict[str, Any]:
    """Return the steps by name. A step in a list is named after its class and its index."""
    if isinstance(steps, Mapping):
        return dict(steps)
    return {f"{_name(step)}_{index}": step for index, step in enumerate(steps or ())}


def _name(value: Any) -> str:
    value = getattr(value, "func", value)  # Unwrap a functools.partial.
    return str(getattr(value, "__name__", type(value).__name__))


def _plain(value: Any) -> str:
    text = repr(value)
    return _name(value) if " at 0x" in text else text
