"""Parses `dataset.maps`, and finds each sample's file for each of these further maps."""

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
    # The keys of a batch, and the column names that a manifest reserves.
    r"id|epoch|position|is_.*|images?|label|flow|valid|padding|transform|source_size|input|data"
    r"|classWeight|image_strong|strong_box|partner_.*|step|split|scene|mask|occluded"
)
_EXAMPLE = "'+dataset.maps.depth={resample:bilinear,fill:nan}'"


@dataclass(frozen=True)
class MapSetting:
    """One entry of `dataset.maps`.

    A `val_dataset` or a mixture's part that names no maps inherits `dataset.maps`. Maps of the same
    name must agree on all fields but `folder`, `suffix` and `needed`. `label_stride` does not apply
    to maps.

    Attributes:
        folder: The files' folder, by default the map's name. It replaces one folder of the image's
            path, or comes before or after all of them.
        suffix: The text that a file's name adds to its image's name or its sample's id. With a
            suffix, the file may also lie beside the image.
        resample: How the map is resampled. Next to a pixel that holds the fill, "bilinear" falls
            back to the nearest value.
        fill: The value of padding, and of a file's NaN, infinite and no-data values.
        dtype: The default is int64 for instances. A value that the type cannot hold is an error.
        channels: The number of channels in each file. An array may have them first or last.
        instances: Whether positive values other than the fill are object ids. A mixing step then
            raises the partner's ids above the sample's own.
        needed: Which samples must have a file. With "some", a sample without one gets the fill.
            Unless this is "all", unlabelled test batches lack the key, and other unlabelled rows
            hold the fill.
    """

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
        if floats and str(fill).lower() == "nan":  # YAML reads nan as text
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
        setting = f"dataset.maps.{name}"
        unless = f"{setting}.needed=some (or if they lie elsewhere, {setting}.folder)"
        return Role(decode_map, arguments, needed=self.needed, unless=unless)

    def describe(self) -> str:
        """A description of the map's values in a batch. It leaves out where the files are."""
        ids = " instance ids" if self.instances else ""
        return f"{self.channels} x {self.dtype}{ids}, {self.resample}, fill {self.fill}"


Maps: TypeAlias = Mapping[str, MapSetting]


def parse_maps(given: Mapping[str, Any], owner: str) -> Maps:
    """Validate the entries of `dataset.maps`. An entry that is null is left out."""
    maps, known = {}, [field.name for field in dataclasses.fields(MapSetting)]
    for name, entry in given.items():
        if entry is None:
            continue
        if not name.isidentifier() or _TAKEN.fullmatch(name):
            problem = "is taken, or is not a plain word. Rename the map, and set its folder."
            raise SettingError(owner, f"maps.{name}", problem)
        if not isinstance(entry, Mapping):
            raise SettingError(owner, f"maps.{name}", f"is {entry!r}. Write it as {_EXAMPLE}.")
        for key in entry:
            if key not in known:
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
    """A tree that hides the maps' files, so that a reader does not mistake them for images."""

    def __init__(self, store: Store, maps: Maps) -> None:
        super().__init__(store)
        self._maps, self._whole = maps, Tree(store)
        self._whole.rivals = self.rivals
        self._map_folders = {_folder(name, m) for name, m in maps.items() if not m.suffix}
        suffixes = "|".join(re.escape(m.suffix) for m in maps.values() if m.suffix)
        self._map_name = re.compile(f".+(?:{suffixes}){MAP_SUFFIXES}") if suffixes else None

    def folders(self, folder: str = "") -> list[str]:
        return [name for name in super().folders(folder) if name not in self._map_folders]

    def match(self, folder: str, pattern: str) -> Iterator[re.Match[str]]:
        matches, hidden = super().match(folder, pattern), self._map_name
        return (match for match in matches if not hidden.fullmatch(match[0])) if hidden else matches

    def with_maps(self, records: Iterable[Record], labelled: bool) -> Iterable[Record]:
        """Add the maps' paths to the records. An absent file gets its likely path, for errors."""
        for name, setting in self._maps.items():
            if labelled or setting.needed == "all":
                records = self._with_map(records, name, setting)
        return records

    def _with_map(self, records: Iterable[Record], name: str, m: MapSetting) -> Iterator[Record]:
        files_in = functools.cache(
            lambda folder: self._whole.by_stem(folder, re.escape(m.suffix) + MAP_SUFFIXES)
        )
        folders_for = functools.cache(lambda folder: _folders(folder, _folder(name, m), m.suffix))
        any_found, record = False, None
        for record in records:
            folder, file = posixpath.split(next(iter(record.files.values())))
            stems = (posixpath.splitext(file)[0], posixpath.basename(record.id))
            held = [files for files in map(files_in, folders_for(folder)) if files]
            found = [files[stem] for files in held for stem in stems if stem in files]
            if others := set(found) - set(found[:1]):
                self.rivals[found[0]] = min(others)
            any_found = any_found or bool(found)
            if not found and m.needed != "some":
                # The likely path has the folder and the extension of another file of this map.
                like = next(iter(held[0].values())) if held else f"{folders_for(folder)[0]}/a.png"
                file = stems[0] + m.suffix + posixpath.splitext(like)[1]
                found = [posixpath.join(posixpath.dirname(like), file)]
            yield record._replace(files=record.files | {name: found[0]}) if found else record
        if record and m.needed == "some" and not any_found:
            warn(
                f"No sample in {self.root} has a file for the map {name}, so all of it is its fill."
                f" If there are such files, correct dataset.maps.{name}.folder and its suffix."
            )


def _folder(name: str, setting: MapSetting) -> str:
    return posixpath.normpath((setting.folder or name).replace("\\", "/"))


def _folders(images: str, name: str, suffix: str) -> list[str]:
    """Where the maps' folder `name` may be, relative to the folder `images`, likeliest first."""
    parts = images.split("/") if images else []
    folders = ["/".join([*parts[:n], name, *parts[n + 1 :]]) for n in range(len(parts))]
    folders += ["/".join([name, *parts]), "/".join([*parts, name])]
    if suffix:  # a suffix lets the maps lie beside the images
        folders.append(images)
    return list(dict.fromkeys(folders))
