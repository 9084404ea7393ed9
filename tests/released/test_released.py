"""What was written against a release keeps working, and what it stored still opens."""

import inspect
import json
import re
import warnings
from pathlib import Path

import cv2
import pytest

import densefeed
from tests.released import observe, recipes

RELEASES = sorted(Path(__file__).parent.glob("*.json"))
# The records are from OpenCV 5, and 4 resamples a little differently.
CLOSE = 1e-3 if cv2.__version__.startswith("4.") else 1e-5
# RAFT's contrast and eraser act on the whole frames now. test_published_recipes.py checks them.
CORRECTED = re.compile(r"clips (next )?\d images")
# Arguments whose default has changed on purpose, each as it was and as it is.
NEW_DEFAULTS = {
    "seed=0": "seed=None",
    "worker_type='thread'": "worker_type='auto'",
    "ignore_index@1=255": "ignore_index@1=None",
}
# For each recipe, the steps whose settings have been corrected, and the overrides that undo that.
RAFTS_CROP = "crop.last_offset=true crop.fill=null"
CORRECTED_STEPS = {
    "raft": ({"crop"}, RAFTS_CROP),
    "sea_raft": ({"crop", "scale"}, f"{RAFTS_CROP} scale=sea_raft_spring"),
    "pwcnet": ({"aug.shift", "aug.zoom"}, "aug=heavy"),
    "mmseg": ({"scale"}, "scale.antialias=true"),
    "mask2former": ({"crop"}, "crop=random"),
}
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
            kept |= {old for old, new in NEW_DEFAULTS.items() if new in kept}
            required = {f"{each.partition('=')[0]}={inspect.Parameter.empty!r}" for each in kept}
            return set(was.split("; ")) - {""} <= kept | required
        return now == (pytest.approx(was, rel=CLOSE) if isinstance(was, float) else was)

    recorded = json.loads(release.read_bytes())
    changed = {name for name, was in recorded.items() if not same(was, today[1].get(name))}
    assert changed == set(filter(CORRECTED.fullmatch, recorded))


@by_release
@pytest.mark.parametrize("name", observe.CASES)
def test_a_releases_state_resumes_with_no_warning(release, name, today, recwarn):
    recorded, dm = json.loads(release.read_bytes()), observe.module(today[0], name)
    dm.load_state_dict(recorded[f"{name} state"])
    assert not [each for each in recwarn if "checkpoint" in str(each.message)]
    expected = [recorded[f"{name} next {row} id"][0] for row in range(3)]
    assert next(iter(dm.train_dataloader()))["id"] == expected


def recipe_states():
    for path in sorted(Path(__file__).parent.glob("recipe_states/*.json")):
        for name, record in json.loads(path.read_bytes()).items():
            yield pytest.param(name, record, id=f"{path.stem}-{name}")


@pytest.mark.parametrize(("name", "record"), list(recipe_states()))
def test_a_recipes_state_resumes_and_a_warning_names_only_its_corrected_steps(name, record):
    def changed_steps(overrides):
        dm = densefeed.load(*recipes.CASES[name].split(), "num_workers=0", *overrides.split())
        with warnings.catch_warnings(record=True, action="always") as caught:
            dm.load_state_dict(record["state"])
        assert next(iter(dm.train_dataloader()))["id"] == record["next"]
        return set(re.findall(r"(\S+) saved:", " ".join(str(each.message) for each in caught)))

    steps, undo = CORRECTED_STEPS.get(name, (set(), ""))
    if name == "mmseg" and "before_padding" not in record["state"]["steps"]["aug.hflip"]:
        steps, undo = steps | {"aug.hflip"}, f"{undo} aug.hflip.before_padding=false"
    assert changed_steps("") == steps
    if undo:
        assert not changed_steps(undo)
