"""Steps that can be switched on by name, as in `aug.blur.p=0.5`, under any option of `aug`."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from densefeed.config.declarations import declared
from densefeed.config.options import Node, option_names, parse_yaml, read_option
from densefeed.errors import ConfigError, suggest


@functools.cache
def named_steps() -> Mapping[str, Node]:
    """Each named step's default settings, without `p`, in the order in which the steps run."""
    steps: Node = parse_yaml(Path(__file__).with_name("steps.yaml").read_bytes())
    return steps


@functools.cache
def names_in_options() -> Mapping[str, set[str]]:
    """Each step that occurs in an option of `aug`, with the settings that the options give it."""
    found: dict[str, set[str]] = {}
    for option in option_names("aug"):
        for name, step in read_option("aug", option).items():
            found.setdefault(name, set()).update(step or ())
    return found


def settings_of(name: str) -> list[str]:
    """The names of the settings that a named step takes under any option."""
    fields = declared(named_steps()[name]["_target_"]).fields
    others = sorted(names_in_options().get(name, set()) - {"_target_"})
    return list(dict.fromkeys([*fields, *others]))


def asked_by_name(aug: Mapping[str, Any]) -> dict[str, Node]:
    """The entries of `aug` that give settings, but no class."""
    return {
        name: step
        for name, step in aug.items()
        if name[0] != "_" and isinstance(step, dict) and "_target_" not in step
    }


def with_named_steps(aug: Mapping[str, Any]) -> Node:
    """Complete each named step that has a `p` with its defaults, and put it in its position."""
    asked, known = asked_by_name(aug), named_steps()
    for name, step in asked.items():
        _check(name, step)
    steps = [(name, step) for name, step in aug.items() if name not in asked]
    custom = [step for name, step in steps if name not in known and isinstance(step, dict)]
    custom_targets = {step.get("_target_") for step in custom}
    for name, default in known.items():
        step = asked.get(name, {})
        # Steps of one class get their random streams by position. A step with p=0 therefore stays
        # in the list if the user has added another step of its class.
        keeps_stream = "p" in step and default["_target_"] in custom_targets
        if _is_on(name, step) or keeps_stream:
            steps.insert(_position(name, steps), (name, default | step))
    done = dict(steps)
    for name, members in _one_of_members(done).items():
        alone = [member for member in members if (done.get(member) or {}).get("p")]
        if alone and "steps" not in aug[name]:
            raise ConfigError(
                f"aug.{alone[0]} is on, and aug.{name} would stop it from running separately. List"
                " the steps that run only when they are chosen, as in"
                f" 'aug.{name}.steps=[{','.join(members)}]'."
            )
        gathered = {member: _member(member, aug, name) for member in members}
        done = {n: step for n, step in done.items() if n not in members}
        done[name] = done[name] | {"steps": gathered}
    return done


def _position(name: str, steps: list[tuple[str, Any]]) -> int:
    """Where to insert a named step, so that it runs in the order of steps.yaml."""
    order = [other for other in named_steps() if _is_for_lidar(other) == _is_for_lidar(name)]
    position = 0
    for index, (other, step) in enumerate(steps):
        if step and other in order:
            if order.index(other) >= order.index(name):
                return index
            position = index + 1
    return position


def _is_for_lidar(name: str) -> bool:
    return ".lidar." in named_steps()[name]["_target_"]


def _is_on(name: str, step: Node) -> bool:
    # Even at p=0, one_of stops the steps that it names from running separately.
    return "p" in step and (step["p"] != 0 or (name == "one_of" and "steps" in step))


def _one_of_members(aug: Mapping[str, Any]) -> dict[str, list[str]]:
    """For each OneOf step that lists its members by name, the list of names."""
    return {
        name: step["steps"]
        for name, step in aug.items()
        if isinstance(step, dict)
        and step.get("_target_") == named_steps()["one_of"]["_target_"]
        and isinstance(step.get("steps"), list)
        and all(isinstance(member, str) for member in step["steps"])
    }


def _member(name: str, aug: Mapping[str, Any], choice: str) -> Node:
    given = aug[name] if isinstance(aug.get(name), dict) else {}
    known = [n for n in {**aug, **named_steps()} if n[0] != "_" and n not in (choice, "one_of")]
    if name not in known or not (given or name in named_steps()):
        raise ConfigError(f"aug.{choice}.steps names {name}. {suggest(name, known)}")
    node: Node = given if "_target_" in given else named_steps()[name] | given
    return node


def _check(name: str, step: Node) -> None:
    if name not in named_steps():
        raise ConfigError(
            f"aug.{name} is not a step. {suggest(name, named_steps())} Add one of your own as"
            f" +aug.{name}._target_=module.Name."
        )
    for setting in step:
        if setting not in (known := settings_of(name)):
            raise ConfigError(f"aug.{name}.{setting} is not a setting. {suggest(setting, known)}")


def _completed(aug: Mapping[str, Any]) -> Node:
    asked = {n: step for n, step in asked_by_name(aug).items() if _is_on(n, step)}
    return {**aug, **{name: named_steps().get(name, {}) | step for name, step in asked.items()}}


def reaches_part(name: str, top: Mapping[str, Any]) -> bool:
    """Whether a mixture part's change to a step applies, where `top` is the top-level `aug`.

    A change to a step that only other options have is dropped, so that `aug` can be swept.
    """
    return name in top or (name in named_steps() and name not in names_in_options())


def without_effect(settings: Mapping[str, Any]) -> Iterator[str]:
    """A message for each change to a step that is not switched on."""
    aug, dataset = settings.get("aug"), settings.get("dataset")
    if not isinstance(aug, dict) or not isinstance(dataset, dict):
        return
    option = f"aug={aug.get('_option_', {}).get('name', 'none')}"
    parts = dataset["parts"] if isinstance(dataset.get("parts"), dict) else {}
    changes = {
        f"dataset.parts.{name}.aug": part["aug"]
        for name, part in parts.items()
        if isinstance(part, dict) and isinstance(part.get("aug"), dict)
    }
    for where, node in {"aug": aug, **changes}.items():
        members = {n for names in _one_of_members(_completed(aug | node)).values() for n in names}
        # A top-level change has an effect if any part switches the step on.
        related = [aug, *changes.values()] if node is aug else [aug, node]
        for name, step in asked_by_name(node).items():
            if name not in named_steps() or not step or name in members:
                continue
            setting = f"{where}.{name}.{next(iter(step))}"
            versions = [each[name] for each in related if isinstance(each.get(name), dict)]
            if not reaches_part(name, aug):
                if step.get("p") != 0:
                    yield (
                        f"{setting} has no effect, since {option} has no {name}. Add"
                        f" aug.{name}.p=0, which lets a part switch it on."
                    )
            elif not any("p" in version or "_target_" in version for version in versions):
                yield (
                    f"{setting} has no effect, since {option} has no {name}. Switch it on with"
                    f" {where}.{name}.p=0.5."
                )
