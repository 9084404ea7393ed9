"""The steps that `aug` knows by name, whether or not the chosen option has them."""

import functools
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

import yaml

from densefeed.config.declarations import declared
from densefeed.config.options import option_names, read_option
from densefeed.errors import ConfigError, suggest

Node = dict[str, Any]


@functools.cache
def named_steps() -> Mapping[str, Node]:
    """Each name's node, which lacks only a `p`, in the order in which they run."""
    file = resources.files("densefeed.config") / "steps.yaml"
    steps: Node = yaml.safe_load(file.read_text(encoding="utf-8"))
    return steps


@functools.cache
def names_in_options() -> Mapping[str, set[str]]:
    """The steps that any option has, with the settings that it gives them."""
    found: dict[str, set[str]] = {}
    for option in option_names("aug"):
        for name, step in read_option("aug", option).items():
            found.setdefault(name, set()).update(step or ())
    return found


def settings_of(name: str) -> list[str]:
    """What a named step takes, under any option."""
    own = declared(named_steps()[name]["_target_"]).fields
    others = sorted(names_in_options().get(name, set()) - {"_target_"})
    return list(dict.fromkeys([*own, *others]))


def asked_by_name(aug: Mapping[str, Any]) -> dict[str, Node]:
    """The entries of `aug` that give settings, but no class."""
    return {
        name: step
        for name, step in aug.items()
        if name[0] != "_" and isinstance(step, dict) and "_target_" not in step
    }


def with_named_steps(aug: Mapping[str, Any]) -> Node:
    """`aug`, in which each step that has a name and a `p` has its defaults and its place."""
    asked, known = asked_by_name(aug), named_steps()
    for name, step in asked.items():
        _check(name, step)
    steps = [(name, step) for name, step in aug.items() if name not in asked]
    targets = {
        step.get("_target_") for n, step in steps if n not in known and isinstance(step, dict)
    }
    for rank, (name, default) in enumerate(known.items()):
        step = asked.get(name, {})
        # Steps of one class are numbered for their random streams, so one with p=0 keeps its place
        # ahead of the user's own.
        holds_place = "p" in step and default["_target_"] in targets
        if not (_is_on(name, step) or holds_place):
            continue
        earlier = list(known)[:rank]
        kin = [n for n in known if _is_for_lidar(n) == _is_for_lidar(name)]
        places = [place for place, (n, step) in enumerate(steps) if n in kin and step]
        later = (place for place in places if steps[place][0] not in earlier)
        steps.insert(next(later, max(places, default=-1) + 1), (name, default | step))
    done = dict(steps)
    for name, members in _choices(done).items():
        alone = [member for member in members if (done.get(member) or {}).get("p")]
        if alone and "steps" not in aug[name]:
            raise ConfigError(
                f"aug.{alone[0]} is on, and aug.{name} would take it over. Say which steps run only"
                f" through the choice, as in 'aug.{name}.steps=[{','.join(members)}]'."
            )
        gathered = {member: _member(member, aug, name) for member in members}
        done = {n: step for n, step in done.items() if n not in members}
        done[name] = done[name] | {"steps": gathered}
    return done


def _is_for_lidar(name: str) -> bool:
    return ".lidar." in named_steps()[name]["_target_"]


def _is_on(name: str, step: Node) -> bool:
    # At p=0, a choice still keeps the steps that it names from running on their own.
    return "p" in step and (step["p"] != 0 or (name == "one_of" and "steps" in step))


def _choices(aug: Mapping[str, Any]) -> dict[str, list[str]]:
    """The steps that choose among others by name, with those names."""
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
    """Whether a part's change to a step counts. One to another option's step is dropped, so that a
    sweep can replace the option."""
    return name in top or (name in named_steps() and name not in names_in_options())


def without_effect(settings: Mapping[str, Any]) -> Iterator[str]:
    """A message for each change to a step that is not switched on."""
    aug, dataset = settings.get("aug"), settings.get("dataset")
    if not isinstance(aug, dict) or not isinstance(dataset, dict):
        return
    option = f"aug={aug.get('_option_', {}).get('name', 'none')}"
    parts = dataset.get("parts") if isinstance(dataset.get("parts"), dict) else {}
    changes = {
        f"dataset.parts.{name}.aug": part["aug"]
        for name, part in (parts or {}).items()
        if isinstance(part, dict) and isinstance(part.get("aug"), dict)
    }
    for where, own in {"aug": aug, **changes}.items():
        members = {n for names in _choices(_completed(aug | own)).values() for n in names}
        for name, step in asked_by_name(own).items():
            if name not in named_steps() or not step or name in members:
                continue
            setting = f"{where}.{name}.{next(iter(step))}"
            nodes = [n.get(name) for n in (aug, *(changes.values() if own is aug else [own]))]
            if not reaches_part(name, aug):
                if step.get("p") != 0:
                    yield (
                        f"{setting} has no effect, since {option} has no {name}. Add"
                        f" aug.{name}.p=0, which lets a part switch it on."
                    )
            elif not any(isinstance(n, dict) and n.keys() & {"p", "_target_"} for n in nodes):
                yield (
                    f"{setting} has no effect, since {option} has no {name}. Switch it on with"
                    f" {where}.{name}.p=0.5."
                )
