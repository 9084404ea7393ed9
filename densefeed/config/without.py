"""`without`: steps of `aug` that get p=0."""

from collections.abc import Mapping, Sequence
from typing import Any

from densefeed.config.kinds import for_kinds
from densefeed.config.named_steps import named_steps
from densefeed.datamodules import DataModule, MixDataModule
from densefeed.errors import ConfigError, suggest, warn
from densefeed.transforms.choice import OneOf
from densefeed.transforms.step import named

EACH = "each"


def step_names(without: Any) -> list[str]:
    if without == EACH:
        raise ConfigError(
            "without=each stands for several runs. Add -m to sweep over them, or name one step."
        )
    names = without if isinstance(without, list) else [] if without is None else [without]
    return [str(name) for name in names]


def switched_off(
    aug: Mapping[str, Any], names: Sequence[str], kinds: Sequence[str]
) -> dict[str, Any]:
    """`aug` with p=0 in the named steps. One that is not for this kind of data stays left out."""
    changed = dict(aug)
    for name, step in aug.items():
        if not isinstance(step, dict):
            continue
        if name in names and "p" in for_kinds({"p": 1} | step, kinds):
            changed[name] = step | {"p": 0.0}
        elif isinstance(step.get("steps"), dict):  # a choice among steps
            changed[name] = step | {"steps": switched_off(step["steps"], names, kinds)}
    return changed


def check_names(names: Sequence[str], aug: Mapping[str, Any], dm: DataModule) -> None:
    known = list(dict.fromkeys(name for name, _ in _steps(dm)))
    for name in names:
        if name in known:
            continue
        if name[:1] == "_" or not (aug.get(name) or name in named_steps()):
            fix = suggest(name, dict.fromkeys([*known, *named_steps()]))
            raise ConfigError(f"without names {name}, which is not a step of aug. {fix}")
        strong = " The strong views have settings of their own." * bool(getattr(dm, "strong", 0))
        warn(f"without={name} has no effect, since aug does not use that step.{strong}")


def active_steps(dm: DataModule) -> list[str]:
    """The steps of `aug` that can take place, in any part of a mixture."""
    return list(dict.fromkeys(name for name, step in _steps(dm) if getattr(step, "p", 1)))


def _steps(dm: DataModule) -> list[tuple[str, Any]]:
    datasets = [p.dataset for p in dm.parts.values()] if isinstance(dm, MixDataModule) else [dm]
    steps = [item for dataset in datasets for item in named(dataset.aug).items()]
    choices = [step for _, step in steps if isinstance(step, OneOf) and step.p]
    return steps + [item for choice in choices for item in choice.members.items()]
