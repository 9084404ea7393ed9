"""The flags that print information and run no job."""

import argparse
import io
import os
import re
import string
import tomllib
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path

import yaml

from densefeed.cli import completion, listing
from densefeed.cli.effective_config import effective_config
from densefeed.config.compose import ROOT_CONFIG
from densefeed.config.named_steps import named_steps
from densefeed.config.options import group_names, option_names, read_root
from densefeed.errors import ConfigError, suggest

_LISTS = {"datasets": listing.datasets, "steps": listing.steps, "experiments": listing.experiments}
_PLAIN_HELP = re.compile(r"-h$|--help$|hydra\.(run|sweep)\.dir=")


def answer_flags(arguments: list[str], run_hydra: Callable[[], object]) -> bool:
    """Print what the flags ask for. Returns False if the arguments ask for a job instead."""
    parser = argparse.ArgumentParser("densefeed", add_help=False, allow_abbrev=False)
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--list", nargs="?", const="all")
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--package", "-p")
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    parser.add_argument("--help", "-h", "--hydra-help", action="store_true")
    for name in ("-cp", "-cn", "-cd"):  # or argparse would read them as -c
        parser.add_argument(name)
    asked, rest = parser.parse_known_args(arguments)
    overrides = [text for text in rest if "=" in text and not text.startswith(("-", "hydra."))]
    if asked.version:
        print(f"densefeed {_version()}")
    elif asked.list:
        _list(asked.list, overrides)
    elif asked.shell_completion and overrides == ["query=bash"]:
        print(*completion.candidates(os.environ.get("COMP_LINE", "")), sep="\n")
    elif asked.shell_completion and len(overrides) == 1 and overrides[0] in completion.SCRIPTS:
        print(completion.SCRIPTS[overrides[0]])
    elif asked.cfg == "job" and not (asked.package or asked.help):
        with redirect_stdout(io.StringIO()) as whole:
            run_hydra()
        given = {re.split("[.=@]", text.lstrip("+"))[0] for text in overrides}
        shown = effective_config(yaml.safe_load(whole.getvalue()), given)
        print(yaml.dump(shown, Dumper=_Dumper, sort_keys=False, allow_unicode=True), end="")
    elif asked.help and all(map(_PLAIN_HELP.match, arguments)):
        print(_help())
    elif asked.help or asked.cfg or asked.shell_completion:
        run_hydra()
    else:
        return False
    return True


class _Dumper(yaml.SafeDumper):
    """Writes a list of plain values on one line."""

    def represent_list(self, data: list[object]) -> yaml.SequenceNode:  # type: ignore[override]
        inline = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=inline)


_Dumper.add_representer(list, _Dumper.represent_list)


def _help() -> str:
    """The text that Hydra would print. Hydra itself takes seconds to list the groups."""
    template = read_root(ROOT_CONFIG)["hydra"]["help"]["template"]
    groups = "".join(f"{name}: {', '.join(option_names(name))}\n" for name in group_names())
    return string.Template(template).substitute(APP_CONFIG_GROUPS=groups)


def _version() -> str:
    try:
        return metadata.version("densefeed")
    except metadata.PackageNotFoundError:  # a clone that is not installed
        project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
        return str(project["project"]["version"])


def _list(what: str, overrides: list[str]) -> None:
    from densefeed.terminal import say, show_table  # imported late, since it imports rich

    name = what.removeprefix("aug.")
    if what not in ("all", *_LISTS) and name not in named_steps():
        raise ConfigError(f"--list has no {what}. {suggest(name, [*_LISTS, *named_steps()])}")
    options = [text.removeprefix("aug=") for text in overrides if text.startswith("aug=")]
    if overrides and not (name in named_steps() and len(overrides) == len(options) == 1):
        raise ConfigError("--list takes no settings but aug=OPTION, with a step. Use --cfg job.")
    if name in named_steps():
        step = listing.step(name, *options)
        title = f"aug.{name}, for {' and '.join(step.tasks)}: {step.about}"
        show_table(title, listing.Parameter._fields, listing.parameters(name, *options))
        return
    for kind in _LISTS if what == "all" else [what]:
        rows = [(e.name, ", ".join(e.tasks) or "any", e.about) for e in _LISTS[kind]()]
        show_table(kind.capitalize(), ("name", "task", "about"), rows)
    if what in ("all", "steps"):
        say("\nSwitch a step on as aug.blur.p=0.5, and see its parameters with --list blur.")
