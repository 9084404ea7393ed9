"""The digests of files and of the user's code, and the quick way to a sweep's settings."""

import hashlib
import importlib.util
import os
import sys

import pytest

from densefeed.config.compose import composed
from densefeed.storage.folder import Folder
from densefeed.study import digests
from densefeed.study.composing import Composer, job_settings
from densefeed.study.digests import File, FileDigests
from densefeed.study.source_code import code_digests


@pytest.fixture
def digest(tmp_path):
    """Writes any files that it is given, and returns the digest of the folder's a and b."""

    def of(folder, **contents):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, data in contents.items():
            (tmp_path / folder / name).write_bytes(data)
        files = (File(Folder(str(tmp_path / folder)), name, role=name) for name in "ab")
        return FileDigests(tmp_path / "cache").of(files).value

    return of


def test_a_digest_follows_the_contents_of_files_and_not_their_place(digest):
    assert digest("x", a=b"1", b=b"2") == digest("y", a=b"1", b=b"2") != digest("x", a=b"2", b=b"1")


def test_a_stored_digest_is_a_sha256_of_each_files_sha256(digest):
    parts = b"".join(hashlib.sha256(data).digest()[:16] for data in (b"1", b"2"))
    assert digest("x", a=b"1", b=b"2") == hashlib.sha256(parts).hexdigest()[:16]


def test_an_edit_anywhere_in_a_large_file_is_noticed_though_size_and_time_stay(digest, tmp_path):
    with (tmp_path / "a").open("wb") as file:
        file.truncate(300_000_000)
    before, times = digest("."), os.stat(tmp_path / "a")
    with (tmp_path / "a").open("r+b") as file:
        file.seek(97_000_000)  # outside the start, the middle and the end that 0.2.0 read
        file.write(b"1")
    os.utime(tmp_path / "a", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert digest(".") != before


def test_only_files_that_have_changed_are_read_again(digest, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_NANOSECONDS", -(10**12))
    first, read, contents = digest("x", a=b"1", b=b"2"), [], digests._contents
    monkeypatch.setattr(digests, "_contents", lambda f: read.append(f.path) or contents(f))
    assert digest("x") == first != digest("x", b=b"22") and read == ["b"]


def test_beyond_the_limit_the_largest_role_is_known_by_its_times(digest, monkeypatch, tmp_path):
    monkeypatch.setattr(digests, "MOST_BYTES", 5)
    first = digest("x", a=b"label", b=b"a large image")
    os.utime(tmp_path / "x/a", (0, 0))
    assert digest("x") == first
    os.utime(tmp_path / "x/b", (0, 0))
    assert digest("x") != first


def test_the_users_modules_are_followed_without_importing_them(tmp_path, monkeypatch):
    files = {
        "lab/__init__.py": "raise SystemExit",
        "lab/nets/unet.py": "import torch, json\nfrom .. import losses\nfrom .blocks import Block",
        "lab/nets/blocks.py": "def f():\n    import lab_extras",
        "lab/losses.py": "import lab.nets.unet, densefeed",
        "lab/unused.py": "",
        "lab_extras.py": "def broken(",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    found = code_digests(["lab.nets.unet.Net", "torch.optim.SGD", "absent.Net"])
    names = [name.removeprefix("code/") for name in found]
    assert names == ["lab", "lab.losses", "lab.nets.blocks", "lab.nets.unet", "lab_extras"]


def test_an_edit_does_not_count_while_the_imported_code_is_still_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab_net.py").write_text("x = 0")
    before = code_digests(["lab_net.Net"])
    (tmp_path / "lab_net.py").write_text("x = False")
    with monkeypatch.context() as patch:
        spec = importlib.util.spec_from_file_location("lab_net", tmp_path / "lab_net.py")
        patch.setitem(sys.modules, "lab_net", importlib.util.module_from_spec(spec))
        assert code_digests(["lab_net.Net"]) == before
    assert code_digests(["lab_net.Net"])["code/lab_net"].value != before["code/lab_net"].value


def test_a_sweeps_settings_are_hydras_own_with_one_composition_for_each_option():
    calls = []
    composer = Composer(lambda words: calls.append(words) or composed(words))
    for aug in ("none", "heavy"):
        for seed, p, without in [(0, 0.5, "null"), (1, 0, "blur"), (2, 1.0, "null")]:
            words = [f"aug={aug}", f"seed={seed}", f"aug.blur.p={p}", f"without={without}"]
            words += ["+model.seed=${seed}", f"+trainer.gradient_clip_val={p}"]
            assert composer.settings(words) == job_settings(composed(words))
    assert len(calls) == 2
