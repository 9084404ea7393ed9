"""What was written against a release keeps working, and what it stored still opens."""

import inspect
import json
from pathlib import Path

import cv2
import pytest

from tests.released import observe

RELEASES = sorted(Path(__file__).parent.glob("*.json"))
# The records are from OpenCV 5, and 4 resamples a little differently.
CLOSE = 1e-3 if cv2.__version__.startswith("4.") else 1e-5
by_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    return root, dict(observe.observe(root))


@by_release
def test_names_batches_states_and_cache_keys_are_the_releases(release, today):
    def same(was, now):
        if isinstance(was, str):  # a signature, which may gain arguments and defaults
            kept = set(now.split("; "))
            required = {f"{each.partition('=')[0]}={inspect.Parameter.empty!r}" for each in kept}
            return set(was.split("; ")) - {""} <= kept | required
        return now == (pytest.approx(was, rel=CLOSE) if isinstance(was, float) else was)

    recorded = json.loads(release.read_bytes())
    assert {name: was for name, was in recorded.items() if not same(was, today[1].get(name))} == {}


@by_release
@pytest.mark.parametrize("name", observe.CASES)
def test_a_releases_state_resumes_with_no_warning(release, name, today, recwarn):
    recorded, dm = json.loads(release.read_bytes()), observe.module(today[0], name)
    dm.load_state_dict(recorded[f"{name} state"])
    assert not [each for each in recwarn if "checkpoint" in str(each.message)]
    expected = [recorded[f"{name} next {row} id"][0] for row in range(3)]
    assert next(iter(dm.train_dataloader()))["id"] == expected
