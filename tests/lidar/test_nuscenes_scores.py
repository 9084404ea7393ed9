"""nuScenes' results file and its figures, against the devkit's."""

import json

import pytest

from densefeed.reports.directions import direction_by_name

ERRORS = {"trans": "ate", "scale": "ase", "orient": "aoe", "vel": "ave", "attr": "aae"}


@pytest.fixture(scope="module")
def scene(real_data):
    return real_data / "lidar/nuScenes_eval"


@pytest.fixture
def score(cli):
    def run(root, folder, *words):
        places = (f"dataset.root={root}", f"prediction_dir={folder}")
        return cli("command=score", "dataset=nuscenes", *places, *words)

    return run


def test_every_figure_is_the_devkits(scene, score):
    golden, outcome = json.loads((scene / "golden.json").read_text()), score(scene, scene)
    theirs = {"map": golden["mean_ap"], "nds": golden["nd_score"]}
    theirs |= {f"m{ours}": golden["tp_errors"][f"{name}_err"] for name, ours in ERRORS.items()}
    for name, errors in golden["label_tp_errors"].items():
        theirs[f"ap/{name}"] = golden["mean_dist_aps"][name]
        theirs |= {f"ap/{name}/{limit}": ap for limit, ap in golden["label_aps"][name].items()}
        theirs |= {f"{ours}/{name}": errors[f"{kind}_err"] for kind, ours in ERRORS.items()}
    assert outcome.summary["metrics"] == pytest.approx(theirs, abs=1e-8)
    assert outcome.summary["metric"]["name"] == "nds"
    assert {direction_by_name(name) for name in ("nds", "map", "ap/car/0.5")} == {"higher"}
    assert {direction_by_name(name) for name in ("val/source/mate", "aoe/bus")} == {"lower"}
    assert "No label of construction_vehicle, trailer, barrier, traffic_cone" in outcome.output
