"""`batch_format=huggingface` and `batch_format=ptlflow`."""

import cv2
import lightning
import numpy as np
import pytest
import torch

import densefeed
from densefeed import ConfigError
from densefeed.datamodules import (
    FlowFolderDataModule,
    SyntheticFlowDataModule,
    SyntheticSegmentationDataModule,
)

SMALL = {"num_samples": 16, "size": (64, 64), "batch_size": 2, "num_workers": 0}


def flow_data(**settings):
    return SyntheticFlowDataModule(**SMALL | {"batch_format": "ptlflow"} | settings)


def test_huggingface_renames_and_normalises_once_and_predictions_map_back():
    settings = SMALL | {"normalize": "imagenet", "pad": "zero", "size": (40, 56)}
    plain = SyntheticSegmentationDataModule(**settings)
    dm = SyntheticSegmentationDataModule(**settings, batch_format="huggingface")
    expected = plain.to_device(next(iter(plain.val_dataloader())), "cpu")
    batch = next(iter(dm.val_dataloader()))
    assert not batch.keys() & {"image", "label"} and dm.ignore_index == 255
    for each in (batch, dm.to_device(batch, "cpu")):
        assert each["pixel_values"].equal(expected["image"])
        assert each["labels"].dtype == torch.int64 and each["labels"].equal(expected["label"])
    assert dm.finish_batch(batch, torch.bfloat16)["pixel_values"].dtype == torch.bfloat16
    scores = torch.rand(2, dm.num_classes, 16, 16)  # at a quarter of the size, as SegFormer's are
    pairs = zip(
        dm.at_source_size(batch, scores), plain.at_source_size(expected, scores), strict=True
    )
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs)


def test_ptlflow_gets_the_frames_as_opencv_reads_them():
    dm, plain = flow_data(), flow_data(batch_format="densefeed")
    batch, expected = next(iter(dm.val_dataloader())), next(iter(plain.val_dataloader()))
    record = dm.catalog.sources("val")[0].index[0]
    frames = np.stack([cv2.imread(record.path(role)) for role in ("frame1", "frame2")])
    for each in (batch, dm.to_device(batch, "cpu")):
        assert each["images"][0].equal(torch.from_numpy(frames).permute(0, 3, 1, 2) / 255)
        assert each["flows"].equal(expected["flow"][:, None])
        assert each["valids"].dtype == torch.float32
        assert each["valids"].equal(expected["valid"][:, None, None].float())
    assert batch["meta"]["dataset_name"] == ["flow", "flow"]
    halved = dm.finish_batch(batch, torch.bfloat16)
    assert (halved["images"].dtype, halved["flows"].dtype) == (torch.bfloat16, torch.float32)
    _, mapped = next(dm.to_source(batch, batch["flows"][:, 0]))
    np.testing.assert_allclose(mapped, expected["flow"][0].permute(1, 2, 0), atol=1e-5)


def test_ptlflow_takes_clips_backward_flow_and_strong_views(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(4):
        files = {"frames": "png", "flow": "flo", "flow_backward": "flo"}
        paths = {name: tmp_path / name / "walk" / f"{number}.{end}" for name, end in files.items()}
        for path in paths.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(paths["frames"]), rng.integers(0, 256, (16, 24, 3), np.uint8))
        for name, exists in (("flow", number < 3), ("flow_backward", number > 0)):
            if exists:
                cv2.writeOpticalFlow(str(paths[name]), rng.random((16, 24, 2), np.float32))
    settings = {"root": tmp_path, "mode": "train_noval", "batch_size": 2, "num_workers": 0}
    settings |= {"frames": 3, "backward": True, "strong": "raft"}
    batch, expected = (
        next(iter(FlowFolderDataModule(**settings, batch_format=name).train_dataloader()))
        for name in ("ptlflow", "densefeed")
    )
    assert batch["flows"].shape == (2, 2, 2, 16, 24) and batch["flows"].equal(expected["flow"])
    assert batch["flows_b"].equal(expected["flow_backward"])
    assert batch["valids_b"].equal(expected["valid_backward"][:, :, None].float())
    assert batch["images_strong"].equal(expected["images_strong"].flip(2) / 255)


def test_ptlflow_refuses_another_normalisation():
    with pytest.raises(ConfigError, match="normalize=unit"):
        flow_data(normalize="imagenet")


def mixture():
    part = "{dataset:synthetic_flow,num_samples:8,size:[128,128]}"
    parts = (f"+dataset.parts.{name}={part}" for name in "ab")
    return densefeed.load("dataset=mix", *parts, batch_format="ptlflow", batch_size=2)


def test_ptlflow_gets_the_names_of_a_mixtures_parts():
    loaders = mixture().val_dataloader()
    assert [next(iter(each))["meta"]["dataset_name"] for each in loaders] == [["a"], ["b"]]


def test_a_stock_ptlflow_model_trains_and_validates():
    ptlflow = pytest.importorskip("ptlflow")  # it would replace the headless OpenCV
    model, dm = ptlflow.get_model_reference("raft_small")(iters=1), mixture()
    before = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=2, **quiet)
    trainer.fit(model, datamodule=dm)
    assert not torch.nn.utils.parameters_to_vector(model.parameters()).equal(before)
    scores = trainer.validate(model, datamodule=dm, verbose=False)[0]
    batch = next(iter(dm.val_dataloader()[0]))
    errors = (model.eval()(batch)["flows"] - batch["flows"]).norm(dim=2, keepdim=True)
    epe = errors[batch["valids"].bool()].mean().item()
    assert scores["val_a/full/epe"] == pytest.approx(epe, rel=1e-4)
