"""`get_samples`, with tfoptflow's arguments, layouts and order."""

import inspect

import cv2
import numpy as np
import pytest
from PIL import Image

from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed import transforms as T
from tests.support.batches import stream


@pytest.fixture
def dm(downloads):
    steps = {"crop": T.RandomCrop((24, 32)), "aug": [T.HorizontalFlip(p=0.5)], "pad": T.Pad(20)}
    return D.SintelDataModule(root=downloads, batch_size=2, **steps)


def stored(root, top, full_id):
    """A pair and its flow, read by Pillow and OpenCV."""
    frames = [np.asarray(Image.open(root / top / "clean" / name)) for name in full_id[:2]]
    return np.stack(frames), cv2.readOpticalFlow(str(root / "training/flow" / full_id[2]))


def test_the_arguments_and_their_defaults():
    parameters = list(inspect.signature(D.FlowDataModule.get_samples).parameters.values())[1:8]
    assert [(parameter.name, parameter.default) for parameter in parameters] == [
        *(("num_samples", 0), ("idx", None), ("split", "val"), ("as_list", True)),
        *(("deterministic", False), ("as_tuple", False), ("simple_IDs", False)),
    ]


@pytest.mark.parametrize("base", ["val", "test"])
@pytest.mark.parametrize("ending", ["", "_with_preds", "_with_pred_paths"])
def test_what_each_evaluation_split_returns(dm, downloads, tmp_path, base, ending):
    for batch in dm.val_dataloader() if base == "val" else dm.test_dataloader():
        guess = np.full((2, 2, 60, 80), 0.5) + batch["position"].numpy().reshape(2, 1, 1, 1)
        dm.write_predictions(batch, guess, tmp_path)
    columns = list(dm.get_samples(idx=[1, 0], split=base + ending))
    assert all(type(column) is list and len(column) == 2 for column in columns)
    ids, pairs = columns.pop(), columns.pop(0)
    assert [name[0][-8:] for name in ids] == ["0002.png", "0001.png"]
    top = "training" if base == "val" else "test"
    pair, flow = stored(downloads / "MPI-Sintel", top, ids[0])
    assert pairs[0].dtype == np.uint8 and np.array_equal(pairs[0], pair)
    if base == "val":
        flows = columns.pop(0)
        assert flows[0].dtype == np.float32 and np.array_equal(flows[0], flow)
    if ending:
        saved = columns.pop(0)
        saved = [cv2.readOpticalFlow(path) for path in saved] if "paths" in ending else saved
        assert np.array_equal(saved, [np.full((48, 64, 2), value) for value in (1.5, 0.5)])
    assert not columns


def test_train_is_cropped_and_augmented_but_not_padded(dm):
    pairs, flows, ids = dm.get_samples(idx=[3] * 20, split="train", simple_IDs=True)
    assert ids == [dm.ids("train")[3]] * 20
    assert (pairs[0].shape, flows[0].shape) == ((2, 24, 32, 3), (24, 32, 2))
    assert {flow[0, 0, 0] for flow in flows} == {2, -2}
    for (one, two), flow in zip(pairs, flows, strict=True):
        u, v = flow[0, 0].astype(int)
        assert np.array_equal(np.roll(one, (v, u), (0, 1))[2:-2, 2:-2], two[2:-2, 2:-2])


def test_val_takes_the_fixed_steps_but_the_splits_with_predictions_do_not(downloads, tmp_path):
    dm = D.SintelDataModule(root=downloads, scale=T.Resize((24, 128)), prediction_dir=tmp_path)
    assert dm.get_samples(1)[1][0][0, 0].tolist() == [4, 0.5]
    assert dm.get_samples(1, split="val_with_pred_paths")[1][0].shape == (48, 64, 2)
    assert dm.get_samples(1, split="test")[0][0].shape == (2, 48, 64, 3)


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_arrays_and_tuples(dm, split):
    pairs, *_, ids = dm.get_samples(1, split=split, as_list=False, deterministic=True)
    assert (pairs.ndim, len(pairs), ids.shape) == (5, 1, (1, 3))
    (pair,), *_ = dm.get_samples(1, split=split, as_tuple=True, deterministic=True)
    assert type(pair) is tuple and np.array_equal(pair, pairs[0])


def test_deterministic_gives_the_first_samples_or_all_that_there_are(dm):
    for count in (2, 99):
        ids = dm.get_samples(count, split="train", deterministic=True, simple_IDs=True)[2]
        assert ids == dm.ids("train")[:count]


def test_random_calls_differ_yet_repeat_from_run_to_run(downloads):
    def calls(**settings):
        dm = D.SintelDataModule(root=downloads, **settings)
        return [dm.get_samples(6, split="test", simple_IDs=True)[1] for _ in range(3)]

    ids = calls()
    assert ids == calls(cache="memory") != calls(seed=1)
    assert len(set(map(tuple, ids))) == 3
    assert all(len(set(call)) == 6 for call in ids)


def test_it_moves_no_epoch_and_changing_its_arrays_harms_no_cache(downloads):
    touched, fresh = (D.SintelDataModule(root=downloads, cache="memory") for _ in range(2))
    pairs, flows, _ = touched.get_samples(4, split="train")
    for array in pairs + flows:
        array[:] = 0
    assert stream(touched.train_dataloader()) == stream(fresh.train_dataloader())


def test_sparse_flow_comes_with_its_mask_on_request(downloads):
    dm = D.KittiFlow2015DataModule(root=downloads, mode="val_notrain")
    _, (flow,), _, (valid,) = dm.get_samples(idx=0, with_valid=True)
    assert np.array_equal(flow.any(-1), valid) and 0.4 < valid.mean() < 0.6
    assert dm.get_samples(idx=0, split="test")[1] == [
        ("000000_10.png", "000000_11.png", "000000_10.flo")
    ]
    with pytest.raises(ConfigError, match="as_list=False needs samples of one size"):
        dm.get_samples(2, as_list=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "num_samples is 0"),
        ({"num_samples": 3}, "num_samples is 3, but val has 2 samples"),
        ({"idx": [2]}, "positions in val: 0 to 1"),
        ({"idx": [-1]}, "positions in val"),
        ({"idx": [0.5]}, "positions in val"),
        ({"idx": 0, "split": "valid"}, "Did you mean val"),
        ({"idx": 0, "split": "val_with_preds"}, "needs prediction_dir"),
        ({"idx": 0, "split": "test", "with_valid": True}, "no true flow"),
    ],
)
def test_a_wrong_request_says_what_is_wrong(dm, arguments, message):
    with pytest.raises(ConfigError, match=message):
        dm.get_samples(**arguments)


def test_what_is_not_there_is_an_error_and_not_a_shorter_list(downloads, tmp_path):
    with pytest.raises(ConfigError, match="mode=val has no train data"):
        D.SintelDataModule(root=downloads, mode="val").get_samples(1, split="train")
    with pytest.raises(ConfigError, match="val_split=0 holds no samples out"):
        D.SintelDataModule(root=downloads, val_split=0).get_samples(1)
    dm = D.SintelDataModule(root=downloads, prediction_dir=tmp_path)
    with pytest.raises(DataError, match=r"alley_1/frames_0001_0002\.flo is missing"):
        dm.get_samples(idx=0, split="test_with_preds")
