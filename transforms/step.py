"""Steps, and the named chains that they run in. Nothing here knows a task."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from numpy.random import Generator

from densefeed.samples import Draws
from densefeed.settings import Probability, check_fields
from densefeed.transforms.plan import Params as Params
from densefeed.transforms.plan import Plan

Steps: TypeAlias = Sequence[Any] | Mapping[str, Any]
"""Steps in order, with or without names."""

T = TypeVar("T", bound=Plan)


@dataclass
class Step(Generic[T]):
    """One change to a sample, in two halves: `draw` chooses, and `apply` acts on the choice.

    Attributes:
        p: The probability that the step takes place in training.
    """

    p: Probability = field(default=1.0, kw_only=True)

    deterministic: ClassVar[bool] = False
    """Whether the step also applies in validation and test."""
    usual_name: ClassVar[str] = ""
    """If there is one, a step of this class under another name has a random stream by that name."""
    stream_number = None  # type: int | None  # in place of its number among those of its class

    def __post_init__(self) -> None:
        check_fields(self)

    def draw(self, target: T, rng: Generator) -> Params:
        """Choose the step's parameters as plain values, without changing `target`."""
        return {}

    def settle(self, target: T) -> Params | None:
        """The parameters for validation and test, or None to skip the step there."""
        return {} if self.deterministic and self.p == 1 else None

    def apply(self, target: T, params: Params) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define apply(target, params).")

    @property
    def stream_kind(self) -> str:
        """What the name of its random stream starts with."""
        return type(self).__name__

    def describe(self) -> str:
        """The class and its settings, the same in every process."""
        values = ((f.name, getattr(self, f.name)) for f in dataclasses.fields(self) if f.repr)
        shown = sorted(
            ((name, value) for name, value in values if (name, value) != ("p", 1)),
            key=lambda item: item[0] == "p",
        )
        return f"{type(self).__name__}({', '.join(f'{n}={_plain(v)}' for n, v in shown)})"


class Chain(Generic[T]):
    """Named steps in order."""

    def __init__(self, steps: Mapping[str, Step[T]]) -> None:
        self.steps = dict(steps)
        self._streams = _streams(self.steps)

    def run(self, target: T, draws: Draws | None) -> dict[str, Params]:
        """Apply the steps to `target`, and return the parameters of those that took place."""
        taken: dict[str, Params] = {}
        target.draws, target.params = draws, taken
        for number, (name, step) in enumerate(self.steps.items()):
            if draws is None:
                params = step.settle(target)
            elif number == draws.stop:
                break
            elif step.p == 0:
                continue
            else:
                draws.step, params = number, {}
                if step.p < 1 or type(step).draw is not Step.draw:  # a generator costs GIL time
                    rng = draws.generator(self._streams[number])
                    params = step.draw(target, rng) if rng.random() < step.p else None
            if params is not None:
                step.apply(target, params)
                taken[name] = _recorded(params) if params else params
        return taken

    def describe(self) -> dict[str, str]:
        return {name: step.describe() for name, step in self.steps.items()}


def _streams(steps: Mapping[str, Step[T]]) -> list[str]:
    """They go by class, and then by order, so that Hydra and plain Python draw the same values.

    A step that has a number or a name of its own is not counted, and so disturbs no other.
    """
    seen: Counter[str] = Counter()
    streams = {}
    for place, step in sorted(steps.items(), key=lambda item: item[1].stream_number is not None):
        kind, name = step.stream_kind, place.removeprefix("aug.")
        listed = re.fullmatch(rf"{kind.rpartition('.')[2]}_\d+", name)
        if step.stream_number is not None:
            own = step.stream_number if step.stream_number >= seen[kind] else name
        elif step.usual_name not in ("", name) and not listed:
            own = name
        else:
            own = seen[kind]
            seen[kind] += 1
        streams[place] = f"{kind}/{own}"
    return [streams[place] for place in steps]


def _recorded(params: Params) -> Params:
    """Plain values, in which a partner stands as its id and its own steps."""
    if not isinstance(params, dict) or not any(isinstance(v, Plan) for v in params.values()):
        return params
    return {
        name: {"id": value.id, "params": value.params} if isinstance(value, Plan) else value
        for name, value in params.items()
    }


def named(steps: Steps | None) -> dict[str, Any]:
    """Steps by name. Those of a plain list are named after their class and place."""
    if isinstance(steps, Mapping):
        return dict(steps)
    return {f"{_name(step)}_{place}": step for place, step in enumerate(steps or ())}


def _name(value: Any) -> str:
    value = getattr(value, "func", value)  # a partial
    return str(getattr(value, "__name__", type(value).__name__))


def _plain(value: Any) -> str:
    text = repr(value)
    return _name(value) if " at 0x" in text else text
