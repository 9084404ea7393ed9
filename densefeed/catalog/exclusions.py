r"""The list of samples that a user has chosen to leave out. docs/checking.md gives the format.

An optional first line gives the format's version. An id that starts with `#` or `\` is written
after a `\`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from densefeed.errors import ConfigError
from densefeed.storage.folder import is_file, read_file
from densefeed.storage.text import decode_lines
from densefeed.storage.writing import append_bytes

FORMAT_VERSION = 1
_HEADER = "# densefeed exclusion list, version "
# The characters that would end an id or its line, and those that UTF-8 cannot encode.
_UNWRITABLE = re.compile(r"[\t-\r\x1c-\x1e\x85\u2028\u2029\ud800-\udfff]")


def listed_name(sample_id: str) -> str:
    r"""An id as it is written in an exclusion list. For example, a tab becomes `\x09`."""

    def code(found: re.Match[str]) -> str:
        number = ord(found[0])
        return f"\\x{number:02x}" if number < 256 else f"\\u{number:04x}"

    return _UNWRITABLE.sub(code, sample_id.strip())


def read_exclusions(exclude: str | Path | Sequence[str] | None) -> set[str]:
    if not isinstance(exclude, str | Path):
        return set(map(listed_name, exclude or ()))
    path = Path(exclude).expanduser()
    if not is_file(path):
        raise ConfigError(
            f"dataset.exclude is {exclude}, which is not a file. Give a file with one id a line,"
            " or a list such as 'dataset.exclude=[id1,id2]'."
        )
    lines = [line for _, line in decode_lines(read_file(path), path)]
    version = lines[0].removeprefix(_HEADER) if lines else ""
    if version.isdecimal() and lines[0] != version and int(version) > FORMAT_VERSION:
        raise ConfigError(f"{path} has format version {version}. Upgrade densefeed to read it.")
    names = (line.split("\t")[0].strip() for line in lines if not line.startswith("#"))
    return {name.removeprefix("\\") for name in names}


def add_exclusions(path: Path, reasons: Mapping[str, str]) -> int:
    """Append the ids that the list at `path` lacks, each with its reason. Returns how many."""
    path = path.expanduser()
    old = read_file(path) if is_file(path) else b""
    listed = read_exclusions(path) if old else set()
    lines = [
        f"{_escaped(name)}\t{' '.join(reason.split())}\n"
        for name, reason in reasons.items()
        if name not in listed
    ]
    if not old:
        start = f"{_HEADER}{FORMAT_VERSION}\n"
    else:
        start = "\n" if lines and not old.endswith(b"\n") else ""
    try:
        append_bytes(path, "".join([start, *lines]).encode(errors="replace"))
    except OSError as error:
        raise ConfigError(
            f"command.exclude_file is {path}, which cannot be written: {error.strerror}. Name a"
            " file in a folder that you can write to."
        ) from None
    return len(lines)


def _escaped(name: str) -> str:
    return f"\\{name}" if name.startswith(("#", "\\")) else name
