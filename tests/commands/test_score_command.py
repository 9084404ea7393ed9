"""`command=score` on folders that other programs wrote, with only the label files at hand."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from densefeed.formats import read_flow
from tests.support import scans, trees


@pytest.fixture
def score(cli):
    def run(dataset, root, folder, *words):
        places = (f"dataset={dataset}", f"dataset.root={root}", f"prediction_dir={folder}")
        return cli("command=score", *places, *words)

    return run


def figures(outcome):
    assert outcome.error is None, outcome.error
    return outcome.summary["metrics"]


def test_kittis_whole_validation_split_scores_as_the_devkit_does(score, real_data, tmp_path):
    source = real_data / "lidar/KITTI_AP"
    for name, folder in (("gt.zip", "kitti/training/label_2"), ("pred.zip", "found")):
        with zipfile.ZipFile(source / name) as archive:
            archive.extractall(tmp_path / folder)
    outcome = score("kitti_object", tmp_path / "kitti", tmp_path / "found", "mode=val_notrain")
    golden = {
        f"ap_{points.lower()}/{kind}/{name}/{level}": value
        for name, kinds in json.loads((source / "golden.json").read_bytes())["ap"].items()
        for kind, curves in kinds.items()
        for points, values in curves.items()
        for level, value in zip(("easy", "moderate", "hard"), values, strict=True)
    }
    assert figures(outcome) == pytest.approx(golden, abs=1e-3)
    assert outcome.summary["metric"]["name"] == "ap_r40/3d/Car/moderate"
    assert len(outcome.summary["worst"]["mistakes"]) == 10
    assert "76.69" in outcome.output and "3,769 samples, from all labelled" in outcome.output
    seeded = score("kitti_object", tmp_path / "kitti", tmp_path / "found", "dataset.val_split=0.1")
    assert "377 samples, from seeded split" in seeded.output
    assert "leave dataset.val_split out" in seeded.summary["warnings"][0]
    inside = score("kitti_object", tmp_path / "kitti/training/label_2", tmp_path / "found")
    assert "holds training/label_2" in inside.error and "kitti, would do" in inside.error


@pytest.mark.parametrize(
    ("dataset", "root", "labels"),
    [
        ("sintel", "flow/MPI-Sintel", "training/flow"),
        ("kitti_flow_2015", "flow/KITTI2015", "training/flow_occ"),
        ("kitti_flow_2012", "flow/KITTI2012", "training/flow_occ"),
        ("middlebury", "flow/Middlebury", "other-gt-flow"),
        ("flying_chairs", "flow/FlyingChairs_release", "data"),
        ("flying_chairs2", "flow/FlyingChairs2", "."),
        ("ade20k", "segmentation/ADE20K", "ADEChallengeData2016/annotations/validation"),
        ("voc2012", "segmentation/VOC2012", "VOCdevkit/VOC2012/SegmentationClass"),
        ("sbd", "segmentation/SBD", "benchmark_RELEASE/dataset/cls"),
        ("sift_flow", "segmentation/SIFTFlow", "SemanticLabels"),
        ("pascal_context", "segmentation/PascalContext", "trainval"),
        ("semantic_kitti", "lidar/SemanticKITTI", "dataset"),
    ],
)
def test_real_labels_scored_as_predictions_are_perfect(score, real_data, dataset, root, labels):
    outcome = score(dataset, real_data / root, real_data / root / labels, "mode=val_notrain")
    found = figures(outcome)
    assert found["epe"] == 0 if "epe" in found else found["miou"] == 1


def test_kittis_ap_on_a_few_real_frames_gets_a_warning(score, real_data):
    root = real_data / "lidar/KITTI"
    outcome = score("kitti_object", root, root / "training/label_2")
    assert "Even perfect results score below 100" in "".join(outcome.summary["warnings"])


def test_sintels_breakdown_is_plain_numpys_on_real_samples(score, real_data, tmp_path):
    root, errors, hidden = real_data / "flow/MPI-Sintel/training", [], []
    for path in sorted(root.glob("flow/*/*.flo")):
        flow, picture = read_flow(path), f"{path.parent.name}/{path.stem}.png"
        flow = flow[0] if isinstance(flow, tuple) else flow
        trees.save(tmp_path / "clean" / path.parent.name / path.name.replace("_", ""), flow / 2)
        valid = np.array(Image.open(root / "invalid" / picture).convert("L")) == 0
        errors.append(np.hypot(*(flow[valid] / 2).T))
        hidden.append(np.array(Image.open(root / "occlusions" / picture).convert("L"))[valid] > 0)
    error, occluded = np.concatenate(errors, dtype=float), np.concatenate(hidden)
    found = figures(score("sintel", root.parent, tmp_path, "mode=val_notrain"))
    assert found["epe/matched"] == pytest.approx(error[~occluded].mean())
    assert found["epe/unmatched"] == pytest.approx(error[occluded].mean())


def test_kittis_foreground_comes_from_its_object_map(score, tmp_path):
    objects, flow = trees.blocks([0, 0, 0, 7]), trees.constant_flow(1, 2)
    for folder, content in (("flow_occ", flow), ("flow_noc", flow), ("obj_map", objects)):
        trees.save(tmp_path / f"kitti/training/{folder}/000000_10.png", content)
    trees.save(tmp_path / "found/flow/000000_10.png", flow + objects[..., None].astype("f4"))
    words = (tmp_path / "kitti", tmp_path / "found", "mode=val_notrain")
    found = figures(score("kitti_flow_2015", *words))
    assert (found["fl_bg"], found["fl_fg/noc"], found["fl_all"]) == (0, 100, 25)


def test_spring_counts_the_nearest_of_its_four_vectors(score, tmp_path):
    truth = trees.constant_flow(9, 0, (16, 24))
    truth[1::2, 1::2] = 0
    name = "0001/flow_FW_left/flow_FW_left_0001.flo5"
    trees.save(tmp_path / "spring/train" / name, truth)
    trees.save(tmp_path / "found" / name, trees.constant_flow(0, 0.5, (8, 12)))
    words = ("mode=val_notrain", "dataset.camera=left", "dataset.direction=forward")
    found = figures(score("spring", tmp_path / "spring", tmp_path / "found", *words))
    assert (found["epe"], found["1px"]) == (0.5, 0)


def test_a_cityscapes_submission_needs_no_photos_and_gets_a_picture(score, tmp_path):
    shutil.rmtree(trees.cityscapes(tmp_path / "city") / "leftImg8bit")
    trees.save(tmp_path / "found/ulm_000001_000019_pred_labelIds.png", trees.blocks([7, 7, 33, 7]))
    trees.save(tmp_path / "found/bonn_pred_labelIds.png", trees.blocks([7]))
    outcome = score("cityscapes", tmp_path / "city", tmp_path / "found")
    found = figures(outcome)
    assert [found[f"iou/{name}"] for name in ("road", "car", "bicycle", "sky")] == [0.5, 0, 1, None]
    assert Image.open(outcome.folder / "confusion.png").size > (19, 19)
    assert "bonn_pred_labelIds.png" in "".join(outcome.summary["warnings"])

    trees.save(tmp_path / "found/ulm_000001_000019_pred_labelIds.png", trees.blocks([7])[::2, ::2])
    assert "labelIds.png does not fit" in score("cityscapes", tmp_path, tmp_path / "found").error


@pytest.mark.slow
@pytest.mark.usefixtures("untrained")
def test_both_of_our_layouts_score_alike_on_a_download_with_no_training_part(cli, score, tmp_path):
    root = trees.ade20k(tmp_path / "ade")
    for folder in root.glob("*/*/training"):
        shutil.rmtree(folder)
    words = ("dataset=ade20k", f"dataset.root={root}")
    logged = figures(cli("command=validate", *words))
    for name, submission in (("plain", False), ("submitted", True)):
        chosen = (f"prediction_dir={tmp_path / name}", f"command.submission={submission}")
        assert cli("command=predict", *words, *chosen).error is None
    for name in ("plain", "plain/val", "submitted"):
        # An untrained model's classes do not show how a submission numbers them.
        numbering = f"command.numbering={'dataset' if name == 'submitted' else 'null'}"
        found = figures(score("ade20k", root, tmp_path / name, numbering))
        assert {f"val/source/{n}": v for n, v in found.items()}.items() <= logged.items()


def test_boxes_with_no_camera_get_the_unofficial_ap_and_a_missing_file_is_named(score, tmp_path):
    root = scans.lidar_folder(tmp_path / "scans")
    shutil.rmtree(root / "points")
    folder = shutil.copytree(root / "labels", tmp_path / "found")
    words = ("lidar_folder", root, folder, "mode=val_notrain")
    (last := max(folder.iterdir())).write_text("")
    outcome = score(*words)
    assert figures(outcome)["unofficial_bev_ap"] == pytest.approx(0.75)
    assert next(iter(outcome.summary["worst"]["missed"])) == last.stem
    last.unlink()
    outcome = score(*words)
    assert f"1 sample: {last.stem} ({last.name})" in outcome.error
    assert outcome.summary["missing_predictions"] == {last.stem: last.name}


@pytest.mark.slow
@pytest.mark.usefixtures("untrained")
def test_a_mixture_is_scored_by_part_and_as_a_whole(cli, tmp_path):
    parts = "{a:{dataset:synthetic_flow,num_samples:8},b:{dataset:synthetic_flow,num_samples:24}}"
    words = ("dataset=mix", f"+dataset.parts={parts}", f"prediction_dir={tmp_path}")
    logged = figures(cli("command=validate", *words))
    assert cli("command=predict", *words).error is None
    found = figures(cli("command=score", *words))
    for ours, theirs in (("epe", "val/epe"), ("a/epe", "val/epe/a"), ("b/epe", "val/epe/b")):
        assert found[ours] == pytest.approx(logged[theirs], rel=1e-4)
        assert found[ours] == pytest.approx(logged[f"val/source/{ours}"])


def test_kitti_results_with_no_scores_among_others_are_named(score, tmp_path):
    line = "Car 0 0 1.8 380 180 450 230 1.5 1.6 4 -9 1.7 30 1.5"
    for frame, result in enumerate([f"{line} 0.9", line, ""]):
        for folder, text in (("kitti/training/label_2", line), ("found", result)):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / f"{frame:06}.txt").write_text(text)
    error = score("kitti_object", tmp_path / "kitti", tmp_path / "found", "mode=val_notrain").error
    assert "1 file with no scores among files that have them: 000001.txt." in error


def test_sintels_passes_are_scored_apart(score, tmp_path):
    trees.save(tmp_path / "sintel/training/flow/alley/frame_0001.flo", trees.constant_flow(0, 0))
    for name, error in (("clean/alley", 1), ("final/alley", 3), ("final/other", 0)):
        trees.save(tmp_path / f"found/{name}/frame0001.flo", trees.constant_flow(error, 0))
    words = ("mode=val_notrain", "dataset.pass_name=both")
    outcome = score("sintel", tmp_path / "sintel", tmp_path / "found", *words)
    assert [figures(outcome)[name] for name in ("clean/epe", "final/epe", "epe")] == [1, 3, 2]
    (extra,) = (warning for warning in outcome.summary["warnings"] if "final/other" in warning)
    assert "val_notrain" not in extra


def test_vocs_results_are_read_by_their_colours_and_strange_values_are_named(score, tmp_path):
    words = ("voc2012", trees.voc(tmp_path / "voc"), tmp_path / "found")
    path = tmp_path / "found/results/VOC2012/Segmentation/comp6_val_cls/c.png"
    trees.save(path, trees.blocks([0, 1, 77, 0]))
    error = score(*words).error
    assert "77" in error and "Save each prediction" in error and "download" not in error
    colors = np.array([[0, 0, 0], [128, 0, 0], [192, 128, 128]], np.uint8)
    picture = Image.fromarray(colors[trees.blocks([0, 1, 2, 0])])
    for saved in (picture, picture.quantize()):
        saved.save(path)
        assert figures(outcome := score(*words))["miou"] == 1
    assert "scored by their colours" in "".join(outcome.summary["warnings"])
