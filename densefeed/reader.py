"""The base class of readers, which list a dataset's files and say how to decode them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path, PurePath
from typing import ClassVar

from densefeed.errors import ConfigError, suggest, warn
from densefeed.loading.files import Files, Roles
from densefeed.samples import Record
from densefeed.storage.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Reader:
    """A dataset's records, their files' roles, and a decoder for each role.

    A reader opens no file, and knows nothing of modes, ranks or steps. Each field is filled from
    the DataModule's setting of the same name. To declare settings only once, put them in a
    dataclass that the DataModule inherits, and give the reader a field `settings` of that type.
    """

    markers: ClassVar[tuple[str, ...]] = ()
    """Path patterns for `Tree.holds`. A folder that holds any of them is this dataset's folder.
    Without markers, `root` is used as given."""
    label_markers: ClassVar[tuple[str, ...]] = ()
    """Markers for a folder that holds only the labels, which is enough to score predictions."""
    folder_name: ClassVar[str] = ""
    """The folder's usual name. It decides between several folders that match the markers."""
    split_list: ClassVar[str] = ""
    """The file that gives the official split, if that file is a separate download."""
    fold_scenes: ClassVar[str] = ""
    """The `scene_pattern` that folds use if the records have no scenes."""
    photos_of: ClassVar[str] = ""
    """The name of an image collection that this dataset shares with others, under the same ids."""
    generated: ClassVar[bool] = False
    """Whether the data is written by `generate`, so that the dataset takes no `root`."""
    not_in_cache_key: ClassVar[tuple[str, ...]] = ()
    """The settings to leave out of the repr, which is part of the keys of derived cache entries."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # @dataclass would replace an inherited __repr__, but keeps one that is set on the class.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        """A dataclass's usual repr, with the fields of `settings` listed in its place."""
        values: dict[str, object] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name == "settings" and is_dataclass(value):
                values |= {inner.name: getattr(value, inner.name) for inner in fields(value)}
            elif field.repr:
                values[field.name] = value
        shown = [f"{n}={value!r}" for n, value in values.items() if n not in self.not_in_cache_key]
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def labelled_records(self, tree: Tree) -> Iterable[Record]:
        """Every labelled sample, in a fixed order. Missing files are reported by the catalog."""
        raise ConfigError(
            "The dataset lists no samples. Give its DataModule a reader_class that defines"
            " labelled_records(self, tree), as in docs/extending.md."
        )

    def test_records(self, tree: Tree) -> Iterable[Record]:
        """The test set. It is labelled if its records name label files, and these exist."""
        return ()

    def has_embedded_labels(self, files: Files) -> bool:
        """Whether a test sample's input file also holds its labels."""
        return False

    def roles(self) -> Roles:
        """The kinds of file that a record may have."""
        raise ConfigError(f"{type(self).__name__} must define roles(self); see docs/extending.md.")

    def official_counts(self) -> dict[str, int]:
        """The number of samples in each split of a full download.

        The keys are "train", "val" and "test". "labelled" may replace "train" and "val".
        """
        return {}

    def standard_split(self) -> dict[str, str]:
        """Each id's split, "train" or "val", for a download that lacks its split lists."""
        return {}

    def layout_advice(self, tree: Tree, test: bool) -> str:
        """Explain why the folder has no labelled samples (or no `test` samples), if known."""
        return ""

    def generate(self, cache: Path) -> Path:
        """The folder of a `generated` dataset, which is written under `cache` on first use."""
        raise NotImplementedError


def checked(records: Iterable[Record], roles: Roles, labelled: bool) -> Iterator[Record]:
    """Yield the records with their ids and paths as `str`, and check them against `roles`."""
    seen: dict[tuple[str, ...], Record] = {}
    for record in records:
        if not all(isinstance(text, str) for text in (record.id, *record.files.values())):
            files = {role: PurePath(path).as_posix() for role, path in record.files.items()}
            record = record._replace(id=str(record.id), files=files)
        if seen.setdefault(tuple(record.files), record) is record:
            _check_roles(record, roles, labelled)
        yield record


def _check_roles(record: Record, roles: Roles, labelled: bool) -> None:
    wanted = ("all", "labelled") if labelled else ("all",)
    lacking = [n for n, role in roles.items() if role.needed in wanted and n not in record.files]
    undeclared = [name for name in record.files if name not in roles]
    if undeclared and lacking:
        raise ConfigError(
            f"Record {record.id} has no file in the role {lacking[0]}, and one in the role"
            f" {undeclared[0]}, which its reader does not declare. {suggest(undeclared[0], roles)}"
        )
    if needed := [name for name in lacking if roles[name].needed == "all"]:
        raise ConfigError(
            f"Record {record.id} needs a file in the role {needed[0]}, but has {[*record.files]}."
        )
    if undeclared:
        warn(
            f"Records such as {record.id} have a file in the role {undeclared[0]}, which is not"
            f" read, since their reader does not declare it. {suggest(undeclared[0], roles)}"
        )
    elif lacking and not any(roles[name].needed == "labelled" for name in record.files):
        warn(
            f"Labelled records such as {record.id} have no file in the role {lacking[0]}, so their"
            " samples have no labels."
        )
