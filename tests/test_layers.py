"""Imports point one way."""

import ast
from pathlib import Path

import densefeed

LAYERS = [
    {"errors", "samples", "compiled", "user_cache", "settings"},
    {"formats"},
    {"loading", "transforms", "metrics", "study"},
    {"datamodules"},
    {"models", "checks", "reports", "config"},
    {"pictures"},
    {"commands"},
    {"cli", "__init__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}


def imports():
    """Each part of the package, with a module that it imports."""
    for part in HEIGHT:
        place = Path(densefeed.__file__).parent / part
        for file in place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.ImportFrom):
                    yield part, node.module.split(".")
                elif isinstance(node, ast.Import):
                    yield from ((part, alias.name.split(".")) for alias in node.names)


def test_no_part_imports_from_above_or_beside_itself():
    links = {(part, module[1]) for part, module in imports() if module[0] == "densefeed"}
    assert not {(a, b) for a, b in links if a != b and 0 < HEIGHT[b] >= HEIGHT[a]}


def test_only_the_command_line_knows_hydra():
    users = {part for part, module in imports() if module[0] in ("hydra", "omegaconf")}
    assert users == {"cli", "commands", "config"}
