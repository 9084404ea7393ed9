"""A job's settings as it is known by them."""

import re
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from densefeed.storage.urls import LOCATIONS, refuse_credentials
from densefeed.study.identity import Settings, flattened

_OF_THIS_START = re.compile(r"\$\{\s*(now:|hydra[:.])")


def job_settings(config: DictConfig) -> Settings:
    """Resolved, but for what names the time or the run's folder, and what cannot be resolved."""
    written: Any = OmegaConf.to_container(config)
    written.pop("hydra", None)
    settings = flattened(_resolved(config, written))
    for name in filter(LOCATIONS.fullmatch, settings):  # one from a file or from the environment
        refuse_credentials(settings[name], name)
    return settings


def _resolved(node: Any, written: Any) -> Any:
    places = written.items() if isinstance(written, dict) else enumerate(written)
    values = {key: _value(node, key, value) for key, value in places}
    return values if isinstance(written, dict) else list(values.values())


def _value(node: Any, key: Any, written: Any) -> Any:
    if isinstance(written, dict | list):
        return _resolved(node[key], written)
    if not isinstance(written, str) or "${" not in written or _OF_THIS_START.search(written):
        return written
    try:
        value = node[key]
        nested = isinstance(value, DictConfig | ListConfig)
        return OmegaConf.to_container(value, resolve=True) if nested else value
    except OmegaConfBaseException:  # the job will say what is wrong
        return written
