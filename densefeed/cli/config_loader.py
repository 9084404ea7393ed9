"""The command line's version of Hydra's config loader.

Hydra has no public hook between composing a config and applying the overrides to it, so this
module subclasses a private class. tests/cli/test_hydra_hooks.py fails if that class changes.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra._internal import hydra as hydra_module
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.types import OverrideType
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from densefeed.config.compose import ROOT_CONFIG, allow_named_step
from densefeed.config.inheritance import Inheritance, find_inheritance, may_inherit
from densefeed.study.composing import default_seed_to_zero


class CommandLineLoader(ConfigLoaderImpl):
    """Accepts steps by name, applies a checkpoint's settings, and turns a null seed into 0.

    A launcher pickles the loader, so its worker processes compose their jobs in the same way.
    """

    _inherited: Inheritance | None = None

    def _load_configuration_impl(  # type: ignore[override]
        self, config_name: Any, overrides: list[str], run_mode: RunMode, **others: Any
    ) -> DictConfig:
        plain_load = super()._load_configuration_impl
        if not others["from_shell"]:  # a job has called `hydra.compose` or `densefeed.load`
            return plain_load(config_name, overrides, run_mode, **others)

        def load(first: list[str]) -> DictConfig:
            if first:
                others.pop("parsed_overrides", None)  # Hydra 1.4 would use these and ignore ours
            config = plain_load(config_name, [*first, *overrides], run_mode, **others)
            default_seed_to_zero(config)
            return config

        is_job = run_mode == RunMode.RUN  # a sweep's own config lacks the values that it sweeps
        inherited = None
        if config_name == ROOT_CONFIG and may_inherit(overrides):
            inherited = find_inheritance(overrides, (lambda: load([])) if is_job else None)
        if inherited is None:
            return load([])
        self._inherited = inherited
        try:
            config = load(inherited.overrides)
        finally:
            self._inherited = None
        _hide_overrides(config, inherited.overrides)
        config.hydra.runtime.choices = {**config.hydra.runtime.choices, **inherited.choices}
        if is_job:
            inherited.refuse_untrusted_targets(config)
        return config

    def _parse_overrides_and_create_caching_repo(self, *args: Any, **kwargs: Any) -> Any:
        """Treat some overrides as `++`. Hydra still records the text that the user typed."""
        overrides, repo = super()._parse_overrides_and_create_caching_repo(*args, **kwargs)
        for position, parsed in enumerate(overrides):
            # The user may repeat the training run's `+key=value`, though the key is now present.
            if self._inherited and parsed.is_add() and not repo.group_exists(parsed.key_or_group):
                overrides[position] = dataclasses.replace(parsed, type=OverrideType.FORCE_ADD)
        return list(map(allow_named_step, overrides)), repo

    def _compose_config_from_defaults_list(self, *args: Any, **kwargs: Any) -> DictConfig:
        config = super()._compose_config_from_defaults_list(*args, **kwargs)
        if self._inherited:
            self._inherited.write_into(config)
        return config


def _hide_overrides(config: DictConfig, added: list[str]) -> None:
    """Hydra's record of the overrides, and folder names made from it, show only what was typed."""
    config.hydra.overrides.task = config.hydra.overrides.task[len(added) :]
    job: Any = OmegaConf.to_container(config.hydra.job)
    if style := job["config"].get("override_dirname"):
        hidden = {text.replace("=", style["kv_sep"]) for text in added}
        kept = [n for n in job["override_dirname"].split(style["item_sep"]) if n not in hidden]
        config.hydra.job.override_dirname = style["item_sep"].join(kept)


@contextmanager
def command_line_loader() -> Iterator[None]:
    """Make Hydra create our loader instead of its own."""
    vars(hydra_module)["ConfigLoaderImpl"] = CommandLineLoader
    try:
        yield
    finally:
        vars(hydra_module)["ConfigLoaderImpl"] = ConfigLoaderImpl
