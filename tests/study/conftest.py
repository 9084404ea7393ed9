import pytest

from tests.support.runs import signals_caught


@pytest.fixture(autouse=True)
def signals():
    with signals_caught():
        yield
