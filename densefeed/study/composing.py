"""Gives the settings of a sweep's jobs quickly. Hydra takes a large part of a second for each."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from densefeed.config.resolved import job_settings
from densefeed.study.identity import Settings, command_of, is_within

_NOT_PLAIN = object()


class Composer:
    """Where two jobs differ only in plain values, it changes those in the first job's config."""

    def __init__(self, compose: Callable[[list[str]], DictConfig]) -> None:
        self.config = compose
        self._settings: dict[tuple[str, ...], Settings] = {}
        self._composed: list[tuple[list[str], DictConfig]] = []

    def settings(self, words: Sequence[str]) -> Settings:
        if (key := tuple(words)) not in self._settings:
            self._settings[key] = self._resolve(list(words))
        return self._settings[key]

    def _resolve(self, words: list[str]) -> Settings:
        for earlier, config in reversed(self._composed):
            if (changes := _plain_changes(earlier, words, config)) is not None:
                for name, value in changes.items():
                    OmegaConf.update(config, name, value)
                earlier[:] = words
                return job_settings(config)
        settings = job_settings(config := self.config(words))
        # These two take other settings from their checkpoint, while Hydra composes.
        if command_of(settings) not in ("validate", "predict"):
            self._composed.append((words, config))
        return settings


def _plain_changes(old: list[str], new: list[str], config: DictConfig) -> dict[str, Any] | None:
    """The values that turn `config`, made from `old`, into that of `new`; None if none do."""
    keys = [word.partition("=")[0] for word in new]
    if keys != [word.partition("=")[0] for word in old]:
        return None
    changes = {}
    for key, before, after in zip(keys, old, new, strict=True):
        if before == after:
            continue
        name, value = key.lstrip("+"), _plain_value(after)
        held = OmegaConf.select(config, name, default=_NOT_PLAIN, throw_on_resolution_failure=False)
        # The config holds no such value if the word chose a group's option.
        if value is _NOT_PLAIN or held is _NOT_PLAIN or held != _plain_value(before):
            return None
        if sum(_sets(word, name) for word in new) > 1 or is_within(name, "hydra"):
            return None
        changes[name] = value
    return changes


def _sets(word: str, name: str) -> bool:
    key, _, value = word.lstrip("+~").partition("=")
    return key == name or (is_within(name, key) and value.startswith(("{", "[")))


@functools.cache
def _plain_value(word: str) -> Any:
    override = OverridesParser.create().parse_overrides([word])[0]
    value = override.value()
    plain = isinstance(value, int | float | str | None) and "${" not in word
    return value if plain and not override.is_delete() else _NOT_PLAIN
