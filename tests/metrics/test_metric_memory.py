"""A metric that kept a tensor for each sample would fragment the heap, and grow by gigabytes."""

import numpy as np
import torch

from densefeed.metrics import SegmentationScores, UnofficialBevAP


def test_scores_keep_few_tensors_and_lose_no_sample():
    scores, names = SegmentationScores(["a", "b"]), [f"{n:01000}" for n in range(600)]
    for number, name in enumerate(names):
        scores.update(name, (np.arange(600) < number).astype("u1"), np.ones(600, "u1"))
    assert len(scores.entries) == 3  # 600 kB
    assert [name for name, _ in scores.worst(600)] == names


def test_the_birds_eye_ap_keeps_few_tensors():
    metric, boxes, classes = UnofficialBevAP(1), torch.ones(1, 1, 7), torch.ones(1, 1).long()
    for _ in range(50):
        found = {"boxes": boxes[0], "classes": classes[0], "scores": torch.ones(1)}
        metric.update([found], boxes, classes, torch.tensor([False]))
    assert (len(metric.found), metric.compute()) == (1, 1)
