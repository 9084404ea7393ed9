"""`without` switches steps of `aug` off, by name or one after another."""

import pytest
import yaml

import densefeed
from densefeed import ConfigError, DataWarning
from densefeed.config.without import active_steps
from densefeed.study.design import recipes
from tests.support.batches import first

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_each_of_a_recipe_that_does_not_fit_is_one_failed_job(cli):
    sweep = cli("-m", "aug=second", "without=each")
    assert sweep.error == "Error: 1 of 1 jobs failed." and "does not fit" in sweep.output


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("scale=random crop=random", ["scale"]),
        ("scale=mmseg crop=center", ["scale"]),
        ("scale=fcn", ["scale"]),
        ("scale=fixed crop=random", ["crop"]),
        ("scale=fixed crop=center", []),
        ("scale=fit crop=random", []),
        ("scale=random", []),
    ],
)
def test_each_covers_a_random_scale_or_crop_if_the_shape_stays(words, expected):
    words = (*SEGMENTATION, "aug=basic", "num_workers=0", *words.split())
    full = densefeed.load(*words)
    assert active_steps(full) == ["hflip", *expected]
    for name in expected:
        dm = densefeed.load(*words, f"without={name}")
        assert active_steps(dm) == ["hflip"]
        batches = [dm.replay(0, position).batch for position in range(4)]
        assert batches[0]["image"].shape == full.replay(0, 0).batch["image"].shape
        assert len({float(batch["transform"][0, 1, 1]) for batch in batches}) == 1
        assert first(dm.val_dataloader())["image"].equal(first(full.val_dataloader())["image"])


@pytest.mark.parametrize("option", ["mmseg", "torchvision", "mask2former", "lsj", "unimatch"])
def test_without_its_scale_training_has_the_zoom_of_validation(option):
    words = (f"scale={option}", "crop=random", "crop.size=[24,24]", "without=scale")
    dm = densefeed.load(*SEGMENTATION, *words, "num_workers=0", "batch_size=1")
    zoom = first(dm.val_dataloader())["transform"][0, :2, :2]
    assert all(dm.replay(0, n).batch["transform"][0, :2, :2].equal(zoom) for n in range(3))


def test_a_balanced_design_leaves_a_random_scale_out_of_half_its_recipes():
    words = (*SEGMENTATION, "aug=basic", "aug.hflip.p=1", "scale=random", "crop=random")
    words += ("crop.size=[24,24]", "num_workers=0")
    found = []
    for recipe in recipes(active_steps(densefeed.load(*words))):
        batch = densefeed.load(*words, f"without=[{','.join(recipe)}]").replay(0, 0).batch
        assert batch["image"].shape[-2:] == (24, 24)
        found.append(float(batch["transform"][0, 0, 0]))
    zoom = -found[0]
    assert zoom != 1 and sorted(found) == sorted([-zoom, zoom, -1, 1])


def test_without_scale_reaches_each_part_of_a_mixture():
    words = (*MIXTURE, "scale=random", "crop=raft")
    assert active_steps(densefeed.load(*words))[-1] == "scale"
    parts = densefeed.load(*words, "without=scale").parts
    assert [part.dataset.scale.p for part in parts.values()] == [0, 0]


@pytest.mark.parametrize("group", ["scale", "crop"])
def test_a_change_of_shape_is_refused(group):
    with pytest.raises(ConfigError, match=f"without={group} would change the batch's shape"):
        densefeed.load(*SEGMENTATION, f"{group}=random", f"without={group}")
    with pytest.warns(DataWarning, match=f"there is no random {group}"):
        densefeed.load(*SEGMENTATION, f"without={group}")


@pytest.mark.slow
def test_the_report_compares_the_scale_and_says_that_the_crop_stays(cli):
    words = ("scale=random", "crop=random", "crop.size=[24,24]", "trainer.max_steps=1")
    sweep = cli("-m", "command=fit", *SEGMENTATION, *words, "without=each", "num_workers=0")
    output = " ".join(sweep.output.split())
    assert [job["without"] for job in overrides(sweep.folder)] == ["null", "scale"]
    assert "No variant leaves out crop=random" in output and "leaves out scale" not in output
    assert "not compared" not in output
