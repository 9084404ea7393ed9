"""Keeps our objects whole inside a config.

Hydra's `instantiate` puts what it builds for a list or a mapping back into a config, unless
`_convert_` says otherwise. OmegaConf then takes a dataclass apart, and fails on our annotations.
"""

from typing import Any

from omegaconf import _utils

_is_dataclass = _utils.is_dataclass


def keep_objects_whole() -> None:
    _utils.is_dataclass = _is_foreign_dataclass


def _is_foreign_dataclass(obj: Any) -> bool:
    return _is_dataclass(obj) and not any(
        cls.__module__.startswith("densefeed.") for cls in type(obj).__mro__
    )
