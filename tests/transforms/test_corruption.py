"""The common corruptions, against the library's own entry point."""

import numpy as np
import pytest
import torch

import densefeed
from densefeed.config.options import option_names
from densefeed.errors import ConfigError
from densefeed.samples import FlowSample, ImageSample
from densefeed.transforms import Corruption
from densefeed.transforms.corruption import seed_of
from tests.support.trees import texture

library = pytest.importorskip("imagecorruptions")
MASKS = ("dataset=synthetic_segmentation", "dataset.num_samples=24")


def test_there_is_an_option_for_each_of_the_librarys():
    assert set(option_names("corrupt")) == {"none", *library.get_corruption_names("all")}


@pytest.mark.parametrize("name", library.get_corruption_names("all"))
def test_each_is_the_librarys_and_leaves_the_global_generator_alone(name):
    image, seed = texture((40, 48)), seed_of("a", 0)
    np.random.seed(seed)  # noqa: NPY002
    (ours,) = Corruption(name, 4)(ImageSample((image,)), "a").frames
    own_seed = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
    assert np.array_equal(ours, library.corrupt(image, 4, name, **own_seed))


def test_a_pair_shares_its_weather_but_not_its_noise():
    pair = FlowSample((texture((40, 48)),) * 2)
    assert np.array_equal(*Corruption("fog")(pair, "a").frames)
    assert not np.array_equal(*Corruption("shot_noise")(pair, "a").frames)


def test_only_validation_images_change_and_the_same_way_in_every_run():
    def rows(loader, key):
        return torch.cat([batch[key][~batch["is_filler"]] for batch in loader])

    clean = densefeed.load(*MASKS)
    one = densefeed.load(*MASKS, "corrupt=gaussian_noise", "num_workers=0")
    other = densefeed.load(*MASKS, "corrupt=gaussian_noise", "seed=5", "eval_batch_size=2")
    spoilt = rows(one.val_dataloader(), "image")
    assert torch.equal(spoilt, rows(other.val_dataloader(), "image"))
    assert not torch.equal(spoilt, rows(clean.val_dataloader(), "image"))
    assert torch.equal(rows(one.val_dataloader(), "label"), rows(clean.val_dataloader(), "label"))
    assert torch.equal(*(rows(dm.train_dataloader(), "image") for dm in (one, clean)))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("corrupt=zoom_blur",), "moves pixels"),
        (("corrupt=fog", "dataset=synthetic_lidar"), "not LiDAR"),
        (("corrupt=fog", "mode=test"), "mode=test has none"),
        (("corrupt=fog", "corrupt.severity=6"), "corrupt.severity is 6"),
    ],
)
def test_what_cannot_be_corrupted_is_refused(words, message):
    with pytest.raises(ConfigError, match=message):
        densefeed.load(*words)


@pytest.mark.usefixtures("untrained")
def test_a_sweep_reports_the_mean_drop_beside_the_clean_score(cli):
    outcome = cli("-m", "command=validate", "dataset.num_samples=8", "corrupt=none,contrast,snow")
    clean, *spoilt = (summary["metric"]["value"] for summary in outcome.job_summaries)
    line = f"epe is {clean:.4g} clean, and {np.mean(spoilt):.4g} on average over 2 corruptions"
    assert clean not in spoilt
    assert line in outcome.output
    assert f"of {abs(np.mean(spoilt) - clean):.4g}" in (outcome.folder / "report.html").read_text()
