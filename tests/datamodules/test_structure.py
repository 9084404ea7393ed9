"""The tasks are independent, and a reader's settings are declared once."""

import ast
import dataclasses
from pathlib import Path

import pytest

from densefeed import datamodules as D

TASKS = {"flow", "segmentation", "lidar"}
DATASETS = [
    cls
    for cls in vars(D).values()
    if isinstance(cls, type) and issubclass(cls, D.DataModule) and hasattr(cls, "reader_class")
]
# These fields belong to a base class of readers or of DataModules, and are filled by name.
FILLED_BY_NAME = {"occlusions", "orientation", "num_features", "num_samples", "size"}
FILLED_BY_NAME |= {"root", "cache_dir", "test_split", "val_split", "folds"}
FILLED_BY_NAME |= {"backward", "frames", "stride", "labelled"}


def imported_folders(folder):
    """The folders and files of `datamodules` that the code in `folder` imports."""
    names = []
    for file in (Path(D.__file__).parent / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
    return {name.split(".")[2] for name in names if name.startswith("densefeed.datamodules.")}


@pytest.mark.parametrize("folder", [*sorted(TASKS), "labels"])
def test_neither_a_task_nor_the_shared_labels_import_another_task(folder):
    imported = imported_folders(folder)
    assert folder in imported
    assert not imported & (TASKS - {folder})


@pytest.mark.parametrize("cls", DATASETS)
def test_a_readers_settings_are_a_base_of_its_datamodule(cls):
    fields = {field.name: field.type for field in dataclasses.fields(cls.reader_class)}
    assert fields.keys() & cls.__dataclass_fields__.keys() <= FILLED_BY_NAME
    assert issubclass(cls, fields.get("settings", object))
    # A settings class without repr=False and eq=False would replace these.
    assert cls.__repr__ is D.DataModule.__repr__
    assert cls.__hash__ is object.__hash__


def test_the_folder_datamodule_has_at_most_six_classes_above_lightnings():
    classes = D.SegmentationFolderDataModule.__mro__
    names = [cls.__name__ for cls in classes]
    assert names.index("LightningDataModule") <= 6


def test_a_readers_repr_lists_its_settings_and_follows_a_change():
    dm = D.LoveDaDataModule(domain="rural")
    first = dm.reader
    dm.domain = "urban"
    assert repr(first) == "LoveDaReader(orientation='stored', domain='rural')"
    assert repr(dm.reader) == "LoveDaReader(orientation='stored', domain='urban')"
    assert dataclasses.replace(dm, domain="both").reader.settings.domain == "both"


def test_a_mixture_shows_its_parts_attributes_and_refuses_to_set_them():
    mix = D.MixDataModule(parts={"a": D.Part(D.LoveDaDataModule(label_stride=4))})
    assert (mix.num_classes, mix.label_stride) == (7, 4)
    assert not hasattr(mix, "voxels")
    with pytest.raises(AttributeError, match="takes label_stride from its parts"):
        mix.label_stride = 2
