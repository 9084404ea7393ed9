"""IoU and accuracy from one confusion matrix, and its picture."""

import numpy as np
import pytest
import torch
from torchmetrics.functional.classification import multiclass_jaccard_index, multiclass_recall

from densefeed.errors import ConfigError
from densefeed.metrics import MeanIoU, SegmentationScores
from densefeed.pictures.confusion import draw_confusion
from tests.support.decoding import read_mask, read_point_ids


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ("segmentation/VOC2012/**/SegmentationClass/*.png", 21),
        ("segmentation/ADE20K/**/annotations/validation/*.png", 151),
        ("lidar/SemanticKITTI/**/*.label", 100),
    ],
)
def test_real_labels_score_as_in_torchmetrics(real_data, files, classes):
    names, pairs = [str(number) for number in range(classes)], []
    scores, perfect = SegmentationScores(names), SegmentationScores(names)
    for path in real_data.glob(files):
        label = read_mask(path).pixels if path.suffix == ".png" else read_point_ids(path)
        guess = np.roll(label, 9) % 255
        scores.update(path.name, guess, label)
        perfect.update(path.name, label, label)
        pairs.append(torch.from_numpy(np.stack([guess, label]).reshape(2, -1).astype(int)))
    guess, label = torch.cat(pairs, 1)
    figures, arguments = scores.compute(), (guess, label, classes)
    iou = multiclass_jaccard_index(*arguments, "none", ignore_index=255)
    recall = multiclass_recall(*arguments, "none", ignore_index=255)
    assert np.nan_to_num([figures[f"iou/{name}"] for name in names]) == pytest.approx(iou.numpy())
    expected = [
        multiclass_jaccard_index(*arguments, "macro", ignore_index=255),
        multiclass_recall(*arguments, "micro", ignore_index=255),
        recall[label[label != 255].unique()].mean(),
    ]
    assert [*figures.values()][:3] == pytest.approx([*map(float, expected)]) and expected[0] < 1
    assert [*perfect.compute().values()][:3] == [1, 1, 1]


def test_absent_classes_and_predictions_of_no_class():
    scores = SegmentationScores(["road", "car", "ghost", "absent"])
    scores.update("mixed", np.array([0, 0, 2, 1, 255, 3]), np.array([0, 0, 0, 1, 1, 255]))
    scores.update("unlabelled", np.array([1]), np.array([255]))
    scores.update("right", np.array([0]), np.array([0]))
    expected = {"miou": 1.25 / 3, "pixel_accuracy": 4 / 6, "mean_accuracy": 1.25 / 2}
    expected |= {"iou/road": 0.75, "iou/car": 0.5, "iou/ghost": 0, "iou/absent": np.nan}
    figures = {name: value for name, value in scores.compute().items() if "dice" not in name}
    assert figures == pytest.approx(expected, nan_ok=True)
    assert scores.confusion()[:2].tolist() == [[3, 0, 1, 0, 0], [0, 1, 0, 0, 1]]
    costs = {"mixed": 1 - 1.25 / 3, "right": (2 / 3 - 0.75) / 3}
    assert list(dict(scores.worst())) == list(costs)
    assert dict(scores.worst()) == pytest.approx(costs)
    assert scores.table()[3:6] == [
        ["ghost", "0.00", "-"],
        ["absent", "-", "-"],
        ["mean", "41.67", "62.50"],
    ]


def test_logits_score_as_in_mean_iou_and_twin_names_stay_apart():
    logits = torch.randn(2, 3, 6, 7, generator=torch.Generator().manual_seed(0))
    label, scores = logits[1].argmax(0), SegmentationScores(["screen", "wall", "screen"])
    scores.update("a", logits[0], label)
    assert scores.compute()["miou"] == pytest.approx(float(MeanIoU(3)(logits[:1], label[None])))
    assert [*scores.compute()][5:8] == ["iou/screen_0", "iou/wall", "iou/screen_2"]


@pytest.mark.parametrize(
    ("guess", "label", "words"),
    [([2], [0], "predictions run"), ([0], [-1], "labels run"), ([0, 0], [0], "like the labels")],
)
def test_values_that_are_no_class_are_refused(guess, label, words):
    with pytest.raises(ConfigError, match=words):
        SegmentationScores(["a", "b"]).update("a", np.array(guess), np.array(label))


@pytest.mark.parametrize("classes", [2, 19, 150])
def test_the_picture_shows_a_mistake_in_its_true_classes_row(classes):
    counts, names = np.eye(classes, classes + 1, dtype=int), [f"{n}\nx" for n in range(classes)]
    counts[-1] = np.roll(counts[-1], 1 - classes)  # the last class is taken for the first
    pixels = np.array(draw_confusion(counts, names))
    red, blue = (np.argwhere((pixels == c).all(2)) for c in ((190, 40, 20), (20, 70, 150)))
    assert red[:, 0].min() > blue[:, 0].max() and red[:, 1].min() == blue[:, 1].min()
    with pytest.raises(ConfigError, match="classes need"):
        draw_confusion(counts, names[1:])
