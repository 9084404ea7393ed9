"""Imports point one way."""

import ast
from pathlib import Path

from pytorch_lightning import LightningDataModule

import densefeed
from densefeed.datamodules import DataModule, Reader, SyntheticFlowDataModule

LAYERS = [
    {"conf", "errors", "extras", "fingerprint", "hooks", "samples", "user_cache", "settings"}
    | {"walk"},
    {"storage", "terminal"},
    {"compiled"},
    {"formats"},
    {"loading", "transforms", "metrics", "inference"},
    {"reader"},
    {"catalog"},
    {"datamodules"},
    {"models", "checks", "config", "huggingface"},
    {"pictures"},
    {"study"},
    {"training"},
    {"commands"},
    {"cli", "__init__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}


def imports():
    """Each part of the package, with a module that it imports.

    A task object supplies its checks, pictures and model, which it imports when they are asked for.
    """
    for part in HEIGHT:
        place = Path(densefeed.__file__).parent / part
        for file in place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
            tree = ast.parse(file.read_bytes())
            for node in tree.body if file.name == "task.py" else ast.walk(tree):
                if isinstance(node, ast.ImportFrom):
                    module = node.module.split(".")
                    yield from ((part, [*module, alias.name]) for alias in node.names)
                elif isinstance(node, ast.Import):
                    yield from ((part, alias.name.split(".")) for alias in node.names)


def test_no_part_imports_from_above_or_beside_itself():
    ours = {(part, *module[1:]) for part, module in imports() if module[0] == "densefeed"}
    links = {link[:2] for link in ours}
    assert not {(a, b) for a, b in links if a != b and 0 < HEIGHT[b] >= HEIGHT[a]}


def test_only_the_command_line_knows_hydra():
    users = {part for part, module in imports() if module[0] in ("hydra", "omegaconf")}
    assert users == {"cli", "config", "study", "training"}


def nodes(*parts):
    """Each syntax node of those parts of the package, with its file's path in the package."""
    package = Path(densefeed.__file__).parent
    for part in parts:
        place = package / part
        for file in place.rglob("*.py") if place.is_dir() else [place.with_suffix(".py")]:
            name = file.relative_to(package).as_posix()
            yield from ((name, node) for node in ast.walk(ast.parse(file.read_bytes())))


def private_members():
    """Those of our DataModules: their methods, and what those assign to."""
    classes, members = [DataModule], set()
    while classes:
        cls = classes.pop()
        classes += cls.__subclasses__()
        for base in (b for b in cls.__mro__ if b.__module__.startswith("densefeed.")):
            members |= vars(base).keys()
    members |= vars(SyntheticFlowDataModule()).keys() - vars(LightningDataModule()).keys()
    return {name for name in members if name.startswith("_") and not name.startswith("__")}


def test_a_datamodules_private_members_are_its_own():
    private = private_members()
    assert {"_top_level", "_tracker", "_cache"} <= private
    uses = {
        (file, node.attr)
        for file, node in nodes(*HEIGHT.keys() - {"datamodules", "compiled"})
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and getattr(node.value, "id", "") != "self"
    }
    assert not uses


def test_our_datasets_use_no_private_member():
    private = private_members()
    readers = {
        "datamodules/" + cls.reader_class.__module__.split(".", 2)[2].replace(".", "/") + ".py"
        for cls in vars(densefeed.datamodules).values()
        if isinstance(getattr(cls, "reader_class", None), type)
        and cls.reader_class.labelled_records is not Reader.labelled_records
    }
    assert len(readers) >= 20
    for file, node in nodes("datamodules"):
        if file in readers:
            name = getattr(node, "attr", None) or getattr(node, "name", None)
            assert name not in {*private, "mode", "aug", "trainer"}, file


FILE_ACCESS = {
    *("open", "stat", "lstat", "scandir", "listdir", "iterdir", "glob", "rglob", "readlink"),
    *("exists", "lexists", "is_file", "is_dir", "isfile", "isdir", "islink", "getsize", "realpath"),
    *("read_bytes", "read_text", "write_bytes", "write_text", "mkdir", "unlink", "rmtree"),
    *("imread", "imwrite", "fromfile", "tofile", "memmap", "loadtxt"),
}
CACHES = {
    "loading/disk_cache.py",
    *(
        "loading/cores.py",
        "loading/shared_memory.py",
        "loading/threads.py",
        "loading/worker_process.py",
    ),  # they open the system's own files
    *("datamodules/lidar/database.py", "commands/cache.py"),
    "datamodules/segmentation/stitching.py",  # it keeps the parts of predictions
    "formats/tiff_windows.py",  # it calls imwrite on a buffer
}


def test_only_the_store_and_the_caches_touch_a_datasets_files():
    # The others keep a run's own folder, the configs, and the compiled kernels.
    of_a_run = {
        "cli",
        "__init__",
        "commands",
        "config",
        "training",
        "huggingface",
        "study",
        "compiled",
        "user_cache",
    }
    data_commands = ("check", "inspect", "benchmark", "cache")
    data_commands = (f"commands/{name}" for name in data_commands)
    touching = set()
    for file, node in nodes(*HEIGHT.keys() - of_a_run - {"storage"}, *data_commands):
        called = getattr(node, "func", None)
        method = getattr(called, "attr", None)
        # PyAV is given a file object that reads through the store.
        in_memory = method == "open" and any(
            text in ast.unparse(node) for text in ("BytesIO", "av.open(file,")
        )
        if getattr(called, "id", None) == "open" or (method in FILE_ACCESS and not in_memory):
            touching.add(file)
    assert touching == CACHES


def test_catalogs_and_loaders_know_no_lightning():
    users = {part for part, module in imports() if "lightning" in module[0]}
    assert not users & {"storage", "formats", "loading", "reader", "catalog", "transforms"}


def test_within_the_datamodules_only_a_task_object_imports_late():
    late = {
        file
        for file, function in nodes("datamodules")
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("densefeed")
    }
    assert late == {"datamodules/task.py"}
