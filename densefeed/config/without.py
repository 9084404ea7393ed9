"""The `without` setting, which switches off steps of `aug` by giving them p=0."""

from collections.abc import Sequence
from typing import Any

from densefeed.config.kinds import for_kinds
from densefeed.config.named_steps import named_steps
from densefeed.config.options import Node
from densefeed.datamodules import DataModule, MixDataModule
from densefeed.errors import ConfigError, suggest, warn
from densefeed.transforms.choice import OneOf
from densefeed.transforms.step import named


def step_names(without: Any) -> list[str]:
    if without in ("each", "balanced"):
        raise ConfigError(
            f"without={without} stands for several runs. Add -m to sweep over them, or name one"
            " step."
        )
    if without is None:
        return []
    return list(map(str, without)) if isinstance(without, list) else [str(without)]


def switched_off(aug: Node, names: Sequence[str], kinds: Sequence[str]) -> Node:
    """`aug` with p=0 in the named steps. A step for other kinds of data is unchanged."""
    changed = dict(aug)
    for name, step in aug.items():
        if not isinstance(step, dict):
            continue
        if name in names and "p" in for_kinds({"p": 1} | step, kinds):
            changed[name] = step | {"p": 0.0}
        elif isinstance(step.get("steps"), dict):  # a OneOf
            changed[name] = step | {"steps": switched_off(step["steps"], names, kinds)}
    return changed


def check_names(names: Sequence[str], aug: Node, dm: DataModule) -> None:
    known = list(dict.fromkeys(name for name, _ in _steps(dm)))
    for name in names:
        if name in known:
            continue
        if name[:1] == "_" or not (aug.get(name) or name in named_steps()):
            fix = suggest(name, dict.fromkeys([*known, *named_steps()]))
            raise ConfigError(f"without names {name}, which is not a step of aug. {fix}")
        message = f"without={name} has no effect, since aug does not use that step."
        if getattr(dm, "strong", None):
            message += " The strong views have settings of their own."
        warn(message)


def active_steps(dm: DataModule) -> list[str]:
    """The names of the steps of `aug` whose `p` is above 0, in any part of a mixture."""
    return list(dict.fromkeys(name for name, step in _steps(dm) if getattr(step, "p", 1)))


def _steps(dm: DataModule) -> list[tuple[str, Any]]:
    datasets = [p.dataset for p in dm.parts.values()] if isinstance(dm, MixDataModule) else [dm]
    steps = [item for dataset in datasets for item in named(dataset.aug).items()]
    choices = [step for _, step in steps if isinstance(step, OneOf) and step.p]
    return steps + [item for choice in choices for item in choice.members.items()]
