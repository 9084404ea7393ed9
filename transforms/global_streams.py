"""Stops third-party transforms from using the global random generators, which the model uses."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_TAKE_A_GENERATOR = {
    *("rand", "randn", "randint", "randperm", "multinomial", "normal", "bernoulli", "poisson"),
    *("uniform_", "normal_", "random_", "bernoulli_", "exponential_"),
}
_LIKE = {"rand_like": "uniform_", "randn_like": "normal_"}


class OwnTorchStream(TorchFunctionMode):
    """In this context, the thread's calls to torch's random functions use a private generator."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if kwargs.get("generator") is None:
            if name in _LIKE:  # In older torch releases, these functions take no generator.
                kwargs.pop("generator", None)
                empty = torch.empty_like(*args, **kwargs)
                return getattr(empty, _LIKE[name])(generator=self._generator)
            if name in _TAKE_A_GENERATOR:
                kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)


@contextlib.contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    """Seed the global generators, and restore them on exit. No other thread may use them."""
    python, numpy, of_torch = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        torch.set_rng_state(of_torch)


def draws_from_globals(work: Callable[[], None]) -> bool:
    """Whether calling `work` advances one of the global generators."""

    def next_values() -> tuple[float, ...]:
        return random.random(), np.random.random(), torch.rand(()).item()  # noqa: NPY002

    with borrowed_globals(0):
        undisturbed = next_values()
    with borrowed_globals(0):
        work()
        return next_values() != undisturbed
