"""The 3D AP of a user's own boxes."""

import numpy as np
import pytest

from densefeed import ConfigError, metrics
from tests.support import scans, trees


def box(x, number=1, z=0.0, yaw=0.0):
    return [x, 0, z, 4, 2, 2, yaw, number]


def figures(found, labels, names=("Car",), **options):
    """The detections are given with the most confident first."""
    scores = metrics.BoxScores(names, **options)
    ranked = np.column_stack([np.reshape(found, (-1, 8)), -np.arange(len(found))])
    scores.update("a", ranked, np.array(labels, float))
    return scores.compute()


def test_boxes_raised_by_ten_metres_and_turned_round_score_nothing(cli, tmp_path):
    root = scans.lidar_folder(tmp_path / "scans")
    lines = (f"{x} {y} {z + 10} 4 1.8 1.5 {0.25 + np.pi} Car 0.9\n" for x, y, z in scans.CENTRES)
    trees.save(tmp_path / "found/000003.txt", "".join(lines))
    words = ("dataset=lidar_folder", f"dataset.root={root}", f"prediction_dir={tmp_path / 'found'}")
    summary = cli("command=score", *words).summary
    assert summary["metric"] == {"name": "ap_3d", "value": 0, "better": "higher"}
    assert summary["metrics"]["unofficial_bev_ap"] == 1


def test_a_file_with_no_scores_among_others_is_refused(cli, tmp_path):
    root = scans.lidar_folder(tmp_path / "scans", count=2)
    trees.save(tmp_path / "found/000000.txt", scans.box_lines().replace("Car", "Car 0.5"))
    trees.save(tmp_path / "found/000001.txt", scans.box_lines())
    words = ("dataset=lidar_folder", f"dataset.root={root}", f"prediction_dir={tmp_path / 'found'}")
    assert "1 file with no scores" in cli("command=score", "mode=val_notrain", *words).error


@pytest.mark.parametrize(
    ("turn", "weight"), [(0, 1), (np.pi, 0), (-np.pi / 2, 0.5), (2 * np.pi, 1)]
)
def test_the_heading_figure_falls_with_the_angle(turn, weight):
    square = [9, 0, 0, 2, 2, 2]
    found = figures([[*square, 3 + turn, 1]], [[*square, 3, 1]])
    assert (found["ap_3d"], found["aph_3d"]) == pytest.approx((1, weight))


def test_each_class_has_its_own_threshold():
    names = ("fire_truck", "bus_stop", "SchoolBus", "unlabelled")
    labels = [box(10 * number, number) for number in (1, 2, 3)]
    lifted = [box(10 * number, number, z=0.5) for number in (1, 2, 3)]  # an IoU of 1.5 / 2.5

    def aps(**options):
        found = figures(lifted, labels, names, **options)
        return [found[f"ap_3d/{name}"] for name in names[:3]] + [found["ap_3d"]]

    assert aps() == [0, 1, 0, pytest.approx(1 / 3)]
    assert aps(min_iou={"fire_truck": 0.6, "bus_stop": 0.61})[:3] == [1, 0, 0]
    assert aps(min_iou=0.25) == [1] * 4
    with pytest.raises(ConfigError, match="Did you mean bus_stop"):
        aps(min_iou={"busstop": 0.5})


def test_a_match_counts_in_its_labels_band_and_a_false_box_in_its_own():
    found = figures([box(45), box(30.1), box(35)], [box(29.9), box(35), box(60)])
    assert [found[f"ap_3d_{band}"] for band in ("0-30m", "30-50m", "50m+")] == [1, 0.5, 0]
    assert found["ap_3d"] == pytest.approx(2 / 3 * 2 / 3)


def test_a_match_needs_the_iou_that_counting_points_gives():
    rng = np.random.default_rng(0)
    points = rng.uniform(-3.5, 3.5, (400_000, 3))

    def inside(own):
        x, y, z = (points - own[:3]).T
        flat = (x + 1j * y) * np.exp(-1j * own[6])
        return (own[3:6] / 2 >= np.abs([flat.real, flat.imag, z]).T).all(1)

    for _ in range(5):
        one, other = (
            np.r_[rng.uniform(-0.5, 0.5, 3), rng.uniform(2, 4, 3), rng.uniform(-3, 3), 1]
            for _ in range(2)
        )
        iou = (inside(one) & inside(other)).sum() / (inside(one) | inside(other)).sum()
        aps = [figures([one], [other], min_iou=iou + gap)["ap_3d"] for gap in (-0.015, 0.015)]
        assert aps == [1, 0]
