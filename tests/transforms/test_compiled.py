"""Compiled code is kept by what it was made from, and is never served for anything else."""

import importlib
import shutil
import sys
import tempfile
import warnings

import numba
import numpy as np
import pytest

from densefeed import DataWarning
from densefeed.compiled import announce_compiling

CALLEE = """
from densefeed.compiled import kernel
@kernel
def shifted(x):
    return x + 1
def describe():
    return "no kernel reads this"
"""
CALLER = """
import {name}_constants as constants
from {name}_callee import shifted
from {name}_constants import TABLE
from densefeed.compiled import kernel
@kernel
def total(x):
    return shifted(x) * constants.FACTOR + TABLE[0]
"""
CONSTANTS = "import numpy as np\nFACTOR = 10\nTABLE = np.array([3, 4])\nUNREAD = 5\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Imports the kernels afresh from a new folder, as a new run would, after an edit to them."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "numba"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sources = {"callee": CALLEE, "caller": CALLER.format(name="toy"), "constants": CONSTANTS}

    def run(old="", new="", folder="site"):
        (site := tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.syspath_prepend(site)
        for name, text in sources.items():
            path, text = site / f"toy_{name}.py", text.replace(old, new)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
            sys.modules.pop(f"toy_{name}", None)
        return importlib.import_module("toy_caller").total

    yield run
    for name in sources:
        sys.modules.pop(f"toy_{name}", None)


def result_and_hits(total, x=1):
    return total(x), total.stats.cache_hits.total()


@pytest.mark.parametrize(
    ("old", "new", "expected"), [("x + 1", "x + 2", 33), ("= 10", "= 20", 43), ("[3,", "[7,", 27)]
)
def test_a_change_in_another_file_is_compiled(install, old, new, expected):
    assert result_and_hits(install()) == (23, 0)
    assert result_and_hits(install(old, new)) == (expected, 0)
    assert result_and_hits(install()) == (23, 1)


def test_compiling_is_announced_once_and_loading_is_silent(install, capsys):
    for expected in (1, 0):
        announce_compiling.cache_clear()
        assert install()(1) == 23  # it compiles two kernels
        assert capsys.readouterr().err.count("This happens once") == expected
    announce_compiling()


def test_other_checkouts_and_other_edits_share_one_compile(install, tmp_path, monkeypatch):
    install()(1)
    monkeypatch.setenv("DENSEFEED_CACHE", str(tmp_path / "fresh"))
    assert result_and_hits(install(folder="elsewhere")) == (23, 1)
    assert result_and_hits(install("UNREAD = 5", "UNREAD = 6")) == (23, 1)
    assert result_and_hits(install("no kernel", "nothing")) == (23, 1)


@pytest.mark.parametrize("setting", ["OPT", "BOUNDSCHECK", "cpu"])
def test_code_for_other_settings_or_another_cpu_is_not_served(install, monkeypatch, setting):
    def shifted():
        install()
        return sys.modules["toy_callee"].shifted

    numba.njit(lambda: 0)()  # numba starts with the true settings, which later tests need
    with monkeypatch.context() as patch:
        if setting == "cpu":
            patch.setattr("numba.core.codegen.CPUCodegen.magic_tuple", lambda _: ("another",))
        else:
            old = getattr(numba.config, setting)
            patch.setattr(numba.config, setting, 1 if old is None else type(old)(int(not old)))
        assert [result_and_hits(shifted()) for _ in range(2)] == [(2, 0), (2, 1)]
    assert result_and_hits(shifted()) == (2, 0)


def test_jobs_that_compile_different_signatures_at_once_keep_them_apart(install, monkeypatch):
    with monkeypatch.context() as patch:  # neither sees what the other has written
        patch.setattr("numba.core.caching.IndexDataCacheFile._load_index", lambda _: {})
        install()(1), install()(0.5)
    assert result_and_hits(install(), 1) == (23, 1)
    assert result_and_hits(install(), 0.5) == (18, 1)


def test_a_truncated_entry_is_compiled_again(install, tmp_path):
    install()(1)
    for path in (tmp_path / "numba").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:20])
    assert [result_and_hits(install()) for _ in range(2)] == [(23, 0), (23, 1)]


def test_a_users_own_function_is_cached_as_numba_does(install, tmp_path):
    own = "from numba import njit\nkernel = njit(cache=True)"
    assert install("from densefeed.compiled import kernel", own)(np.int64(1)) == 23
    assert [path.name[:5] for path in (tmp_path / "numba").iterdir()] == ["site_"]


def test_with_no_writable_folder_kernels_are_kept_in_a_private_one(install, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / "file" / name))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [result_and_hits(install()) for _ in range(2)] == [(23, 0), (23, 1)]
    assert [warning.category for warning in caught] == [DataWarning]
    (private,) = temporary.iterdir()
    assert private.stat().st_mode & 0o777 == 0o700 and list(private.rglob("*.nbc"))
    shutil.rmtree(private)
    assert install()(1) == 23
    assert private.stat().st_mode & 0o777 == 0o700
