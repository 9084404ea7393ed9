"""Hydra reads and merges every file again for each config, and the tests compose thousands.

What depends only on the files and the chosen options is kept here. Values are still applied, and
refused, by Hydra. The processes that tests start get none of this.
"""

import copy
import dataclasses
import functools
import io
from types import SimpleNamespace

import hydra
from hydra._internal import config_loader_impl, config_repository, defaults_list
from omegaconf import OmegaConf


def remember(patch):
    _parsed_files(patch)
    if hydra.__version__.startswith("1.3."):
        _chosen_files(patch)
        _merged_files(patch)
        _choices_only_for_interpolations(patch)
        # It copies every plugin's schema, to guard a list of sources that it only replaces.
        patch.setattr(config_repository, "copy", SimpleNamespace(deepcopy=copy.copy))


def _parsed_files(patch):
    load = OmegaConf.load
    parse = functools.cache(lambda text: load(io.StringIO(text)))

    def load_copy(file):
        return copy.deepcopy(parse(file.read())) if hasattr(file, "read") else load(file)

    patch.setattr(OmegaConf, "load", load_copy)


def _folders(repo):
    return tuple(source.path for source in repo.get_sources())


def _chosen_files(patch):
    create, known = config_loader_impl.create_defaults_list, {}

    def create_once(repo, overrides_list, **others):
        values = defaults_list.Overrides(repo, overrides_list).config_overrides
        options = (word.input_line for word in overrides_list if word not in values)
        if (key := (_folders(repo), *others.items(), *options)) not in known:
            known[key] = create(repo, overrides_list=overrides_list, **others)
        return dataclasses.replace(known[key], config_overrides=values)

    patch.setattr(config_loader_impl, "create_defaults_list", create_once)


def _choices_only_for_interpolations(patch):
    create = defaults_list._create_interpolation_map

    def if_needed(overrides, defaults, self_added):
        if any(default.is_interpolation() for default in defaults):
            return create(overrides, defaults, self_added)
        return None

    patch.setattr(defaults_list, "_create_interpolation_map", if_needed)


def _merged_files(patch):
    loader, known = config_loader_impl.ConfigLoaderImpl, {}
    merge = loader._compose_config_from_defaults_list

    def merge_once(self, defaults, repo):
        if (key := (_folders(repo), *((d.config_path, d.package) for d in defaults))) not in known:
            known[key] = merge(self, defaults, repo)
        return copy.deepcopy(known[key])

    patch.setattr(loader, "_compose_config_from_defaults_list", merge_once)
