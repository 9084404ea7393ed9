"""KITTI's official AP, against the devkit's figures and a plain port of it."""

import json
import warnings

import numpy as np
import pytest

from benchmarks import kitti_ap
from densefeed.errors import ConfigError, DataError, DataWarning
from densefeed.formats.kitti_objects import decode_labels, decode_results
from densefeed.metrics import KittiScores

TYPES = ["Car", "car", "Car", "Van", "Pedestrian", "Person_sitting", "Cyclist", "Truck", "DontCare"]


def line(type="Car", x=0, score="", alpha=0, tall=50, size="1.5 1.6 4"):
    return f"{type} 0 0 {alpha} {20 * x} 0 {20 * x + 90} {tall} {size} {x} 1 20 0 {score}\n"


def scored(frames, **options):
    scores = KittiScores(**options)
    for id, (labels, results) in frames.items():
        scores.update(id, decode_results(results.encode(), id), decode_labels(labels.encode(), id))
    return scores


def random_frame(rng):
    """Crowded, and on a coarse grid, so that overlaps, heights and scores tie with their limits."""
    labels, results = [], []
    for _ in range(rng.choice([0, 4, 12])):
        type, left = rng.choice(TYPES), 10 * rng.integers(8)
        picture = [left, 100, left + 100, 100 + rng.choice([24, 25, 26, 40, 41, 50, 50, 60])]
        box = [1.5, 2, 4, *rng.normal((0, 1, 20), (0.8, 0.1, 0.8)), rng.normal(0, 0.3)]
        state = [rng.choice([0, 0, 0, 0.15, 0.3, 0.5, 0.6]), rng.choice([0, 0, 0, 1, 2, 3])]
        row = np.array([*state, rng.uniform(-3, 3), *picture, *box])
        nowhere = [*row[:7], -1, -1, -1, -1000, -1000, -1000, -10]
        labels.append([type, *(nowhere if type == "DontCare" else row)])
        for _ in range(rng.integers(4)):
            found = row.copy()
            found[3:7] += rng.choice([0, 0, 0, -10, 10, 30], 4)
            found[[2, *range(7, 14)]] += rng.normal(0, rng.choice([0, 0.05, 0.2]), 8)
            named = type if rng.random() < 0.7 else rng.choice(TYPES)
            results += [[named, *found, rng.integers(-3, 9) / 8]] * rng.choice([1, 1, 2])
    results = [results[i] for i in rng.permutation(len(results))] if rng.random() < 0.9 else []
    return ["\n".join(" ".join(map(str, row)) for row in own).encode() for own in (labels, results)]


@pytest.mark.parametrize(("seed", "count"), list(enumerate([0, 1, 2, 5, 12, 30, 30, 90])))
def test_random_frames_score_as_in_the_plain_port(seed, count):
    rng = np.random.default_rng(seed)
    files = {str(number): random_frame(rng) for number in range(count)}
    ours = kitti_ap.ours(files)
    assert ours == pytest.approx(kitti_ap.theirs(files), abs=1e-9)
    assert ours == kitti_ap.ours(dict(reversed(files.items())))
    assert count < 30 or sum(figure > 0 for figure in ours.values()) > 50


def test_the_validation_split_scores_as_in_the_devkit(real_data):
    golden = json.loads((real_data / "lidar/KITTI_AP/golden.json").read_text())
    expected = {
        f"ap_{points.lower()}/{kind}/{name}/{level}": figure
        for name, kinds in golden["ap"].items()
        for kind, both in kinds.items()
        for points, figures in both.items()
        for level, figure in zip(golden["difficulties"], figures, strict=True)
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        figures = kitti_ap.ours(kitti_ap.validation_files(real_data))
    assert len(expected) == 72 and figures == pytest.approx(expected, abs=1e-4)


def test_a_few_real_labels_as_results_fall_short_with_a_warning(real_data):
    paths = (real_data / "lidar/KITTI/training/label_2").glob("*.txt")
    scores = scored({path.stem: [path.read_text()] * 2 for path in paths})
    with pytest.warns(DataWarning, match="Car easy has 4, Car moderate has 16, Car hard has 18"):
        assert scores.table()[3][:5] == ["Car", "3d", "7.50", "37.50", "42.50"]
    assert {figure for _, figure in scores.worst()} == {0}


@pytest.mark.parametrize(("count", "expected"), [(40, 97.5), (41, 100)])
def test_the_warning_ends_where_perfect_results_score_100(count, expected, recwarn):
    figures = scored({str(i): (line(), line()) for i in range(count)}, classes=["Car"]).compute()
    assert figures["ap_r40/3d/Car/easy"] == expected and len(figures) == 24
    assert any("recall points" in str(w.message) for w in recwarn) == (expected < 100)


def test_one_result_with_no_alpha_takes_aos_away():
    scores = scored({"a": (line(), line() + line("Cyclist", alpha=-10))})
    assert len(scores.compute()) == 54 and "aos" not in str([scores.compute(), scores.table()])


@pytest.mark.parametrize("size", ["1.5 1.6 4", "-1 -1 -1"])
def test_frames_rank_by_misses_and_confident_false_positives(size):
    def found(*pairs):
        return "".join(line(x=x, score=score, size=size) for x, score in pairs)

    frames = {
        "clutter": (line(), found((0, 0.9), *[(x, 0.01) for x in (10, 20, 30)])),
        "ghost": (line(), found((0, 0.8), (10, 0.95))),
        "missed": (line() + line(x=10) + line(x=20, tall=20), ""),
        "van": (line("Van"), found((0, 0.9))),
    }
    assert scored(frames).worst(3) == [("missed", 2), ("ghost", 1), ("clutter", 0)]


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (line("vehicle"), "give it KITTI's name"),
        ("", "No result has the type Car, so its AP is 0. The model detected no such object"),
        (line(size="4 1.5 1.6"), "l, h, w"),
    ],
)
def test_common_slips_in_results_are_named(result, words):
    with pytest.warns(DataWarning) as caught:
        scored({"a": (line(), result)}).compute()
    assert any(words in str(warning.message) for warning in caught)


def test_wrong_arguments_are_refused():
    with pytest.raises(ConfigError, match="Did you mean Car"):
        KittiScores(["car"])
    labels, results = decode_labels(line().encode(), "a"), decode_results(line().encode(), "a")
    with pytest.raises(ConfigError, match="Give the results first"):
        KittiScores().update("a", labels, results)
    results.numbers[0, 14] = np.nan
    with pytest.raises(ConfigError, match="not finite"):
        KittiScores().update("a", results, labels)


@pytest.mark.parametrize(
    ("old", "new"),
    [("Car ", "\ufeffCar "), ("\n", "\r\n"), ("\n", "\r"), (" ", "\t"), ("\n", "\n \n\n  ")],
)
def test_text_reads_the_same_however_it_was_saved(old, new):
    data = (line(score=0.15) + line("DontCare", score=-2)).replace(old, new).encode()
    types, numbers = decode_results(data, "a")
    assert types == ("Car", "DontCare") and numbers[:, 14].tolist() == [0.15, -2]
    assert numbers[0, :14].tolist() == [0, 0, 0, 0, 0, 90, 50, 1.5, 1.6, 4, 0, 1, 20, 0]
    assert np.array_equal(decode_labels(data, "a").numbers, numbers[:, :14])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\nCar 1 2 3", "has 4 fields on line 2"),
        (line(score="nan").encode(), "has 'nan' on line 1"),
        (line(score="0,5").encode(), "has '0,5' on line 1"),
        ((line(score=1) + line()).encode(), "has a score on some lines only"),
        (line().encode("utf-16"), "is not UTF-8"),
        (line().encode() * 10_001, "has over 10,000 objects"),
    ],
    ids=range(6),
)
def test_bad_text_is_refused_by_its_files_name(data, words):
    with pytest.raises(DataError, match=f"7.txt {words}"):
        decode_results(data, "7.txt")
