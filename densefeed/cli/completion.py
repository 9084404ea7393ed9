"""Tab completion for bash. It uses Hydra's `-sc` flag, but not Hydra's script.

That script runs any `python FILE` that is being completed, and changes where the shell splits
words. It also offers internal keys, and offers neither `val_dataset` nor the named steps.
"""

import re
from contextlib import suppress
from typing import Any

from omegaconf import OmegaConf

from densefeed.config.compose import HYDRA_ERRORS, composed
from densefeed.config.kinds import varies
from densefeed.config.named_steps import named_steps, settings_of
from densefeed.config.options import option_names
from densefeed.config.overrides import prepare

_FLAGS = ("--cfg", "--help", "--list", "--multirun", "--resolve", "--version")

# If there are no candidates, the shell completes a file name. Most values are paths.
_BASH = r"""
_densefeed() {
    local line=${COMP_LINE:0:COMP_POINT} program script rest
    read -r program script rest <<< "$line"
    local -a command=("${program/#\~/$HOME}")
    if [[ ${program##*/} != densefeed ]]; then
        script=${script/#\~/$HOME}
        if [[ $script != *run.py ]] || ! grep -qs "^from densefeed.cli import" "$script"; then
            [[ -z $_densefeed_python ]] || "$_densefeed_python" "$@"
            return
        fi
        command+=("$script")
    fi
    # bash replaces only what follows the last = of a word.
    local word=${line##* } each
    local kept=${word%"$2"}
    COMPREPLY=()
    for each in $(COMP_LINE=$line "${command[@]}" -sc query=bash 2>/dev/null); do
        COMPREPLY+=("${each#"$kept"}")
        [[ $each != *[=.] ]] || compopt -o nospace 2>/dev/null
    done
}
if [[ $(complete -p python 2>/dev/null) != *_densefeed* ]]; then
    _densefeed_python=$(complete -p python 2>/dev/null | sed -n 's/.* -F \([^ ]*\) .*/\1/p')
fi
complete -o default -F _densefeed densefeed python python3
"""

_UNDO = """
complete -r densefeed python python3
[[ -z $_densefeed_python ]] || complete -o default -F "$_densefeed_python" python python3
"""

SCRIPTS = {"install=bash": _BASH, "uninstall=bash": _UNDO}


def candidates(line: str) -> list[str]:
    """The completions of the last word of a command line, each as a whole word."""
    *before, word = re.split(r"\s+", line)
    if before[-1:] == ["--list"]:
        found = ["datasets", "steps", "experiments", *named_steps()]
    elif before[-1:] in (["--cfg"], ["-c"]):
        found = ["job", "hydra", "all"]
    elif word.startswith("-"):
        found = list(_FLAGS)
    elif "=" in word:
        key = word.partition("=")[0]
        start = word[: max(word.rfind(","), len(key)) + 1]  # a sweep's earlier values stay
        left_out = ["each", "balanced", "scale", "crop", *named_steps()]
        values = left_out if key == "without" else option_names(key)
        found = [start + value for value in values]
    else:
        signs = word[: len(word) - len(word.lstrip("+~"))]
        found = [signs + key for key in _keys(word.removeprefix(signs).rpartition(".")[0], before)]
    return sorted({each for each in found if each.startswith(word)})


def _keys(parent: str, before: list[str]) -> list[str]:
    """The keys below `parent` with the options chosen so far. Each ends in `=` or in a dot."""
    chosen = [w.split(",")[0] for w in before if "=" in w and option_names(w.partition("=")[0])]
    node: Any = {}
    with suppress(*HYDRA_ERRORS):
        node = OmegaConf.to_container(composed(prepare(chosen)))
    if isinstance(aug := node.get("aug"), dict):
        for name in named_steps():
            if not aug.get(name):
                # Reading a step's settings is slow, so that is done only for the typed step.
                aug[name] = dict.fromkeys(settings_of(name) if parent == f"aug.{name}" else ["p"])
    for name in parent.split(".") if parent else ():
        node = node.get(name) if isinstance(node, dict) else None
    if not isinstance(node, dict):
        return []
    names = [name for name in node if str(name)[0] != "_"]
    if not parent:
        whole = [f"{name}=" for name in (*names, "experiment") if name != "recipe"]
        nested = [f"{name}." for name in names if _has_settings(node[name]) and name != "mode"]
        return whole + nested
    return [f"{parent}.{name}{'.' if _has_settings(node[name]) else '='}" for name in names]


def _has_settings(node: Any) -> bool:
    return isinstance(node, dict) and not varies(node) and any(str(k)[0] != "_" for k in node)
