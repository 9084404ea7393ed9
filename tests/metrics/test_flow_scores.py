"""The flow benchmarks' figures, against plain NumPy."""

import numpy as np
import pytest
import torch

from densefeed.errors import ConfigError
from densefeed.formats.flow import read_flow
from densefeed.metrics import EndPointError, FlAll, FlowScores
from tests.support.decoding import read_binary_mask, read_marked_flow


def plain(guess, truths, occluded, front, starts=()):
    """Over known pixels: [N,2], [truths,N,2], and bool [N] twice. `starts` parts the images."""
    error = np.linalg.norm(truths.astype(float) - guess, axis=2).min(0)
    lengths = np.linalg.norm(truths.astype(float), axis=2)
    speed, fl = lengths.mean(0), 100 * ((error > 3) & (error > 0.05 * lengths.max(0)))
    wauc = sum((1 - (i - 1) / 100) * np.mean(error <= i / 20) for i in range(1, 101)) / 0.505
    px1, px3 = 100 * (error > 1), 100 * (error > 3)
    values = {"epe": error, "fl_all": fl, "1px": px1, "3px": px3, "3px/noc": px3[~occluded]}
    values["epe_per_image"] = np.array([own.mean() for own in np.split(error, starts)])
    regions = {"s0-10": speed < 10, "s10-40": (speed >= 10) & (speed < 40), "s40+": speed >= 40}
    for name, where in (regions | {"matched": ~occluded, "unmatched": occluded}).items():
        values |= {f"epe/{name}": error[where], f"1px/{name}": px1[where]}
    for name, where in {"all": front | ~front, "bg": ~front, "fg": front}.items():
        values |= {f"fl_{name}": fl[where], f"fl_{name}/noc": fl[where & ~occluded]}
    means = {key: own.mean() if len(own) else np.nan for key, own in values.items()}
    return pytest.approx(means | {"wauc": wauc}, rel=1e-9, nan_ok=True)


def planes(flow):
    return flow.transpose(2, 0, 1)


def test_sintels_samples_pool_as_in_numpy(real_data):
    root, scores, pixels = real_data / "flow/MPI-Sintel/training", FlowScores(), []
    for scene in ("alley_1", "market_5"):
        flow = read_flow(root / f"flow/{scene}/frame_0002.flo")[0]
        invalid, hidden = (
            read_binary_mask(root / f"{kind}/{scene}/frame_0002.png") > 0
            for kind in ("invalid", "occlusions")
        )
        guess, front = np.roll(flow, 5, 1) * 0.93, flow[..., 0] > 0
        scores.update(
            scene, planes(guess), planes(flow), ~invalid, occluded=hidden, foreground=front
        )
        pixels.append([own[~invalid] for own in (guess, flow, hidden, front)])
    guess, flow, hidden, front = map(np.concatenate, zip(*pixels, strict=True))
    assert scores.compute() == plain(guess, flow[None], hidden, front, [len(pixels[0][0])])
    assert [id for id, _ in scores.worst()] == ["market_5", "alley_1"]


def test_kittis_estimates_score_as_measured(real_data):
    root, scores = real_data / "flow/KITTI2015_devkit/matlab/data", FlowScores()
    scores.update("a", *(planes(read_marked_flow(root / f"flow_{n}.png")) for n in ("est", "gt")))
    expected = {"epe": 12.2007, "fl_all": 20.6879, "1px": 49.2185, "wauc": 53.5034}
    expected |= {"epe/s0-10": 0.9121, "epe/s10-40": 2.0923, "epe/s40+": 23.9390}
    assert {key: scores.compute()[key] for key in expected} == pytest.approx(expected, abs=1e-4)

    root, scores = real_data / "flow/KITTI2012", FlowScores()
    guess = read_marked_flow(root / "estimates/LKflow_000157_10.png")
    flow, valid = read_flow(root / "training/flow_occ/000157_10.png")
    visible = read_flow(root / "training/flow_noc/000157_10.png")[1]
    scores.update("a", planes(guess), planes(flow), valid, occluded=~visible)
    expected = {"epe": 2.7941, "epe/matched": 2.7504, "3px": 34.4854, "3px/noc": 34.0476}
    assert {key: scores.compute()[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_real_truth_as_a_prediction_is_perfect(real_data):
    scores, root = FlowScores(), real_data / "flow"
    for path in [*root.glob("Middlebury/**/*.flo"), *root.glob("KITTI*/training/flow_occ/*.png")]:
        scores.update(str(path), *[planes(read_marked_flow(path))] * 2)
    figures = scores.compute()
    assert len(scores.worst()) > 2 and figures.pop("wauc") == 100 and set(figures.values()) == {0}


def test_springs_four_truths_score_as_in_numpy():
    rng = np.random.default_rng(0)
    guess = rng.normal(0, 40, (30, 40, 2))
    flow = guess.repeat(2, 0).repeat(2, 1) + rng.normal(0, 4, (60, 80, 2))
    flow[rng.random((60, 80)) < 0.05, 1] = np.nan
    hidden, front = rng.random((2, 30, 40)) < 0.3
    four = flow.reshape(30, 2, 40, 2, 2).transpose(1, 3, 0, 2, 4).reshape(4, 30, 40, 2)
    known, scores = ~np.isnan(four).any((0, 3)), FlowScores()
    masks = {"occluded": hidden, "foreground": front}
    scores.update("a", planes(guess), planes(flow), **masks, four_truths=True)
    assert scores.compute() == plain(guess[known], four[:, known], hidden[known], front[known])


def test_tensors_score_as_in_the_batch_metrics():
    generator, scores = torch.Generator().manual_seed(0), FlowScores()
    guess, flow = 3 * torch.randn(2, 3, 2, 8, 8, generator=generator)
    guess, valid = guess.bfloat16().requires_grad_(), flow[:, 0] > 0
    for row in range(3):
        scores.update(str(row), guess[row], flow[row], valid[row])
    for key, metric in {"epe": EndPointError(), "fl_all": FlAll()}.items():
        assert scores.compute()[key] == pytest.approx(float(metric(guess, flow, valid)), abs=1e-4)


def test_a_figure_appears_only_if_every_sample_has_its_mask():
    scores, flow, mask = FlowScores(), np.ones((2, 3, 3)), np.eye(3)
    scores.update("a", flow, flow, occluded=mask, foreground=mask)
    assert {"epe/unmatched", "fl_fg/noc"} < scores.compute().keys()
    scores.update("b", flow, flow, foreground=mask)
    assert "fl_fg" in scores.compute() and not {"epe/matched", "fl_fg/noc"} & {*scores.compute()}
    scores.update("c", flow, flow)
    assert len(scores.compute()) == 12 and ["epe/s40+", "-"] in scores.table()


@pytest.mark.parametrize("hole", [np.nan, np.inf, 1e10])
def test_a_hole_in_a_prediction_counts_only_where_the_truth_is_known(hole):
    scores, flow = FlowScores(), np.zeros((2, 3, 3), np.float32)
    guess = np.where(np.eye(3), hole, flow + np.reshape([3, 4], (2, 1, 1)))
    scores.update("fine", guess, flow, np.eye(3) == 0)
    scores.update("unlabelled", guess, flow, np.zeros((3, 3)))
    assert scores.compute()["epe"] == 5
    scores.update("holed", guess, flow)
    assert np.isnan([*scores.compute().values()]).all()
    assert scores.worst() == [("holed", np.inf), ("fine", 5)]


@pytest.mark.parametrize(
    "shapes",
    [[(2, 4, 4), (2, 8, 8)], [(4, 4, 2)] * 2, [(2, 2, 4, 4)] * 2, [(2, 4, 4), (2, 4, 4), (4, 1)]],
)
def test_other_shapes_are_refused(shapes):
    with pytest.raises(ConfigError, match=r"must be \[2,H,W\]"):
        FlowScores().update("a", *map(np.zeros, shapes))
