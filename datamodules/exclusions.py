"""The list of samples that a user has chosen to leave out. docs/checking.md gives the format."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from densefeed.errors import ConfigError
from densefeed.formats.files import read_lines, write_bytes

FORMAT_VERSION = 1
_HEADER = "# densefeed exclusion list, version "


def exclusion_name(sample_id: str, split: str) -> str:
    """How a list names a sample. Test sets often reuse the ids of the labelled ones."""
    return f"test:{sample_id}" if split == "test" else sample_id


def read_exclusions(exclude: str | Path | Sequence[str] | None) -> set[str]:
    if not isinstance(exclude, str | Path):
        return set(exclude or ())
    path = Path(exclude).expanduser()
    if not path.is_file():
        raise ConfigError(
            f"dataset.exclude is {exclude}, which is not a file. Give a file with one id a line,"
            " or a list such as dataset.exclude=[id1,id2]."
        )
    lines = [line for _, line in read_lines(path)]
    version = lines[0].removeprefix(_HEADER) if lines else ""
    if version.isdecimal() and lines[0] != version and int(version) > FORMAT_VERSION:
        raise ConfigError(f"{path} has format version {version}. Upgrade densefeed to read it.")
    return {line.split("\t")[0].strip() for line in lines if not line.startswith("#")}


def write_exclusions(path: Path, reasons: Mapping[str, str]) -> None:
    """Add ids, each with its reason, to the list at `path`. What it holds already stays."""
    old = [line for _, line in read_lines(path)] if path.exists() else []
    listed = read_exclusions(path) if old else set()
    new = [f"{name}\t{' '.join(why.split())}" for name, why in reasons.items() if name not in listed]
    lines = (old or [f"{_HEADER}{FORMAT_VERSION}"]) + new
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode(errors="replace"))
