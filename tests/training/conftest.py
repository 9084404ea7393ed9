import pytest

from tests.support.runs import signals_caught

_outcomes = {}


@pytest.fixture(autouse=True)
def signals():
    with signals_caught():
        yield


@pytest.fixture
def whole_run(cli):
    """Like `cli`, but it runs each list of overrides once. Tests must not change the folder."""

    def run(*overrides):
        if overrides not in _outcomes:
            _outcomes[overrides] = cli(*overrides)
        return _outcomes[overrides]

    return run
