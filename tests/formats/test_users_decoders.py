"""The caches know a user's decoder by everything of the user's that it calls or reads."""

import os
import subprocess
import sys
import types

import pytest

from densefeed.formats import decode_image
from densefeed.formats.decoders import cache_name

START = "import functools, dataclasses, numpy as np\n"
CASES = {
    "function": "def f(): return {}\ndef decode(d, p): return f()",
    "chain": "def g(): return {} or f()\ndef f(): return g()\ndef decode(d, p): return f()",
    "comprehension": "def f(): return {}\ndef decode(d, p): return [f() for _ in d]",
    "constant": "SCALE = {}\ndef decode(d, p): return SCALE",
    "default": "def decode(d, p, scale={}): return scale",
    "table": "T = np.zeros(5000); T[2500] = {}\ndef decode(d, p): return T",
    "dict": "T = dict(a=[lambda: {}], b=set('abcdef'))\ndef decode(d, p): return T",
    "cached": "@functools.cache\ndef f(): return {}\ndef decode(d, p): return f()",
    "partial": "f = functools.partial(max, {})\ndef decode(d, p): return f(0)",
    "closure": "f = (lambda n: lambda: n)({})\ndef decode(d, p): return f()",
    "method": "class A:\n def f(s): return {}\nclass B(A): ...\ndef decode(d, p): return B().f()",
    "property": "class A:\n @property\n def f(s): return {}\na = A()\ndef decode(d, p): return a.f",
    "instance": "class A: ...\na = A(); a.n = {}; a.me = a\ndef decode(d, p): return a.n",
}


def run(source, space=None):
    exec(START + source, space := space or {"__name__": "mine"})
    return space


@pytest.mark.parametrize("source", CASES.values(), ids=CASES)
def test_a_correction_changes_the_name(source):
    one, again, two = (cache_name(run(source.format(n))["decode"], "a") for n in (1, 1, 2))
    assert one == again != two


@pytest.mark.parametrize(
    "source",
    [
        "import my_helpers\ndef decode(d, p): return my_helpers.f()",
        "def decode(d, p):\n from my_helpers import f\n return f()",
    ],
)
def test_another_module_is_followed_as_far_as_it_is_used(source, monkeypatch):
    def name(used, unused):
        monkeypatch.setitem(sys.modules, "my_helpers", module := types.ModuleType("my_helpers"))
        run(f"def f(): return {used}\ndef g(): return {unused}", vars(module))
        return cache_name(run(source)["decode"], "a")

    assert name(1, 1) == name(1, 2) != name(2, 1)


def test_a_helper_that_a_notebook_defines_again_is_noticed():
    space = run(CASES["function"].format(1))
    before = cache_name(space["decode"], "a")
    assert cache_name(run("def f(): return 2", space)["decode"], "a") != before


def test_a_decoders_own_bookkeeping_does_not_change_its_name():
    decode = run("n, seen = 0, []\ndef decode(d, p):\n global n; n += 1; seen.append(p)")["decode"]
    before = cache_name(decode, "a")
    decode(b"", "a")
    assert cache_name(decode, "a") == before


def test_a_correction_of_our_decoder_reaches_the_one_that_calls_it(monkeypatch):
    source = "from densefeed.formats import decode_image as f\ndef decode(d, p): return f(d, p)"
    before = cache_name(run(source)["decode"], "a")
    monkeypatch.setattr(decode_image, "corrected", [*decode_image.corrected, ""])
    assert cache_name(run(source)["decode"], "a") != before


def test_the_name_is_the_same_in_another_process():
    sources = [START + source.format(1) for source in CASES.values()]
    program = (
        "from densefeed.formats.decoders import cache_name\n"
        f"for source in {sources!r}:\n"
        "    exec(source, space := {'__name__': 'mine'})\n"
        "    print(cache_name(space['decode'], 'a'))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "5"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split() == [cache_name(run(source)["decode"], "a") for source in sources]
