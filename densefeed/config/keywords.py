"""Python's keywords, as the command line's words."""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from densefeed.config.interpolations import top_level_names
from densefeed.config.options import option_names, read_option, read_root
from densefeed.errors import ConfigError

RENAMED = {"cache_dir": "cache.dir", "cache_max_gb": "cache.max_gb"}


def as_words(settings: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in settings.items():
        if not option_names("dataset" if name == "val_dataset" else name):
            words.append(f"{_key(name)}={_written(value, name)}")
        elif isinstance(value, str) or value is None:
            words.append(f"{name}={value or 'none'}")
        else:
            raise ConfigError(
                f"{name} is {value!r}, but load takes the name of an option. Give an object to"
                f" the DataModule's constructor, or set dm.{name} afterwards."
            )
    return words


def _key(name: str) -> str:
    """A constructor's `root` is the command line's `dataset.root`."""
    if "." in name or name in top_level_names():
        return name
    datasets = (
        read_root()["dataset"],
        *(read_option("dataset", n) for n in option_names("dataset")),
    )
    return f"dataset.{name}" if any(name in each for each in datasets) else RENAMED.get(name, name)


def _written(value: Any, name: str) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, numbers.Real):
        return "null" if value is None else str(value)
    if isinstance(value, str | os.PathLike):
        return QuotedString(os.fspath(value), Quote.single).with_quotes()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_written(item, name)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return f"[{','.join(_written(item, name) for item in value)}]"
    raise ConfigError(
        f"{name} holds {value!r}, but load takes numbers, text, paths, lists and dicts. Give an"
        " object to the DataModule's constructor."
    )
