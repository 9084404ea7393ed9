"""Bird's-eye AP on cases worked out on paper, and the two reference models."""

import math

import cv2
import numpy as np
import pytest
import torch

from densefeed import ConfigError
from densefeed.datamodules import SyntheticLidarDataModule
from densefeed.metrics import UnofficialBevAP
from densefeed.metrics.boxes import _iou
from densefeed.models.pillars import PillarProbe
from densefeed.models.points import PointProbe
from tests.support.plain_lidar import first


def box(x, y=0.0, length=4.0, width=2.0, yaw=0.0):
    return [x, y, 0.0, length, width, 1.5, yaw]


def update(metric, found, truths, filler=False):
    """`found` lists (box, class, score), and `truths` (box, class)."""
    prediction = {
        "boxes": torch.tensor([f[0] for f in found]).reshape(-1, 7),
        "classes": torch.tensor([f[1] for f in found], dtype=torch.int64),
        "scores": torch.tensor([f[2] for f in found]),
    }
    boxes, classes = zip(*truths, ([0.0] * 7, 0), strict=True)  # with a row of padding
    metric.update(
        [prediction], torch.tensor([boxes]), torch.tensor([classes]), torch.tensor([filler])
    )
    return metric


def ap(found, truths, **options):
    return float(update(UnofficialBevAP(2, **options), found, truths).compute())


THREE = [(box(10), 1), (box(20), 1), (box(30), 1)]


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([], 0),
        ([10, 20, 30], 1),
        ([10, 20, 30, 50], 1),
        ([10], 1 / 3),
        ([10, 50, 20], (1 + 2 / 3) / 3),
        ([50, 10, 20, 30], 3 / 4),  # 1/2 and 2/3 are lifted to the 3/4 that follows them
        ([10, 10, 20], (1 + 2 / 3) / 3),  # a box is found once
    ],
)
def test_ap_of_a_ranking(places, expected):
    found = [(box(x), 1, 0.9 - 0.1 * rank) for rank, x in enumerate(places)]
    assert ap(found, THREE) == pytest.approx(expected)
    assert ap(found[::-1], THREE) == pytest.approx(expected)


def test_a_match_needs_the_overlap_and_the_class():
    truth = [(box(10), 1)]
    assert ap([(box(11), 1, 0.5)], truth) == 1  # 6/10
    assert ap([(box(11), 1, 0.5)], truth, min_iou=0.7) == 0
    assert ap([(box(11.5), 1, 0.5)], truth) == 0  # 5/11
    assert ap([(box(10, yaw=math.pi / 2), 1, 0.5)], truth) == 0  # 4/12
    assert ap([(box(10, yaw=math.pi), 1, 0.5)], truth, min_iou=0.999) == 1
    assert ap([(box(10), 2, 0.5)], truth) == 0


def test_classes_count_equally_and_absent_ones_not_at_all():
    found = [(box(10), 1, 0.9), (box(40), 2, 0.1)]
    assert ap(found, [*THREE, (box(40), 2)]) == pytest.approx((1 / 3 + 1) / 2)
    assert ap(found, THREE) == pytest.approx(1 / 3)
    assert math.isnan(ap(found, []))


def test_samples_pool_in_any_order_and_fillers_are_skipped():
    hit, miss = ([(box(10), 1, 0.5)], THREE[:1]), ([(box(50), 1, 0.5)], THREE[:1])
    for samples in ((hit, miss), (miss, hit)):
        metric = update(UnofficialBevAP(1), [(box(50), 1, 0.9)], THREE, filler=True)
        for sample in samples:
            update(metric, *sample)
        assert float(metric.compute()) == pytest.approx(1 / 4)  # half the boxes, at precision 1/2


def test_overlaps_equal_opencv():
    rng = np.random.default_rng(0)
    pairs = rng.uniform([-2, -2, 0, 0.5, 0.5, 1, -4], [2, 2, 1, 5, 3, 2, 4], (300, 2, 7))
    for pair in pairs:
        outlines = [cv2.boxPoints((b[:2], b[3:5], math.degrees(b[6]))) for b in pair]
        shared = cv2.intersectConvexConvex(*outlines)[0]
        union = (pair[:, 3] * pair[:, 4]).sum() - shared
        assert _iou(*pair, False) == pytest.approx(shared / union, abs=1e-4)


def test_wrong_predictions_are_refused():
    with pytest.raises(ConfigError, match="class 3, but the classes are 1 to 2"):
        ap([(box(10), 3, 0.5)], THREE)
    with pytest.raises(ConfigError, match=r"must hold boxes \[K,7\]"):
        UnofficialBevAP(1).update(
            [{"boxes": torch.zeros(1, 7)}],
            torch.zeros(1, 1, 7),
            torch.zeros(1, 1),
            torch.zeros(1) > 0,
        )


@pytest.mark.parametrize(
    ("probe", "settings", "steps", "least"),
    [
        (PillarProbe, {"classes": ["Car"]}, 80, 0.5),  # no boxes score 0
        (PointProbe, {"segmentation": True}, 40, 0.4),  # the commonest class scores under 1/4
    ],
)
def test_a_reference_model_learns_a_batch(streets, probe, settings, steps, least):
    dm = SyntheticLidarDataModule(num_samples=8, batch_size=2, num_workers=0, **settings)
    batch = dm.to_device(first(dm.train_dataloader()), "cpu")
    torch.manual_seed(0)
    model = probe(dm)
    optimizer = torch.optim.Adam(model.parameters(), 8e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        model.loss(batch).backward()
        optimizer.step()
    with torch.no_grad():
        model.score(metric := model.new_metric(), model.eval().predict(batch), batch)
    assert metric.compute() > least
