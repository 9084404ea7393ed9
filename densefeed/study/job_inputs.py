"""Computes the current digests of a job's data, weights and predictions."""

import dataclasses
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from densefeed.catalog.splits import Split
from densefeed.datamodules import DataModule
from densefeed.errors import ConfigError, DataError
from densefeed.loading.index import Index
from densefeed.loading.pipeline import Source
from densefeed.storage.derived import cache_folder, derived_folder
from densefeed.storage.folder import Folder
from densefeed.storage.locations import store_at
from densefeed.storage.tree import Tree
from densefeed.study.digests import Digest, File, FileDigests, digest_of_text
from densefeed.study.folder import StoredJob
from densefeed.study.identity import Settings, command_of
from densefeed.study.inputs import (
    RESULTS_VERSION,
    Inputs,
    as_harmless,
    described,
    harmless_kinds,
    kind_of,
    should_agree,
)

_WEIGHT_FILES = (".ckpt", ".pt", ".pth", ".safetensors")


def file_digests(settings: Settings) -> FileDigests:
    return FileDigests(cache_folder(settings.get("cache.dir")))


def data_digests(dm: DataModule, command: str, digests: FileDigests) -> dict[str, Digest]:
    """The digests of the files that `command` reads. Errors from listing the data propagate."""
    if command == "test":
        dm.mode = "test"
    dm.prepare_data()
    if command == "score":  # scoring needs no images
        scored: Split = "test" if dm.mode == "test" else "val"
        for dataset in dm.catalog.provider(scored).datasets().values():
            dataset.listing.labels_suffice = True
        found = {"data/labels": digests.of(_labels(dm.catalog.listed(scored)))}
    elif command in ("fit", "validate", "test"):
        splits = [split for split in dm.splits if split == "val" or command != "validate"]
        records = {split: [source.records for source in _sources(dm, split)] for split in splits}
        found = {f"data/{split}": digests.of(_files(records[split])) for split in splits}
    else:  # other commands give no score, so file times are enough
        splits = list(dm.splits[-1:] if command == "predict" else dm.splits)
        indexes = (source.index for split in splits for source in dm.catalog.listed(split))
        found = {"data/times": digests.of(_files(indexes), read=False)}
    catalog = dm.catalog if command == "fit" else dm.catalog.provider(dm.splits[-1])
    listings = [dataset.listing for dataset in catalog.datasets().values()]
    if command == "fit":  # detects edits between jobs that train on different folds or subsets
        found["data/all"] = digests.of(_files(listing.division.index for listing in listings))
    if dm.task_object.has_class_list:  # the class list is not in any sample's files
        classes = [getattr(listing.reader, "classes", None) for listing in listings]
        found["data/classes"] = Digest(digest_of_text(repr(classes)))
    generated = derived_folder(cache_folder(dm.cache_dir))
    if all(Path(listing.store.root).is_relative_to(generated) for listing in listings):
        # Generated data is written again when the cache is cleared, so its times mean nothing.
        return {name: Digest(d.value) for name, d in found.items() if name != "data/times"}
    return found


def evaluated_digests(settings: Settings, digests: FileDigests) -> dict[str, Digest]:
    """The digests of the weights or predictions that the settings name, if they exist."""
    command, found = command_of(settings), {}
    if command == "score" and (folder := settings.get("prediction_dir")):
        with suppress(ConfigError, DataError):  # the job reports the error later
            tree = Tree(store_at(os.path.expanduser(str(folder))))
            matches = ((sub, match) for sub in tree.walk("") for match in tree.match(sub, ".+"))
            names = [posixpath.join(sub, match[0]) for sub, match in matches]
            value, modified = digests.of(File(tree.store, tree.find(n) or n) for n in names)
            if names:
                value = digest_of_text(repr([value, names]))
                found["predictions/prediction_dir"] = Digest(value, modified)
    if command in ("fit", "validate", "test", "predict"):
        for name in _weight_settings(settings):
            path = os.path.abspath(os.path.expanduser(str(settings[name])))
            folder, file = os.path.split(path)
            store = Folder(folder)
            if store.stamp(file):
                found[f"weights/{name}"] = digests.of([File(store, file)])
    return found


def inputs_at_start(
    settings: Settings, now: dict[str, Digest], resumed_folder: Path | None
) -> Inputs:
    """The inputs to record for a starting job. Resuming on changed inputs is a ConfigError.

    `resumed_folder` is the job's folder if the job resumes from the checkpoint in it.
    """
    inputs = Inputs({name: digest.value for name, digest in now.items()})
    harmless = harmless_kinds(settings.get("harmless"))
    if resumed_folder:
        earlier = StoredJob(resumed_folder)
        fix = "use another folder, or delete this one"
        changed = earlier.inputs.changed_in(now)
    elif named := _run_of_checkpoint(settings):
        # Users often fix their code before they set ckpt_path, so only the data is checked.
        earlier = named
        fix = "fine-tune with init_from in place of ckpt_path"
        changed = []
        # `known_at` is set for a run of 0.2.0 or earlier, whose digests had another format.
        if named.inputs.known_at is None and not settings.get("restart_data"):
            data = (name for name in named.inputs.changed_in(now) if kind_of(name) == "data")
            changed = [name for name in data if should_agree(name, named.spec.settings, settings)]
    else:
        return inputs
    if refused := [name for name in changed if kind_of(name) not in harmless]:
        raise ConfigError(
            f"There has been a change in {described(refused)} since the run in {earlier.folder}"
            f" started, so it cannot be resumed. To train on the current files, {fix}. If the"
            f" change cannot alter a result, add {as_harmless(changed)}."
        )
    versions = tuple(sorted({*earlier.inputs.results_versions, RESULTS_VERSION}))
    if not resumed_folder or earlier.inputs.known_at is not None:
        return dataclasses.replace(inputs, results_versions=versions)
    accepted = earlier.inputs.accepting({name: inputs.digests[name] for name in changed})
    return Inputs(accepted.digests | inputs.digests, versions, harmless=accepted.harmless)


def _run_of_checkpoint(settings: Settings) -> StoredJob | None:
    """The run that saved the `ckpt_path` of `fit`, if the file is still in that run's folder."""
    if command_of(settings) != "fit" or not settings.get("ckpt_path"):
        return None
    path = Path(os.path.realpath(os.path.expanduser(str(settings["ckpt_path"]))))
    run = StoredJob(path.parent.parent)
    return run if os.path.isfile(path) and run.spec.settings else None


def _weight_settings(settings: Settings) -> Iterator[str]:
    for name, value in settings.items():
        # For `fit`, ckpt_path is not an input, because training replaces that file.
        evaluated = name == "ckpt_path" and command_of(settings) != "fit"
        model_weights = name.startswith("model.") and str(value).endswith(_WEIGHT_FILES)
        if value and (name == "init_from" or evaluated or model_weights):
            yield name


def _sources(dm: DataModule, split: Split) -> list[Source]:
    try:
        return dm.catalog.sources(split)
    except DataError:  # a missing file also counts as a change
        return dm.catalog.listed(split)


def _files(indexes: Iterable[Index]) -> Iterator[File]:
    for index in indexes:
        for record in index:
            yield from (File(index.store, path, role) for role, path in record.files.items())


def _labels(sources: Iterable[Source]) -> Iterator[File]:
    for source in sources:
        labels = {name for name, role in source.pipeline.roles.items() if role.needed != "all"}
        yield from (file for file in _files([source.index]) if file.role in labels)
