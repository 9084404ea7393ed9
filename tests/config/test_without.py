"""`without` switches steps of `aug` off, by name or one after another."""

import pytest
import yaml

import densefeed
from densefeed import ConfigError, DataWarning
from densefeed.config.without import active_steps

SEGMENTATION = ("dataset=synthetic_segmentation", "dataset.num_samples=8", "dataset.size=[32,48]")
MIXTURE = (
    "dataset=mix",
    "+dataset.parts.a={dataset:synthetic_flow,num_samples:8,size:[32,48]}",
    "+dataset.parts.b={dataset:synthetic_flow,num_samples:8,size:[32,48],aug:raft}",
)


def overrides(folder):
    files = sorted(folder.glob("*/.hydra/overrides.yaml"), key=lambda p: int(p.parts[-3]))
    return [dict(w.split("=", 1) for w in yaml.safe_load(file.read_text())) for file in files]


def test_it_is_the_same_as_p_0():
    def batch(*words):
        dm = densefeed.load(*SEGMENTATION, "aug=heavy", "num_workers=0", *words)
        return next(iter(dm.train_dataloader()))["image"]

    assert batch("without=[color,zoom]").equal(batch("aug.color.p=0", "aug.zoom.p=0"))
    assert batch("without=color").equal(batch("aug.color.p=0"))
    assert not batch("without=color").equal(batch())


def test_it_reaches_the_parts_that_have_an_aug_of_their_own():
    parts = densefeed.load(*MIXTURE, "aug=basic", "without=[hflip,erase]").parts
    chances = {n: {k: s.p for k, s in part.dataset.aug.items()} for n, part in parts.items()}
    assert chances["a"] == {"hflip": 0, "vflip": 0.5}
    assert chances["b"] == {"hflip": 0, "vflip": 0.1, "color": 1, "erase": 0, "limit": 1}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (("aug=heavy", "without=colour"), "Did you mean color"),
        (("aug=basic", "without=[hflip,past]"), "past, which is not a step"),
        (("aug=heavy", "without=each"), "Add -m"),
    ],
)
def test_a_slip_is_refused(words, expected):
    with pytest.raises(ConfigError, match=expected):
        densefeed.load(*SEGMENTATION, *words)


def test_a_step_for_other_data_gets_a_warning():
    with pytest.warns(DataWarning, match="without=vflip has no effect"):
        assert "vflip" not in densefeed.load(*SEGMENTATION, "aug=basic", "without=vflip").aug


def test_each_leaves_out_every_active_step_of_every_recipe(cli):
    sweep = cli("-m", *SEGMENTATION, "aug=basic,heavy", "without=each", "batch_size=2")
    assert sweep.error is None
    basic, heavy = ["null", "hflip"], ["null", "hflip", "zoom", "rotate", "color"]
    assert [job["without"] for job in overrides(sweep.folder)] == basic + heavy
    assert [job["aug"] for job in overrides(sweep.folder)] == ["basic"] * 2 + ["heavy"] * 5
    off = [[n for n, s in job["steps"].items() if "p=0.0" in s] for job in sweep.job_summaries]
    assert off == [[f"aug.{name}"] * (name != "null") for name in basic + heavy]


def test_a_step_is_active_if_it_can_take_place_in_any_part():
    dm = densefeed.load(*MIXTURE, "aug=basic", "without=erase", "aug.hflip.p=0")
    assert active_steps(dm) == ["vflip", "hflip", "color", "limit"]


def test_each_of_a_recipe_that_does_not_fit_is_one_failed_job(cli):
    sweep = cli("-m", "aug=second", "without=each")
    assert sweep.error == "Error: 1 of 1 jobs failed." and "does not fit" in sweep.output
