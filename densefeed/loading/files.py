"""A record's files, each decoded by its role and through the cache."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from densefeed.errors import ConfigError
from densefeed.formats.decoders import cache_name
from densefeed.loading.cache import Cache
from densefeed.samples import Array, Record
from densefeed.settings import check_fields
from densefeed.storage.store import Store


@dataclass(frozen=True, repr=False)
class Role:
    """One kind of file that a record may have.

    Attributes:
        decode: `decode(data, path, *arguments)` turns the file's bytes into an array; `path` only
            names the file in errors. A cache key holds the function's name and code, and the repr
            of the arguments.
        needed: Whether "all" records have such a file, the "labelled" ones, or only "some".
        unless: The setting that makes the file unnecessary. The error for a missing file names it.
    """

    decode: Callable[..., Array]
    arguments: tuple[Any, ...] = ()
    needed: Literal["all", "labelled", "some"] = field(default="all", kw_only=True)
    unless: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        check_fields(self)
        decode = inspect.unwrap(self.decode)
        hides_settings = inspect.ismethod(decode) or getattr(decode, "__closure__", None)
        if hides_settings or getattr(decode, "__name__", "<lambda>") == "<lambda>":
            raise ConfigError(
                f"A role's decoder is {self.decode!r}, whose settings the caches cannot know. Write"
                " it with def, at the top level, and pass its settings as the role's arguments."
            )

    def __repr__(self) -> str:
        return f"Role({cache_name(self.decode, '')}, {self.arguments!r})"


Roles: TypeAlias = Mapping[str, Role]


def indexed(data: bytes, path: str, *arguments: Any) -> Array:
    """A placeholder decoder for a file with all records' labels, which the reader decodes."""
    raise ConfigError(
        f"{path} holds the labels of many samples. Get one sample's labels from its reader."
    )


class Files(NamedTuple):
    record: Record
    roles: Roles
    store: Store
    cache: Cache

    def has(self, role: str) -> bool:
        return role in self.record.files and role in self.roles

    def path(self, role: str) -> str:
        """The file's name, for a message."""
        return self.record.path(role)

    def read(self, role: str, *arguments: Any) -> Array:
        """The file as a read-only array. Its decoder gets `arguments` ahead of the role's own."""
        declared = self.roles[role]
        return self.read_with(role, declared.decode, *arguments, *declared.arguments)

    def read_with(self, role: str, decode: Callable[..., Array], *arguments: Any) -> Array:
        return self.cache.fetch(self.store, self.record.files[role], decode, *arguments)

    def data(self, role: str) -> bytes:
        """The file's bytes, which are never cached."""
        return self.store.read(self.record.files[role])
