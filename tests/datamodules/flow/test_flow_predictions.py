"""Predictions go back onto the source's grid, and into the benchmarks' layouts."""

import cv2
import h5py
import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from densefeed import ConfigError
from densefeed import datamodules as D
from densefeed import transforms as T
from densefeed.errors import DataWarning
from densefeed.pictures.flow import flow_to_color
from tests.support import trees
from tests.support.batches import first

QUIET = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}


class Oracle(pl.LightningModule):
    """Predicts the true flow, and nonsense in the padding."""

    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return batch["flow"].masked_fill(batch["padding"][:, :1], 500)


def ramp(size):
    """Flow that differs at every pixel, and that bilinear resampling keeps exactly."""
    y, x = np.indices(size, "f4")
    return np.dstack([x / 8 - y / 16, 3 - y / 4])


def ramps(root, **settings):
    sizes = [(45, 61), (38, 70), (51, 50)]
    trees.chairs(root, pairs=[(*trees.moving_pair(size=size)[:2], ramp(size)) for size in sizes])
    return D.FlyingChairsDataModule(root=root, mode="val_notrain", batch_size=2, **settings)


def guess(batch):
    return (
        torch.from_numpy(ramp(batch["padding"].shape[-2:]))
        .permute(2, 0, 1)[None]
        .expand(len(batch["id"]), -1, -1, -1)
    )


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("pad", [None, T.Pad(16), T.Pad(16, "edge", "center")])
def test_padding_is_undone_to_the_bit(tmp_path, pad):
    dm = ramps(tmp_path / "data", pad=pad)
    for batch in dm.val_dataloader():
        dm.write_predictions(batch, Oracle().predict_step(batch, 0), tmp_path / "out")
    assert files(tmp_path / "out") == [f"training/pair_0000{n}.flo" for n in (1, 2, 3)]
    for n in (1, 2, 3):
        written = (tmp_path / f"out/training/pair_0000{n}.flo").read_bytes()
        assert written == (tmp_path / f"data/data/0000{n}_flow.flo").read_bytes()


@pytest.mark.parametrize("size", [(30, 100), (77, 33)])
def test_the_callback_undoes_scaling_and_get_samples_finds_its_files(tmp_path, size):
    dm = ramps(tmp_path / "data", scale=T.Resize(size), pad=T.Pad(16, align="center"))
    trainer = pl.Trainer(callbacks=[D.PredictionWriter(tmp_path / "out")], **QUIET)
    trainer.predict(Oracle(), datamodule=dm, return_predictions=False)
    _, flows, predictions, _ = dm.get_samples(3, split="val_with_preds")
    for flow, prediction in zip(flows, predictions, strict=True):
        assert np.abs(prediction - flow)[2:-2, 2:-2].max() < 1e-3
        assert np.abs(prediction - flow).max() < 0.2  # at the border nothing is extrapolated


def test_a_16_bit_trainer_does_not_round_the_way_back(tmp_path):
    dm = ramps(tmp_path / "data", scale=T.Resize((77, 33)))
    for precision in ("32-true", "bf16-true"):
        writer = D.PredictionWriter(tmp_path / precision)
        pl.Trainer(callbacks=[writer], precision=precision, **QUIET).predict(Oracle(), dm)
    full, half = (tmp_path / name / "training/pair_00002.flo" for name in ("32-true", "bf16-true"))
    assert full.read_bytes() == half.read_bytes()


def test_what_a_crop_left_out_is_saved_as_unknown(tmp_path):
    dm = ramps(tmp_path / "data", crop=T.CenterCrop((21, 31)))
    batch = first(dm.val_dataloader())
    saved = cv2.readOpticalFlow(str(dm.write_predictions(batch, batch["flow"], tmp_path)[0]))
    assert np.array_equal(saved[12:33, 15:46], ramp((45, 61))[12:33, 15:46])
    assert (saved[..., 0] < 1e9).sum() == 21 * 31


def test_fillers_are_skipped_and_any_float_type_is_taken(tmp_path):
    dm = ramps(tmp_path / "data")
    batch = first(dm.val_dataloader()) | {"is_filler": torch.tensor([False, True])}
    predictions = guess(batch).bfloat16().requires_grad_()
    assert [path.name for path in dm.write_predictions(batch, predictions, tmp_path)] == [
        "pair_00001.flo"
    ]


def test_passes_and_splits_never_share_a_file(downloads, tmp_path):
    for pass_name in ("clean", "final"):
        dm = D.SintelDataModule(root=downloads, pass_name=pass_name, mode="val_notrain")
        for batch in (*dm.val_dataloader(), *dm.test_dataloader()):
            dm.write_predictions(batch, guess(batch), tmp_path)
    assert len(files(tmp_path)) == 24
    both = D.SintelDataModule(root=downloads, pass_name="both", prediction_dir=tmp_path)
    assert len(both.get_samples(12, split="test_with_preds")[1]) == 12


def submit(cls, root, folder, **settings):
    dm = cls(root=root, mode="test", pad=T.Pad(32), **settings)
    for batch in dm.test_dataloader():
        dm.write_predictions(batch, guess(batch), folder, submission=True)
    return files(folder)


def test_sintels_submission(downloads, tmp_path):
    assert submit(D.SintelDataModule, downloads, tmp_path, pass_name="both") == [
        f"{pass_name}/{scene}/frame000{number}.flo"
        for pass_name in ("clean", "final")
        for scene in ("alley_1", "cave_2", "market_5")
        for number in (1, 2)
    ]
    saved = cv2.readOpticalFlow(str(tmp_path / "final/cave_2/frame0002.flo"))
    assert np.array_equal(saved, ramp(trees.SIZE))


@pytest.mark.parametrize(
    ("cls", "folder"), [(D.KittiFlow2012DataModule, ""), (D.KittiFlow2015DataModule, "flow/")]
)
def test_kittis_submissions_have_each_inputs_size(downloads, tmp_path, cls, folder):
    assert submit(cls, downloads, tmp_path) == [f"{folder}00000{n}_10.png" for n in range(3)]
    for n in range(3):
        pixels = cv2.imread(str(tmp_path / f"{folder}00000{n}_10.png"), cv2.IMREAD_UNCHANGED)
        assert pixels.dtype == np.uint16 and (pixels[..., 0] == 1).all()
        assert np.array_equal((pixels[..., :0:-1] - 32768.0) / 64, ramp((47 + n, 70 - n)))


def test_springs_submission(downloads, tmp_path):
    assert submit(D.SpringDataModule, downloads, tmp_path) == [
        f"0003/flow_{way}_{camera}/flow_{way}_{camera}_000{number}.flo5"
        for way, numbers in (("BW", (2, 3)), ("FW", (1, 2)))
        for camera in ("left", "right")
        for number in numbers
    ]
    with h5py.File(tmp_path / "0003/flow_BW_left/flow_BW_left_0003.flo5") as file:
        assert np.array_equal(file["flow"], ramp(trees.SIZE))


def test_a_real_kitti_pair_survives_the_way_there_and_back(real_data, tmp_path):
    root = real_data / "flow/KITTI2015"
    dm = D.KittiFlow2015DataModule(root=root, mode="val_notrain", pad=T.Pad(8, "edge", "bottom"))
    batch = first(dm.val_dataloader())
    with pytest.warns(DataWarning, match="validation data, which no benchmark takes"):
        (path,) = dm.write_predictions(batch, batch["flow"], tmp_path, submission=True)
    ours, theirs = (
        cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        for file in (path, root / "training/flow_occ/000000_10.png")
    )
    assert np.array_equal(ours[theirs[..., 0] > 0], theirs[theirs[..., 0] > 0])


def test_a_submission_that_a_benchmark_would_refuse_is_not_written(downloads, tmp_path):
    with pytest.raises(ConfigError, match="Use crop=none"):
        submit(D.SintelDataModule, downloads, tmp_path, crop=T.CenterCrop((20, 20)))
    with pytest.raises(ConfigError, match="Only Sintel, KITTI and Spring"):
        submit(D.HD1KDataModule, downloads, tmp_path)
    dm = D.SintelDataModule(root=downloads, mode="test")
    batch = first(dm.test_dataloader())
    with pytest.raises(ConfigError, match="look for NaN"):
        dm.write_predictions(batch, guess(batch) * torch.nan, tmp_path, submission=True)
    assert not files(tmp_path)


def test_predictions_of_the_wrong_form_are_explained(tmp_path):
    dm = ramps(tmp_path / "data", pad=T.Pad(16))
    batch = first(dm.val_dataloader())
    flow = batch["flow"]
    wrong = [
        (flow[:, :, ::2, ::4], r"has shape \[2, 24, 20\], but must be \[2, 48, 80\]"),
        (flow.permute(0, 2, 3, 1), r"has shape \[48, 80, 2\]"),
        (flow[:1], "1 predictions for a batch of 2"),
        ([flow, flow], r"has shape \[2, 2, 48, 80\]"),
        (None, "The predictions are None"),
        ({"low": flow, "up": flow}, "The predictions are a dict"),
    ]
    for predictions, message in wrong:
        with pytest.raises(ConfigError, match=message):
            dm.write_predictions(batch, predictions, tmp_path)
    with pytest.raises(ConfigError, match="Give a folder"):
        ramps(tmp_path / "data").write_predictions(batch, flow)


def test_the_callback_needs_the_datamodule(tmp_path):
    trainer = pl.Trainer(callbacks=[D.PredictionWriter(tmp_path)], **QUIET)
    with pytest.raises(ConfigError, match="datamodule=dm"):
        trainer.predict(Oracle(), ramps(tmp_path).val_dataloader())


@pytest.mark.parametrize(
    ("cls", "tree", "key"),
    [(D.KittiFlow2015DataModule, trees.kitti, "flow"), (D.Voc2012DataModule, trees.voc, "label")],
)
def test_submitting_validation_data_warns_in_any_task(tmp_path, cls, tree, key):
    dm = cls(root=tree(tmp_path / "data"))
    batch = first(dm.predict_dataloader())
    with pytest.warns(DataWarning, match="gets validation data.*Use mode=test"):
        dm.write_predictions(batch, torch.zeros_like(batch[key]), tmp_path, submission=True)


def submit_parts(root, folder, **parts):
    parts = {name: D.Part(dataset) for name, dataset in parts.items()}
    dm = D.MixDataModule(parts=parts, root=root, mode="test")
    for loader in dm.test_dataloader():
        for batch in loader:
            dm.write_predictions(batch, guess(batch), folder, submission=True)
    return dm


def test_a_mixtures_submission_has_the_benchmarks_layout(downloads, tmp_path):
    clean, final = (D.SintelDataModule(pass_name=name) for name in ("clean", "final"))
    dm = submit_parts(downloads, tmp_path / "mix", a=clean, b=final)
    alone = submit(D.SintelDataModule, downloads, tmp_path / "alone", pass_name="both")
    assert files(tmp_path / "mix") == alone
    with pytest.raises(ConfigError, match="a submission is not read back"):
        dm.get_samples(1, split="test_with_preds")
    with pytest.raises(ConfigError, match=r"Parts a and b both write .*frame0001\.flo"):
        submit_parts(downloads, tmp_path, a=clean, b=clean)


def test_a_file_for_a_folder_and_a_training_batch_are_explained(downloads, tmp_path):
    dm = D.FlyingChairsDataModule(root=downloads, batch_size=2)
    batch = first(dm.val_dataloader())
    with pytest.raises(ConfigError, match=r"cannot be written to .*a_file"):
        dm.write_predictions(batch, batch["flow"], trees.save(tmp_path / "a_file", b""))
    assert dm.prediction_dir is None
    batch = first(dm.train_dataloader())
    with pytest.raises(ConfigError, match="training samples, use mode=val_notrain"):
        dm.write_predictions(batch, batch["flow"], tmp_path)


def test_a_batchs_own_values_can_be_drawn_and_replayed(downloads):
    dm = D.FlyingChairsDataModule(root=downloads, batch_size=2)
    batch = first(dm.train_dataloader())
    flow, valid = batch["flow"].clone().requires_grad_(), batch["valid"]
    expected = flow_to_color(batch["flow"][0].permute(1, 2, 0).numpy())
    assert np.array_equal(flow_to_color(flow[0], valid[0]), expected)
    with pytest.raises(ConfigError, match="one sample's"):
        flow_to_color(flow)
    with pytest.raises(ConfigError, match="valid has shape"):
        flow_to_color(flow[0], valid)
    assert dm.replay(0, batch["id"][1]).position == 1
    with pytest.raises(ConfigError, match=r'give batch\["epoch"\]\[row\]'):
        dm.replay(batch["epoch"], batch["position"])
    with pytest.raises(ConfigError, match=r'give batch\["position"\]\[row\]'):
        dm.replay(0, batch["position"])
