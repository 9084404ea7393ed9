"""MkDocs hooks: the pages that come from the code, and those that lie above docs/."""

import importlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

from densefeed.cli import listing
from densefeed.config.options import config_text

_REPOSITORY = Path(__file__).parent.parent
_ABOVE = {"index.md": "README.md"} | {n: n for n in ("CHANGELOG.md", "CONTRIBUTING.md", "LICENSE")}
_PUBLIC = (
    *("", ".datamodules", ".transforms", ".transforms.lidar"),
    *(".metrics", ".formats", ".huggingface"),
)


def on_files(files: Files, config: Any) -> Files:
    pages = {page: (_REPOSITORY / name).read_text("utf-8") for page, name in _ABOVE.items()}
    pages |= {"options.md": "\n\n".join(_options()), "api.md": "\n\n".join(_api())}
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """In the site, all pages lie side by side."""
    return re.sub(r"\]\((docs|\.\.)/", "](", markdown).replace("](README.md", "](index.md")


def _api() -> Iterator[str]:
    yield "# Python API"
    shown: set[type] = set()
    for module in (importlib.import_module(f"densefeed{name}") for name in _PUBLIC):
        yield f"## `{module.__name__}`\n\n{module.__doc__}"
        for name in module.__all__:
            member = getattr(module, name)
            options = "{}" if _has_text(member) else "{show_if_no_docstring: true, members: false}"
            yield f"::: {module.__name__}.{name}\n    options: {options}"
            # A dataset's settings are documented on a class that it inherits.
            for base in getattr(member, "__mro__", ())[1:]:
                if base.__name__.endswith("Settings") and _has_text(base) and base not in shown:
                    shown.add(base)
                    path = f"{base.__module__}.{base.__name__}"
                    yield f"::: {path}\n    options: {{heading_level: 4, members: false}}"


def _has_text(member: Any) -> bool:
    """A dataclass with no docstring has its signature as one."""
    signature = f"{getattr(member, '__name__', '')}("
    return not (member.__doc__ or signature).startswith(signature)


def _options() -> Iterator[str]:
    yield "# Every option and setting"
    yield "`densefeed --list` prints the first three parts. [Settings](settings.md) has the rules."
    for title, entries in (
        ("Datasets", listing.datasets()),
        ("Experiments", listing.experiments()),
    ):
        yield f"## {title}"
        rows = ((f"`{name}`", ", ".join(tasks), about) for name, tasks, about in entries)
        yield _table(("name", "task", ""), rows)
    yield "## Steps"
    for name, tasks, about in listing.steps():
        yield f"### `aug.{name}`\n\n{about} For {' and '.join(tasks)}."
        rows = ((f"`{n}`", f"`{value}`", *rest) for n, value, *rest in listing.parameters(name))
        yield _table(("parameter", "default", "takes", ""), rows)
    yield f"## Values and their defaults\n\n```yaml\n{config_text('config')}```"
    for group in sorted({path.parent for path in _REPOSITORY.glob("conf/*/*.yaml")}):
        yield f"## `{group.name}=`"
        for path in sorted(group.glob("[!_]*.yaml")):
            yield f"`{group.name}={path.stem}`\n\n```yaml\n{path.read_text('utf-8')}```"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
