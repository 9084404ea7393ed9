"""Reads the docstrings, fields and constants of our classes from their source files.

Importing a class would import torch and numba, which is too slow for tab completion.
"""

import ast
import functools
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_PACKAGES = ("densefeed.datamodules.", "densefeed.transforms.")


@dataclass(frozen=True)
class Declared:
    """The description of a class. Its constants, such as `task`, can be read as attributes.

    Attributes:
        about: The first paragraph of its docstring, or else of its module's.
        fields: The names of its dataclass fields, in order.
    """

    about: str
    fields: tuple[str, ...]
    constants: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        try:
            return self.constants[name]
        except KeyError:
            raise AttributeError(name) from None


_FOREIGN = Declared("", (), {})


@functools.cache
def declared(target: str) -> Declared:
    """Describe the class that a `_target_` names. The result is empty for a user's class."""
    if not target.startswith(_PACKAGES):
        return _FOREIGN
    module, _, name = target.rpartition(".")
    source = _source(module)
    for node in source.body:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return declared(f"{node.module}.{alias.name}")
        elif isinstance(node, ast.ClassDef) and node.name == name:
            about = ast.get_docstring(node) or ast.get_docstring(source) or ""
            return Declared(" ".join(about.split("\n\n")[0].split()), *_members(node, module))
    return _FOREIGN


def _members(cls: ast.ClassDef, module: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    fields, constants = list[str](), dict[str, Any]()
    for base in reversed(cls.bases):
        inherited = declared(f"{module}.{ast.unparse(base).partition('[')[0]}")
        fields += inherited.fields
        constants |= inherited.constants
    for node in cls.body:
        if isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation):
            fields.append(ast.unparse(node.target))
        elif isinstance(node, ast.AnnAssign | ast.Assign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            with suppress(ValueError):  # the value is not a literal
                constants[ast.unparse(target)] = ast.literal_eval(node.value)
    return tuple(dict.fromkeys(fields)), constants


@functools.cache
def _source(module: str) -> ast.Module:
    top, package, *inner = module.split(".")
    spec = find_spec(f"{top}.{package}")  # a deeper name would import the package
    assert spec and spec.origin
    path = Path(spec.origin).parent.joinpath(*inner)
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_bytes() if file.is_file() else "")
