"""The ranking and the pictures of the worst validation samples, and the colours of classes."""

import itertools

import cv2
import lightning
import numpy as np
import pytest
import torch
from PIL import Image

from densefeed.datamodules.labels.class_settings import parse_classes
from densefeed.datamodules.segmentation.datasets.voc import Voc2012Reader
from densefeed.metrics import SegmentationScores
from densefeed.pictures.segmentation import class_colors
from densefeed.study.report.page import publish
from densefeed.study.report.results import Results
from tests.support.trees import save

CAMVID = [
    *("sky", "building", "pole", "road", "pavement", "tree"),
    *("sign", "fence", "car", "pedestrian", "bicyclist"),
]


def scored(samples, names):
    scores = SegmentationScores(names)
    for name, (prediction, label) in samples.items():
        scores.update(name, prediction, label)
    return scores


def test_a_samples_cost_is_the_rise_in_miou_without_it():
    rng = np.random.default_rng(0)
    samples = {str(n): rng.choice([*range(n + 2), 255], (2, 30)) for n in range(4)}
    whole = scored(samples, list("abcdef"))
    assert len(whole.worst()) == 4
    for name, cost in whole.worst():
        rest = scored({n: s for n, s in samples.items() if n != name}, list("abcdef"))
        assert cost == pytest.approx(rest.compute()["miou"] - whole.compute()["miou"])


def test_a_mislabelled_small_class_ranks_high_on_camvid(real_data):
    paths = sorted((real_data / "segmentation/CamVid_half/masks/val").glob("*.png"))
    masks = [np.array(Image.open(path)) for path in paths]
    # The next frame's mask stands for a model that is roughly right.
    samples = {
        str(n): [np.where(guess == 11, 1, guess), np.where(label == 11, 255, label)]
        for n, (label, guess) in enumerate(itertools.pairwise(masks))
    }
    label, bicyclist = samples["20"][1], CAMVID.index("bicyclist")
    assert 0 < (label == bicyclist).mean() < 0.02
    label[label == bicyclist] = CAMVID.index("pedestrian")
    accuracy = {name: (p == t)[t != 255].mean() for name, (p, t) in samples.items()}
    assert "20" not in sorted(accuracy, key=accuracy.get)[:4]
    assert "20" in dict(scored(samples, CAMVID).worst(4))


class Reader(lightning.LightningModule):
    """Reads each pixel's class from its colour."""

    def validation_step(self, batch, batch_idx):
        pass

    def predict_step(self, batch):
        return (batch["image"][:, 0] > 0).long() + (batch["image"][:, 1] > 0).long()


@pytest.fixture
def planted(tmp_path):
    """The overrides of a dataset in which sample 6 lacks the label of its small class."""
    for split, number in itertools.product(("train", "val"), range(8)):
        label = np.zeros((32, 48), np.uint8)
        label[16:], label[2:5, 2:5] = 1, 2
        image = np.stack([(label > 0) * 255, (label > 1) * 255, label * 0 + number], 2)
        image[..., 2] += 100 * (split == "val")
        if number == 6:
            label[label == 2] = 0
        else:  # more pixels are wrong than in sample 6
            label[16, : 12 + number] = 0
        save(tmp_path / f"data/images/{split}/{split}{number}.png", image.astype(np.uint8))
        save(tmp_path / f"data/masks/{split}/{split}{number}.png", label)
    data = (f"dataset.root={tmp_path}/data", "dataset.classes=[sky,road,sign]", "num_workers=0")
    return ("dataset=segmentation_folder", *data, "model=custom")


def test_a_run_draws_the_sample_with_a_planted_mistake_first(cli, planted, tmp_path):
    run = cli("command=validate", *planted, f"model._target_={__name__}.Reader")
    worst = run.summary["worst_examples"]
    assert [name[-4:] for name in worst["ids"]] == ["val6", "val7", "val5", "val4"]
    _, truth, predicted = np.split(np.array(Image.open(run.folder / "worst.png"))[:, :224], 3)
    sign = worst["legend"]["sign"]
    assert (predicted == sign).all(2).any() and not (truth == sign).all(2).any()
    publish(Results(run.folder), tmp_path)
    section = (tmp_path / "report.html").read_text("utf-8").split("worst validation samples")[1]
    assert f"val6<br>miou_cost {worst['values'][0]:.3g}" in section


class Forgetter(Reader):
    """Is right in its first epoch only. Later it finds no small class."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.register_buffer("epoch", torch.tensor(0))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch):
        self.epoch.fill_(self.current_epoch)
        return self.weight.sum()

    def predict_step(self, batch):
        classes = super().predict_step(batch)
        return classes * (classes < 2) if self.epoch else classes


@pytest.mark.parametrize(("keep", "worst"), [("best", "val6"), ("last", "val7")])
def test_the_worst_samples_are_those_of_the_reported_epoch(cli, planted, keep, worst):
    fit = ("command=fit", f"command.keep={keep}", "trainer.max_epochs=2", "crop=none")
    run = cli(*fit, *planted, "batch_size=4", f"model._target_={__name__}.Forgetter")
    assert run.summary["worst_examples"]["ids"][0].endswith(worst)


def least_distance(colors):
    lab = cv2.cvtColor(np.float32([colors]) / 255, cv2.COLOR_RGB2Lab)[0]
    return min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2))


def test_classes_with_no_colour_get_distinct_ones():
    classes = parse_classes(CAMVID, 0, None)
    assert least_distance(classes.palette) < 25  # saved masks keep PASCAL VOC's colours
    assert least_distance([*class_colors(classes), (255, 255, 255)]) > 35


def test_given_and_published_colours_are_kept():
    classes = parse_classes(["a", {"name": "b", "color": [128, 0, 0]}, "c"], 0, None)
    assert class_colors(classes)[1].tolist() == [128, 0, 0]
    voc = Voc2012Reader().mask_classes()
    assert np.array_equal(class_colors(voc), voc.palette)
