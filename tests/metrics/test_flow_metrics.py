import numpy as np
import pytest
import torch

from densefeed import ConfigError
from densefeed.formats.flow import read_flow
from densefeed.metrics import EndPointError, FlAll, OnePixelAccuracy, OnePixelOutliers

METRICS = [EndPointError, FlAll, OnePixelOutliers, OnePixelAccuracy]


def random_flows():
    rng = np.random.default_rng(0)
    flow = rng.normal(0, 50, (6, 2, 20, 30)).astype("f4")
    prediction = flow + rng.normal(0, 3, flow.shape).astype("f4")
    valid = rng.random((6, 20, 30)) < np.linspace(0, 1, 6).reshape(6, 1, 1)
    return [torch.from_numpy(array) for array in (prediction, flow, valid)]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [(EndPointError, 12.2007), (FlAll, 20.6879), (OnePixelOutliers, 49.2185)],
)
def test_the_kitti_devkits_pair(real_data, metric, expected):
    folder = real_data / "flow/KITTI2015_devkit/matlab/data"
    (estimate, _), (truth, valid) = (read_flow(folder / f"flow_{n}.png") for n in ("est", "gt"))
    assert valid.sum() == 111_326
    flows = (torch.from_numpy(flow).permute(2, 0, 1)[None] for flow in (estimate, truth))
    value = metric()(*flows, torch.from_numpy(valid)[None])
    assert float(value) == pytest.approx(expected, abs=1e-4)


def test_each_equals_its_definition():
    prediction, flow, valid = arguments = random_flows()
    error, length = (prediction - flow).double().norm(dim=1), flow.double().norm(dim=1)
    expected = [
        error[valid].mean(),
        100 * ((error > 3) & (error / length > 0.05))[valid].double().mean(),
        100 * (error > 1)[valid].double().mean(),
        (error < 1)[valid].double().mean(),
    ]
    assert np.allclose([metric()(*arguments) for metric in METRICS], expected, rtol=1e-5)
    means = [error[row][valid[row]].mean() for row in range(1, 6)]  # row 0 has no label
    assert np.isclose(EndPointError(per_image=True)(*arguments), np.mean(means), rtol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
def test_batching_changes_no_bit(metric):
    pieces = metric()
    for rows in ([5], [0, 3], [1, 2, 4]):
        pieces.update(*(tensor[rows] for tensor in random_flows()))
    assert pieces.compute() == metric()(*random_flows())


@pytest.mark.parametrize("metric", METRICS)
def test_nan_counts_only_where_the_flow_is_known(metric):
    prediction, flow, valid = random_flows()
    clean = metric()(prediction, flow, valid)
    prediction[0] = torch.nan
    assert metric()(prediction, flow, valid) == clean
    prediction[5, 0, 0, 0] = torch.nan
    assert metric()(prediction, flow, valid).isnan()


def test_shapes_that_would_broadcast_are_refused():
    prediction, flow, valid = random_flows()
    for arguments in [
        (prediction[:1], flow, valid),
        (prediction, flow, valid[:1]),
        (prediction, flow, valid[:, None]),
        (prediction.movedim(1, -1), flow.movedim(1, -1), valid),
    ]:
        with pytest.raises(ConfigError, match=r"must be \[B,2,H,W\]"):
            EndPointError().update(*arguments)
