"""What a dataset says of itself. Each task extends this with its own roles and classes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import ClassVar

from densefeed.errors import ConfigError, suggest, warn
from densefeed.loading.files import Roles
from densefeed.samples import Record
from densefeed.storage.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Reader:
    """A dataset's records, their files' roles, and a decoder for each role.

    It opens no file, and knows nothing of modes, ranks or steps. Its fields are filled from the
    DataModule's settings of the same names.
    """

    markers: ClassVar[tuple[str, ...]] = ()
    """Paths, any of which shows that a folder is this dataset's. They are as `Tree.holds` takes
    them. With none, `root` is taken as it is."""
    label_markers: ClassVar[tuple[str, ...]] = ()
    """Likewise for a folder with only its labels, which is enough to score predictions."""
    folder_name: ClassVar[str] = ""
    """What the folder is usually called, to choose among several that fit."""
    split_list: ClassVar[str] = ""
    """The file that gives the official split, where that is a separate download."""
    fold_scenes: ClassVar[str] = ""
    """A `scene_pattern` for folds, where an official split has let the records do without."""
    photos_of: ClassVar[str] = ""
    """The collection that its photos and their ids are from, if other datasets use that too."""
    generated: ClassVar[bool] = False
    """Whether `generate` gives the folder, in place of `root`."""

    def labelled_records(self, tree: Tree) -> Iterable[Record]:
        """Every labelled sample, in a fixed order, even one that lacks a file: we report that."""
        raise ConfigError(
            "The dataset lists no samples. Give its DataModule a reader_class that defines"
            " labelled_records(self, tree), as in docs/extending.md."
        )

    def test_records(self, tree: Tree) -> Iterable[Record]:
        """The unlabelled test set."""
        return ()

    def roles(self) -> Roles:
        """The kinds of file that a record may have."""
        raise ConfigError(f"{type(self).__name__} must define roles(self); see docs/extending.md.")

    def official_counts(self) -> dict[str, int]:
        """How many samples a full download has: "labelled", or "train" and "val"; and "test"."""
        return {}

    def standard_split(self) -> dict[str, str]:
        """Each id's split, "train" or "val", for a download that lacks its split lists."""
        return {}

    def layout_advice(self, tree: Tree, test: bool) -> str:
        """Why the folder gives no labelled samples, or no `test` set, if its layout shows that."""
        return ""

    def generate(self, cache: Path) -> Path:
        """The folder of a `generated` dataset, which is written under `cache` on first use."""
        raise NotImplementedError


def checked(records: Iterable[Record], roles: Roles, labelled: bool) -> Iterator[Record]:
    """The records, held to the declared roles. Each set of roles is remarked on once."""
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
    strange = [name for name in record.files if name not in roles]
    if strange and lacking:
        raise ConfigError(
            f"Record {record.id} has no file in the role {lacking[0]}, and one in the role"
            f" {strange[0]}, which its reader does not declare. {suggest(strange[0], roles)}"
        )
    if needed := [name for name in lacking if roles[name].needed == "all"]:
        raise ConfigError(
            f"Record {record.id} needs a file in the role {needed[0]}, but has {[*record.files]}."
        )
    if strange:
        warn(
            f"Records such as {record.id} have a file in the role {strange[0]}, which is not read,"
            f" since their reader does not declare it. {suggest(strange[0], roles)}"
        )
    elif lacking and not any(roles[name].needed == "labelled" for name in record.files):
        warn(
            f"Labelled records such as {record.id} have no file in the role {lacking[0]}, so their"
            " samples have no labels."
        )
