"""Digests of the user's own modules. They are found and parsed, and never imported."""

import ast
import functools
import importlib.machinery
import importlib.util
import json
import os
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from densefeed.study.digests import Digest, digest_of_text


class _Module(NamedTuple):
    digest: Digest
    imports: list[str]


_parsed: dict[Path, _Module] = {}


def code_digests(targets: Iterable[str]) -> dict[str, Digest]:
    """Digests of the user's modules that `targets` name or import, keyed by "code/NAME".

    A digest is of the syntax tree, so comments, docstrings and formatting do not change it.
    """
    digests: dict[str, Digest] = {}
    waiting = list(targets)
    seen = set[str]()
    while waiting:
        if (dotted := waiting.pop()) in seen:
            continue
        seen.add(dotted)
        for name, file in _module_files(dotted):
            if name not in digests:
                # Python keeps running the code that it has imported, even if the file is edited.
                if name not in sys.modules or file not in _parsed:
                    _parsed[file] = _parse(name, file)
                digests[name] = _parsed[file].digest
                waiting += _parsed[file].imports
    return {f"code/{name}": digests[name] for name in sorted(digests)}


def _module_files(dotted: str) -> Iterator[tuple[str, Path]]:
    """The name and file of each user module that runs when `dotted` is imported."""
    name, *rest = dotted.split(".")
    if name == "densefeed" or name in sys.stdlib_module_names or not name.isidentifier():
        return
    try:  # for a top-level name, neither call imports anything
        spec = importlib.util.find_spec(name)
    except ValueError:  # a module that was made in memory
        return
    spec = spec or importlib.machinery.PathFinder.find_spec(name, [os.getcwd()])
    if not spec:
        return
    files = [Path(spec.origin)] if spec.origin else []
    folders = list(map(Path, spec.submodule_search_locations or ()))
    if not all(_is_user_code(name, location) for location in (*files, *folders)):
        return
    for part in (*rest, ""):  # each pass yields one module, and then moves down to `part`
        if file := next((f for f in files if f.suffix == ".py" and f.is_file()), None):
            yield name, file
        name = f"{name}.{part}"
        folders = [folder / part for folder in folders]
        files = [file for f in folders for file in (f / "__init__.py", Path(f"{f}.py"))]


def _is_user_code(package: str, location: Path) -> bool:
    """Installed packages are not user code, unless pip built them from a folder or repository."""
    installed = (folder for folder in _library_folders() if location.is_relative_to(folder))
    return all(package in _built_from_source(folder) for folder in installed)


@functools.cache
def _library_folders() -> set[str]:
    named = (path for path in sys.path if Path(path).name in ("site-packages", "dist-packages"))
    usual = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
    return {*named, *usual, site.getusersitepackages()}


@functools.cache
def _built_from_source(folder: str) -> set[str]:
    names = set()
    for package in metadata.distributions(path=[folder]):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        by_conda = "conda" in (package.read_text("INSTALLER") or "")
        if ("dir_info" in origin or "vcs_info" in origin) and not by_conda:
            names |= {file.parts[0].removesuffix(".py") for file in package.files or ()}
    return names


def _parse(name: str, file: Path) -> _Module:
    try:
        modified = file.stat().st_mtime
        with warnings.catch_warnings(action="ignore"):  # importing shows the warnings
            tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # importing reports the error
        return _Module(Digest("unreadable"), [])
    package = name.split(".") if file.name == "__init__.py" else name.split(".")[:-1]
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            if node.module:
                start.append(node.module)
            imports += [".".join([*start, alias.name]) for alias in node.names]
    return _Module(Digest(digest_of_text(ascii(_structure(tree))), modified), imports)


def _structure(node: Any) -> Any:
    """A syntax tree as plain values, without docstrings. `ast.dump` varies between Pythons."""
    if isinstance(node, list):
        return [_structure(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, _structure(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, value) for name, value in fields if value]


def _is_docstring(node: Any) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)
