"""The settings that identify a job, from its config or from its overrides."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict

from densefeed.config.compose import compose_in_two_stages
from densefeed.config.inheritance import may_inherit
from densefeed.config.interpolations import resolve
from densefeed.storage.urls import LOCATIONS, refuse_credentials
from densefeed.study.identity import Settings, flattened

_VARIES_BY_START = re.compile(r"\$\{\s*(now:|hydra[:.])")


def job_settings(config: DictConfig) -> Settings:
    """The resolved settings. Interpolations of the time or of Hydra's settings stay as written."""
    plain = resolve(config, only=lambda text: not _VARIES_BY_START.search(text))
    plain.pop("hydra", None)
    settings = flattened(plain)
    for name in filter(LOCATIONS.fullmatch, settings):  # a URL may come from a file or a variable
        refuse_credentials(settings[name], name)
    return settings


def default_seed_to_zero(config: DictConfig) -> None:
    """The command line has no host program, so there is no `seed_everything` to follow."""
    if ("seed", None) in config.items_ex(resolve=False, keys=["seed"]):
        config.seed = 0


@contextmanager
def resolving(config: DictConfig) -> Iterator[None]:
    """Make `${hydra:...}` resolvable before a job has started."""
    before = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(config)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = before


class Composer:
    """Gives the settings of a sweep's jobs. Hydra composes each choice of options only once."""

    def __init__(self, compose: Callable[[list[str]], DictConfig]) -> None:
        self.config = compose
        self._with_choices = functools.cache(self._compose_choices)
        self._settings: dict[tuple[str, ...], Settings] = {}

    def settings(self, overrides: Sequence[str]) -> Settings:
        key = tuple(overrides)
        if key not in self._settings:
            if may_inherit(overrides):  # the checkpoint may choose options too
                config = self.config(list(overrides))
            else:
                config = compose_in_two_stages(overrides, self._with_choices)
                default_seed_to_zero(config)
            self._settings[key] = job_settings(config)
        return self._settings[key]

    def _compose_choices(self, choices: tuple[str, ...]) -> DictConfig:
        config = self.config(list(choices))
        with open_dict(config):
            config.pop("hydra", None)  # it is large, and would be copied for each job
        return config
