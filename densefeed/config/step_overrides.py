"""Lets `aug.blur.p=0.5` pass without a `+`, in our command line and in an app that mounts us.

Hydra refuses a key that the config lacks. To list every step under every option would change the
settings by which studies know a job, and would clash with a user's own `+aug.blur.p=...`.
"""

import dataclasses
import re

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.types import Override, OverrideType
from omegaconf import DictConfig, OmegaConf

from densefeed.config.named_steps import named_steps, settings_of

_STEP = re.compile(r"(?P<mount>(?:[\w-]+\.)*?)aug\.(?P<name>\w+)(?:\.(?P<setting>\w+)(\..*)?)?")
_OUR_ROOT = "densefeed.config.build.build"
_apply = ConfigLoaderImpl._apply_overrides_to_config


def accept_named_steps() -> None:
    ConfigLoaderImpl._apply_overrides_to_config = staticmethod(_apply_each)  # type: ignore[method-assign]


def _apply_each(overrides: list[Override], cfg: DictConfig) -> None:
    for override in overrides:
        if override.type == OverrideType.CHANGE and _adds_to_a_step(override.key_or_group, cfg):
            override = dataclasses.replace(override, type=OverrideType.FORCE_ADD)
        _apply([override], cfg)


def _adds_to_a_step(key: str, config: DictConfig) -> bool:
    def select(name: str) -> object:
        return OmegaConf.select(config, name, throw_on_resolution_failure=False)

    if not (match := _STEP.fullmatch(key)) or select(f"{match['mount']}_target_") != _OUR_ROOT:
        return False
    name, setting = match["name"], match["setting"]
    return name in named_steps() and setting in (None, "_target_", *settings_of(name))
