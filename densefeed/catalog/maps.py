"""The further maps that `dataset.maps` names, and where each sample's file is."""

import dataclasses
import functools
import math
import numbers
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from densefeed.errors import suggest, warn
from densefeed.formats.rasters import MAP_SUFFIXES, decode_map
from densefeed.loading.files import Role
from densefeed.samples import Record
from densefeed.settings import Count, SettingError, check_fields
from densefeed.storage.store import Store
from densefeed.storage.tree import Tree
from densefeed.storage.urls import split_url

_TAKEN = re.compile(
    # Our batch keys, a manifest's own columns, and its other names for roles.
    r"id|epoch|position|is_.*|images?|label|flow|valid|padding|transform|source_size|input|data"
    r"|classWeight|image_strong|strong_box|partner_.*|step|split|scene|mask|occluded"
)
_EXAMPLE = "'+dataset.maps.depth={resample:bilinear,fill:nan}'"


@dataclass(frozen=True)
class MapSetting:
    """One entry of `dataset.maps`; docs/image-files.md describes the fields."""

    folder: str | None = None
    suffix: str = ""
    resample: Literal["nearest", "bilinear"] = "nearest"
    fill: Any = 0
    dtype: Literal["float32", "uint8", "int32", "int64"] = "float32"
    channels: Count = 1
    instances: bool = False
    needed: Literal["labelled", "all", "some"] = "labelled"

    def __post_init__(self) -> None:
        check_fields(self)
        vars(self)["suffix"] = re.sub(f"(?i){MAP_SUFFIXES}$", "", self.suffix)
        if self.folder and split_url(self.folder):
            raise SettingError("", "folder", "is a URL, but must be a path from the root.")
        floats, fill = self.dtype == "float32", self.fill
        limits: Any = np.finfo(np.float32) if floats else np.iinfo(np.dtype(self.dtype))
        if floats and str(fill).lower() == "nan":  # which YAML reads as text
            vars(self)["fill"] = math.nan
        elif isinstance(fill, bool) or not isinstance(fill, numbers.Real):
            raise SettingError("", "fill", f"is {fill!r}, but must be a number.")
        elif not float(limits.min) <= self.fill <= float(limits.max) or (fill % 1 and not floats):
            raise SettingError("", "fill", f"is {fill}, which {self.dtype} cannot hold.")
        else:
            vars(self)["fill"] = np.dtype(self.dtype).type(self.fill).item()
        if self.resample == "bilinear" and not floats:
            raise SettingError("", "resample", "is bilinear, which needs the dtype float32.")
        if self.instances and self.dtype not in ("int32", "int64"):
            raise SettingError("", "instances", "is true, which needs the dtype int32 or int64.")

    def role(self, name: str) -> Role:
        arguments = (name, self.dtype, self.channels, self.fill)
        own = f"dataset.maps.{name}"
        unless = f"{own}.needed=some (or if they lie elsewhere, {own}.folder)"
        return Role(decode_map, arguments, needed=self.needed, unless=unless)

    def describe(self) -> str:
        """What a batch's values mean, wherever the files are."""
        ids = " instance ids" * self.instances
        return f"{self.channels} x {self.dtype}{ids}, {self.resample}, fill {self.fill}"


Maps: TypeAlias = Mapping[str, MapSetting]


def parse_maps(given: Mapping[str, Any], owner: str) -> Maps:
    """An entry of null is left out."""
    maps, known = {}, [field.name for field in dataclasses.fields(MapSetting)]
    for name, entry in given.items():
        if entry is None:
            continue
        if not name.isidentifier() or _TAKEN.fullmatch(name):
            problem = "is taken, or is no plain word. Give the map another name, and its folder."
            raise SettingError(owner, f"maps.{name}", problem)
        if not isinstance(entry, Mapping):
            raise SettingError(owner, f"maps.{name}", f"is {entry!r}. Write it as {_EXAMPLE}.")
        for key in entry.keys() - set(known):
            problem = f"is not a setting. {suggest(key, known)}"
            raise SettingError(owner, f"maps.{name}.{key}", problem)
        entry = {key: value for key, value in entry.items() if value is not None}
        if entry.get("instances"):
            entry.setdefault("dtype", "int64")
        try:
            maps[name] = MapSetting(**entry)
        except SettingError as error:
            raise SettingError(owner, f"maps.{name}.{error.field}", error.problem) from None
    return maps


class MapTree(Tree):
    """A tree whose listings leave the maps out, so that a reader takes none for a photo."""

    def __init__(self, store: Store, maps: Maps) -> None:
        super().__init__(store)
        self._maps, self._whole = maps, Tree(store)
        self._whole.rivals = self.rivals
        self._own_folders = {_folder(name, m) for name, m in maps.items() if not m.suffix}
        suffixes = "|".join(re.escape(m.suffix) for m in maps.values() if m.suffix)
        self._own_names = suffixes and re.compile(f".+(?:{suffixes}){MAP_SUFFIXES}")

    def folders(self, folder: str = "") -> list[str]:
        return [name for name in super().folders(folder) if name not in self._own_folders]

    def match(self, folder: str, pattern: str) -> Iterator[re.Match[str]]:
        matches, own = super().match(folder, pattern), self._own_names
        return (match for match in matches if not own.fullmatch(match[0])) if own else matches

    def with_maps(self, records: Iterable[Record], labelled: bool) -> Iterable[Record]:
        """The records with their maps, even those whose file is absent: the index reports it."""
        for name, setting in self._maps.items():
            if labelled or setting.needed == "all":
                records = self._with_map(records, name, setting)
        return records

    def _with_map(self, records: Iterable[Record], name: str, m: MapSetting) -> Iterator[Record]:
        files_in = functools.cache(
            lambda folder: self._whole.by_stem(folder, re.escape(m.suffix) + MAP_SUFFIXES)
        )
        places_for = functools.cache(lambda folder: _places(folder, _folder(name, m), m.suffix))
        any_found, record = False, None
        for record in records:
            folder, file = posixpath.split(next(iter(record.files.values())))
            stems = (posixpath.splitext(file)[0], posixpath.basename(record.id))
            held = [files for files in map(files_in, places_for(folder)) if files]
            found = [files[stem] for files in held for stem in stems if stem in files]
            if others := set(found) - set(found[:1]):
                self.rivals[found[0]] = min(others)
            any_found = any_found or bool(found)
            if not found and m.needed != "some":
                like = next(iter(held[0].values())) if held else f"{places_for(folder)[0]}/a.png"
                file = stems[0] + m.suffix + posixpath.splitext(like)[1]
                found = [posixpath.join(posixpath.dirname(like), file)]
            yield record._replace(files=record.files | {name: found[0]}) if found else record
        if record and m.needed == "some" and not any_found:
            warn(
                f"No sample in {self.root} has a file for the map {name}, so all of it is its fill."
                f" If there are such files, see to dataset.maps.{name}.folder and its suffix."
            )


def _folder(name: str, setting: MapSetting) -> str:
    return posixpath.normpath((setting.folder or name).replace("\\", "/"))


def _places(photos: str, own: str, suffix: str) -> list[str]:
    """The folders in which the maps of the folder `photos` may lie, the likeliest first."""
    parts = photos.split("/") if photos else []
    swapped = ["/".join([*parts[:n], own, *parts[n + 1 :]]) for n in range(len(parts))]
    places = [*swapped, "/".join([own, *parts]), "/".join([*parts, own]), *[photos] * bool(suffix)]
    return list(dict.fromkeys(places))
