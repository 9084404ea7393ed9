"""The private parts of numba that `densefeed/compiled.py` uses."""

import inspect

import numba
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

ADVICE = (
    "numba has changed this. Adapt densefeed/compiled.py, or lower the bound in pyproject.toml."
)


def test_numba_still_has_what_the_kernel_cache_uses():
    dispatcher = numba.njit(lambda: 0)
    assert isinstance(dispatcher._cache, NullCache), ADVICE
    source = inspect.getsource(type(dispatcher).compile)
    assert "self._cache.load_overload(sig, self.targetctx)" in source, ADVICE
    assert "self._cache.save_overload(sig, cres)" in source, ADVICE
    assert "source_stamp" in inspect.signature(IndexDataCacheFile).parameters, ADVICE
    members = {
        CompileResult: ("_reduce", "_rebuild"),
        IndexDataCacheFile: ("load", "save", "flush"),
        global_compiler_lock: ("acquire", "release"),
        cpu_target: ("typing_context", "target_context"),
    }
    for owner, names in members.items():
        for name in names:
            assert hasattr(owner, name), f"{name}: {ADVICE}"
