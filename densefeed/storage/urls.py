"""Parses locations that are written as URLs or lists. Nothing here opens a store."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath

from densefeed.errors import ConfigError

LOCATIONS = re.compile(r"(.*[._])?(root|unlabelled|manifest|prediction_dir)")
"""The settings that may name a store."""

_AZURE = "az|azure|abfss?"
_URL = re.compile(rf"(s3a?|gs|{_AZURE}|https?)://?([^/]+)/*(.*)", re.IGNORECASE | re.DOTALL)
# This finds user:password@ and queries. A secret key may hold slashes, and Azure's plain
# container@account is not a secret.
_SECRET = re.compile(
    rf"\b(?:{_AZURE}):/+[^/:]*:.*@|\b(?!(?:{_AZURE}):)\w+://(?:[^/:,]*|[^/:,]*:(?!\d+/)[^,]*)@"
    r"|\w://.*\?[^/]*=",
    re.IGNORECASE,
)


def split_url(location: str) -> tuple[str, str] | None:
    """A URL's scheme and host, and its path. `s3:/bucket`, as `Path` spells it, is accepted too."""
    if not (url := _URL.fullmatch(location)):
        return None
    return f"{url[1].lower()}://{url[2]}", url[3].rstrip("/")


def listed(text: str) -> list[str] | None:
    """The locations in a text such as `[a.zip,b.zip]`. None if it is not a list, or is a path."""
    if not re.fullmatch(r"\[.*\]", text) or os.path.lexists(text):
        return None
    items = re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|((?:\$\{[^}]*\}|[^,])+))""", text[1:-1])
    return [item for groups in items if (item := "".join(groups).strip())]


def shared_folder(locations: Sequence[str]) -> str:
    """The deepest folder that holds all the locations, or "". `commonpath` would break URLs."""
    columns = zip(*(location.split("/") for location in locations), strict=False)
    shared = "/".join(names[0] for names in takewhile(lambda n: len(set(n)) == 1, columns))
    return "" if shared.endswith(":/") else shared


def refuse_credentials(value: object, setting: str) -> None:
    """Refuse a URL with a secret, since settings are saved in logs, summaries and folder names."""
    if _SECRET.search(re.sub(r"(?<=\w\w):/(?!/)", "://", str(value))):
        raise ConfigError(
            f"{setting} has a URL with a user, a password or a query, which would be saved with the"
            " run. Give the plain URL, and the credentials in the environment, as in"
            " $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY; see docs/storage.md."
        )


class UrlPath(PurePosixPath):
    """A path that keeps the two slashes after its scheme."""

    def __str__(self) -> str:
        return re.sub(r"^(\w+):/", r"\1://", super().__str__())
