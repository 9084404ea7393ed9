"""Any step is switched on by its name, under any option."""

import shutil

import hydra
import pytest

import densefeed
from densefeed import ConfigError, DataWarning
from densefeed.config.compose import compose
from densefeed.config.named_steps import named_steps, names_in_options
from densefeed.config.without import active_steps
from densefeed.datamodules import SyntheticSegmentationDataModule
from densefeed.study.identity import flattened
from densefeed.transforms import HorizontalFlip, RandomBlur

SEGMENTATION = ("dataset=synthetic_segmentation", "dataset.num_samples=8", "dataset.size=[32,48]")
LIDAR = ("dataset=synthetic_lidar", "dataset.num_samples=8")
PART = "dataset:synthetic_flow,num_samples:8,size:[32,48]"


def drawn(dm, name):
    key = name if dm.task == "lidar" else f"aug.{name}"
    return [dm.replay(epoch, 0).params[0].get(key) for epoch in range(8)]


def darken(frames, rng, by=2):
    return frames // by


def test_every_step_of_an_option_has_a_name():
    assert names_in_options().keys() - {"_option_"} <= named_steps().keys()


def test_a_p_switches_a_step_on_as_python_would():
    dm = densefeed.load(*SEGMENTATION, "aug=basic", "aug.blur.p=0.5", "aug.blur.sigma=[1,3]")
    steps = [HorizontalFlip(p=0.5), RandomBlur((1, 3), p=0.5)]
    same = SyntheticSegmentationDataModule(num_samples=8, size=(32, 48), aug=steps)
    assert list(dm.aug.values()) == steps
    for epoch in range(4):
        assert dm.replay(epoch, 0).batch["image"].equal(same.replay(epoch, 0).batch["image"])


def test_a_step_takes_its_place_whatever_the_order_of_the_words():
    words = ["aug.jpeg.p=1", "aug.rotate.p=1", "aug.blur.p=1"]
    own = f"+aug.mine._target_={__name__}.darken"
    dm = densefeed.load("aug=raft", own, *words)
    assert " ".join(dm.aug) == "hflip vflip rotate color blur jpeg erase limit mine"
    assert flattened(compose(words)) == flattened(compose(words[::-1]))
    dm = densefeed.load(*SEGMENTATION, "aug=heavy", "aug.blur.p=1", "aug.cutmix.p=1")
    assert " ".join(dm.aug) == "hflip zoom rotate cutmix color blur"
    dm = densefeed.load(*LIDAR, "aug=heavy", "aug.jitter.p=1", "aug.drop.p=1")
    assert (
        " ".join(dm.aug) == "drop paste objects flip_y turn rescale translate jitter range shuffle"
    )
    dm = densefeed.load(*LIDAR, "aug=basic", "aug.translate.p=1", "aug.paste.p=1")
    assert " ".join(dm.aug) == "paste flip_y turn rescale translate range shuffle"


def test_other_settings_leave_the_baseline_as_it_is_and_say_so():
    with pytest.warns(DataWarning, match=r"aug.rotate.degrees has no effect.*aug.rotate.p="):
        dm = densefeed.load(*SEGMENTATION, "aug=basic", "aug.rotate.degrees=5", "aug.blur.p=0")
    assert dm.state_dict() == densefeed.load(*SEGMENTATION, "aug=basic").state_dict()
    with pytest.warns(DataWarning, match="aug=heavy has no rotate for this data"):
        assert "rotate" not in densefeed.load("aug=heavy", "aug.rotate.degrees=5").aug


@pytest.mark.slow
def test_a_sweep_crosses_options_with_a_step_that_one_lacks(cli):
    sweep = cli("-m", *SEGMENTATION, "aug=none,heavy", "aug.rotate.degrees=5", "aug.hflip.p=0")
    plain, heavy = sweep.job_summaries
    assert sweep.error is None and plain["steps"] == {} and plain["warnings"] == []
    assert "degrees=5.0" in heavy["steps"]["aug.rotate"]


def test_a_users_own_target_wins_and_takes_none_of_our_defaults():
    own = (f"+aug.zoom._target_={__name__}.darken", "+aug.zoom.p=0.5", "+aug.zoom.by=4")
    dm = densefeed.load("aug=raft", *own)
    assert list(dm.aug)[-1] == "zoom" and dm.aug["zoom"].function.keywords == {"by": 4}


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("aug.blurr.p=0.5", "Did you mean blur"),
        ("+aug.blurr.p=0.5", "Did you mean blur"),
        ("aug.blur.sigm=[1,2]", "Did you mean sigma"),
        ("+aug.blur.sigm=[1,2]", "Did you mean sigma"),
        ("aug.blur=0.5", "aug.blur.p="),
        ("aug.blur.p=2", "aug.blur.p is 2, but must be"),
        ("aug.turn.p=1", "not a step for flow"),
    ],
)
@pytest.mark.filterwarnings("ignore::densefeed.DataWarning")
def test_a_slip_is_refused(word, expected):
    with pytest.raises(ConfigError, match=expected):
        densefeed.load("aug=basic", word)


def test_without_sees_a_step_that_is_switched_on_by_name():
    words = (*SEGMENTATION, "aug=basic", "aug.blur.p=0.5")
    assert active_steps(densefeed.load(*words)) == ["hflip", "blur"]
    assert active_steps(densefeed.load(*words, "without=blur")) == ["hflip"]
    with pytest.warns(DataWarning, match="without=color has no effect"):
        densefeed.load(*words, "without=color")


def test_a_part_of_a_mixture_switches_steps_on():
    def steps(*words):
        parts = (
            f"+dataset.parts.a={{{PART}}}",
            f"+dataset.parts.b={{{PART},aug:{{blur:{{p:1}},erase:{{p:1}}}}}}",
        )
        dm = densefeed.load("dataset=mix", *parts, "aug.gray.p=1", *words)
        return [" ".join(part.dataset.aug) for part in dm.parts.values()]

    assert steps("aug.erase.p=0") == ["gray", "gray blur erase"]
    with pytest.warns(DataWarning, match="parts.b.aug.erase.p has no effect.*Add aug.erase.p=0"):
        assert steps() == ["gray", "gray blur"]


def test_another_app_adds_a_named_step_with_a_plus(tmp_path, request):
    shutil.copytree(request.config.rootpath / "docs/examples/hydra_app/conf", tmp_path / "conf")
    with hydra.initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"):
        config = hydra.compose("train", ["+data.aug.blur.p=0.5"])
        assert hydra.utils.instantiate(config.data).aug == {"blur": RandomBlur(p=0.5)}
        with pytest.raises(hydra.errors.ConfigCompositionException):
            hydra.compose("train", ["data.aug.blur.p=0.5"])


def test_steps_of_one_class_leave_each_others_draws_alone():
    x, y = "aug.flip_x.p=0.5", "aug.flip_y.p=0.5"
    both = densefeed.load(*LIDAR, x, y)
    assert drawn(both, "flip_x") == drawn(densefeed.load(*LIDAR, x), "flip_x")
    assert drawn(both, "flip_y") == drawn(densefeed.load(*LIDAR, "aug=basic"), "flip_y")
    assert drawn(both, "flip_x") != drawn(both, "flip_y")


@pytest.mark.parametrize(("name", "kind"), [("blur", "RandomBlur"), ("zoom", "RandomZoom")])
def test_ablating_a_named_step_leaves_the_draws_of_a_users_step_of_its_class_alone(name, kind):
    own = (*SEGMENTATION, f"+aug.more._target_=densefeed.transforms.{kind}")
    both = densefeed.load(*own, f"aug.{name}.p=1")
    assert drawn(both, "more") != drawn(both, name)
    for words in ([f"aug.{name}.p=0"], [f"aug.{name}.p=1", f"without={name}"]):
        assert drawn(densefeed.load(*own, *words), "more") == drawn(both, "more")


def test_a_choice_takes_over_only_the_steps_that_it_was_given():
    with pytest.raises(densefeed.ConfigError, match=r"aug\.blur is on, .* 'aug\.one_of\.steps="):
        densefeed.load("aug.blur.p=1", "aug.one_of.p=0.2")


def test_a_step_by_name_reaches_a_part_with_an_option_of_its_own():
    part = "+dataset.parts.a={dataset:synthetic_segmentation,aug:basic}"
    dm = densefeed.load("dataset=mix", part, "aug.cutmix.p=1")
    assert list(dm.parts["a"].dataset.aug) == ["hflip", "cutmix"]
