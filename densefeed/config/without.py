"""The `without` setting, which switches off steps of `aug`, and a random `scale` or `crop`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from densefeed.config.kinds import for_kinds
from densefeed.config.named_steps import named_steps
from densefeed.config.options import Node
from densefeed.datamodules import DataModule, MixDataModule
from densefeed.errors import ConfigError, suggest, warn
from densefeed.transforms import scale
from densefeed.transforms.choice import OneOf
from densefeed.transforms.step import named

_SIZING = {  # Each group, with what to do if leaving it out would change the batch's shape.
    "scale": "Add a crop, such as crop=random, or compare with scale=none.",
    "crop": "Add scale=fixed, or compare with crop=center or crop=none.",
}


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


def sizing_off(objects: Node, names: Sequence[str]) -> Node:
    """The built options, with a random `scale` or `crop` switched off if it is in `names`.

    If a step of `aug` has one of those two names, the name means that step.
    """
    groups = [group for group in _SIZING if group in names and group not in objects.get("aug", ())]
    return objects | {g: _left_out(objects[g]) for g in groups if _is_random(objects.get(g))}


def _is_random(step: Any) -> bool:
    return step is not None and not step.deterministic and not isinstance(step, scale.Resize)


def _left_out(step: Any) -> Any:
    """The step without its randomness.

    A scale that also applies in validation keeps that fixed size. Otherwise training and
    validation images would have different sizes.
    """
    if isinstance(step, scale.RandomFit | scale.RandomShortSide | scale.LargeScaleJitter):
        return dataclasses.replace(step, ratio=(1.0, 1.0))
    if isinstance(step, scale.ChosenShortSide):
        return dataclasses.replace(step, sides=(step.side,))
    if isinstance(step, scale.FitCanvas):
        return dataclasses.replace(step, jitter=0.0)
    return dataclasses.replace(step, p=0.0)


def _with_random(group: str, dm: DataModule) -> list[Any]:
    """The datasets whose `scale` or `crop` is a random step."""
    return [each for each in _datasets(dm) if _is_random(getattr(each, group, None))]


def _keeps_shape(group: str, dataset: Any) -> bool:
    """Whether the batch's height and width stay as they are when the group is left out."""
    if isinstance(dataset.scale, scale.Resize) and dataset.scale.p == 1:
        return True
    if group == "crop":
        return False
    return dataset.crop.p == 1 if dataset.crop else isinstance(dataset.scale, scale.FitCanvas)


def _check_sizing(group: str, dm: DataModule) -> None:
    datasets = _with_random(group, dm)
    if not datasets:
        warn(f"without={group} has no effect, since there is no random {group}.")
    if not all(_keeps_shape(group, dataset) for dataset in datasets):
        raise ConfigError(f"without={group} would change the batch's shape. {_SIZING[group]}")


def check_names(names: Sequence[str], aug: Node, dm: DataModule) -> None:
    known = list(dict.fromkeys(name for name, _ in _steps(dm)))
    for name in names:
        if name in known:
            continue
        if name in _SIZING:
            _check_sizing(name, dm)
            continue
        if name[:1] == "_" or not (aug.get(name) or name in named_steps()):
            fix = suggest(name, dict.fromkeys([*known, *_SIZING, *named_steps()]))
            raise ConfigError(f"without names {name}, which is not a step of aug. {fix}")
        message = f"without={name} has no effect, since aug does not use that step."
        if getattr(dm, "strong", None):
            message += " The strong views have settings of their own."
        warn(message)


def active_steps(dm: DataModule) -> list[str]:
    """The names that `without=each` goes through.

    They are the steps of `aug` whose `p` is above 0 in any part of a mixture, and then a random
    `scale` and `crop` if the batch keeps its shape without them.
    """
    steps = _steps(dm)
    names = [name for name, step in steps if getattr(step, "p", 1)]
    for group in _SIZING:
        datasets = _with_random(group, dm)
        varies = any(_left_out(getattr(each, group)) != getattr(each, group) for each in datasets)
        if varies and group not in dict(steps) and all(_keeps_shape(group, d) for d in datasets):
            names.append(group)
    return list(dict.fromkeys(names))


def _datasets(dm: DataModule) -> list[Any]:
    return [p.dataset for p in dm.parts.values()] if isinstance(dm, MixDataModule) else [dm]


def _steps(dm: DataModule) -> list[tuple[str, Any]]:
    steps = [item for dataset in _datasets(dm) for item in named(dataset.aug).items()]
    choices = [step for _, step in steps if isinstance(step, OneOf) and step.p]
    return steps + [item for choice in choices for item in choice.members.items()]
