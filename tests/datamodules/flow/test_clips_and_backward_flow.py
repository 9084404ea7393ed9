"""`frames` and `backward`."""

import dataclasses
import itertools

import cv2
import numpy as np
import pytest
import torch
from support import trees
from support.checking import check

import densefeed
from densefeed import datamodules as modules
from densefeed import transforms as steps
from densefeed.config.named_steps import named_steps
from densefeed.config.objects import locate
from densefeed.errors import ConfigError, DataError, DataWarning
from densefeed.formats import read_flow
from densefeed.metrics import EndPointError
from densefeed.pictures.preview import Preview

pytestmark = pytest.mark.filterwarnings("ignore:.*has no official split")

SIZE = (72, 96)
USUAL = {"normalize": "uint8", "batch_size": 1, "num_workers": 0}


def pose(number):
    """The map from a frame's pixels to the world's. The camera turns, zooms and moves."""
    turn, zoom = 0.02 * number, 1 + 0.015 * number
    cos, sin = zoom * np.cos(turn), zoom * np.sin(turn)
    return np.array([[cos, -sin, 1.5 * number**1.3], [sin, cos, -2.0 * number], [0, 0, 1]])


def write_scene(root, name, count, seed=0):
    """Frames of smooth waves, with exact flow in both directions."""
    y, x = np.indices(SIZE)
    pixels = np.dstack([x, y, np.ones(SIZE)])
    for number in range(count):
        u, v, _ = np.moveaxis(pixels @ pose(number).T, 2, 0)
        waves = np.sin(np.dstack([u / 5, v / 5, (u + v) / 8]) + seed)
        trees.save(root / f"frames/{name}/{number}.png", np.rint(128 + 100 * waves).astype("u1"))
        for folder, other in (("flow", number + 1), ("flow_backward", number - 1)):
            if 0 <= other < count:
                moved = pixels @ (np.linalg.inv(pose(other)) @ pose(number)).T - pixels
                trees.save(root / f"{folder}/{name}/{number}.flo", moved[..., :2].astype("f4"))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scene(root, "a", 7)
    write_scene(root, "b", 4, seed=1)
    return root


def folder(root, mode="train_noval", **settings):
    return modules.FlowFolderDataModule(root=root, mode=mode, **USUAL | settings)


def sampled(values, flow):
    """`values` [C,H,W] where `flow` [2,H,W] points. It is NaN outside."""
    y, x = np.indices(flow.shape[1:], np.float32)
    target = (x + flow[0], y + flow[1], cv2.INTER_LINEAR)
    return np.stack([cv2.remap(plane, *target, borderValue=np.nan) for plane in values])


def assert_true_flow(batch, colours=True):
    one = {key: value[0].numpy() for key, value in batch.items() if torch.is_tensor(value)}
    images = np.where(one["padding"][:, None], np.nan, one["images"]).astype("f4")
    size = images.shape[2:]
    forward, backward = (
        np.where(
            one[f"valid{end}"].reshape(-1, 1, *size),
            one[f"flow{end}"].reshape(-1, 2, *size),
            np.nan,
        ).astype("f4")
        for end in ("", "_backward")
    )
    assert len(forward) == len(backward) == len(images) - 1
    for n in range(len(forward)):
        for ours, theirs, flow, back in (
            (images[n], images[n + 1], forward[n], backward[n]),
            (images[n + 1], images[n], backward[n], forward[n]),
        ):
            left = np.hypot(*(flow + sampled(back, flow)))
            assert np.isfinite(left).mean() > 0.15
            assert np.nanquantile(left, 0.95) < 0.1
            if colours:
                assert np.nanquantile(np.abs(ours - sampled(theirs, flow)), 0.9) < 3


def flow_steps():
    """Each named step that suits flow, with its defaults."""
    classes = {name: locate(node["_target_"], name) for name, node in named_steps().items()}
    return [
        name
        for name, cls in classes.items()
        if "flow" in getattr(cls, "tasks", ()) and name != "one_of"
    ]


MOVING = {"hflip", "vflip", "rot90", "shift", "zoom", "rotate", "shear"}
MOVING |= {"perspective", "elastic", "grid", "limit"}


@pytest.mark.parametrize("name", flow_steps())
def test_both_directions_are_true_after_every_named_step(root, name):
    step = locate(named_steps()[name]["_target_"], name)()
    for frames in (2, 4):
        dm = folder(root, frames=frames, backward=True, aug=[step])
        for batch in itertools.islice(dm.train_dataloader(), 2):
            assert_true_flow(batch, colours=name in MOVING)


GEOMETRY = [
    steps.HorizontalFlip(),
    steps.RandomRotation(20, 3),
    steps.RandomShear(10, 2),
    steps.RandomShift(0.05, beyond_crop=False),
    steps.RandomElastic(),
    steps.Bake(),
    steps.RandomPerspective(),
    steps.VerticalFlip(),
    steps.RandomZoom(0.2),
]


@pytest.mark.parametrize("frames", [2, 4])
def test_both_directions_are_true_after_a_chain_with_a_bake(root, frames):
    sizing = {"scale": steps.Resize((80, 90)), "crop": steps.RandomCrop((60, 70))}
    dm = folder(root, frames=frames, backward=True, aug=GEOMETRY, pad=steps.Pad(32), **sizing)
    for batch in dm.train_dataloader():
        assert_true_flow(batch)


def test_two_frames_give_the_batch_of_a_pair(root):
    plain, given = (
        next(iter(folder(root, aug="raft", **settings).train_dataloader()))
        for settings in ({}, {"frames": 2, "backward": True})
    )
    assert given.keys() - plain.keys() == {"flow_backward", "valid_backward"}
    assert all(torch.equal(plain[key], given[key]) for key in plain.keys() - {"id"})


BACKWARD = [
    (modules.FlyingThings3DDataModule, trees.things, {"direction": "both", "camera": "both"}),
    (modules.SpringDataModule, trees.spring, {}),
    (
        modules.VirtualKitti2DataModule,
        trees.virtual_kitti2,
        {"direction": "both", "variations": ["fog"]},
    ),
]


@pytest.mark.parametrize(
    ("cls", "write", "settings"),
    [
        *BACKWARD,
        (modules.FlyingThings3DDataModule, trees.things_subset, {"edition": "subset"}),
        (modules.FlyingChairs2DataModule, trees.chairs2, {"direction": "both"}),
    ],
)
def test_the_datasets_give_their_backward_flow(tmp_path, cls, write, settings):
    dm = cls(root=write(tmp_path), mode="val_notrain", backward=True, **USUAL, **settings)
    for batch in dm.val_dataloader():
        assert batch["valid_backward"].float().mean() > 0.9
        assert batch["flow"].abs().max() > 1
        torch.testing.assert_close(batch["flow_backward"], -batch["flow"], atol=0.01, rtol=0)
    records = list(dm.catalog.sources("val")[0].index)
    forward = {(r.files["frame1"], r.files["frame2"]): r.files["flow"] for r in records}
    for record in records if "edition" not in settings else ():
        reverse = (record.files["frame2"], record.files["frame1"])
        assert record.files["flow_backward"] == forward[reverse]


def test_real_backward_flow_cancels_after_a_flip_and_a_turn(real_data):
    dm = modules.FlyingChairs2DataModule(
        root=real_data / "flow/FlyingChairs2",
        mode="train_noval",
        backward=True,
        aug=[steps.HorizontalFlip(), steps.RandomRotation(20, 3)],
        **USUAL,
    )
    (batch,) = dm.train_dataloader()
    flow, back = batch["flow"][0].numpy(), batch["flow_backward"][0].numpy()
    left = np.hypot(*(flow + sampled(back, flow)))[batch["valid"][0]]
    assert np.nanmedian(left) < 0.05 < 0.4 < np.median(np.hypot(*flow)[batch["valid"][0]])


@pytest.mark.parametrize(
    ("cls", "write", "settings"),
    [
        *BACKWARD,
        (modules.SintelDataModule, trees.sintel, {"pass_name": "both", "occlusions": True}),
        (modules.TartanAirDataModule, trees.tartanair, {"occlusions": True}),
    ],
)
def test_a_datasets_clip_is_its_pairs(tmp_path, cls, write, settings):
    settings = {"root": write(tmp_path), "mode": "val_notrain", **USUAL, **settings}
    pairs = list(cls(**settings).val_dataloader())
    clips = list(cls(frames=3, **settings).val_dataloader())
    assert len(pairs) == 2 * len(clips)
    for clip, *both in zip(clips, pairs[::2], pairs[1::2], strict=True):
        if clip["id"] != both[0]["id"]:  # Backward pairs are listed against their direction.
            both.reverse()
        for n, pair in enumerate(both):
            assert torch.equal(clip["images"][:, n : n + 2], pair["images"])
            for key in pair.keys() & {"flow", "valid", "occluded"}:
                assert torch.equal(clip[key][:, n], pair[key])


def test_a_clip_crosses_no_scene_exclusion_or_gap(root, tmp_path):
    assert folder(root, frames=4).ids("train") == ["a/0", "a/1", "a/2", "a/3", "b/0"]
    with pytest.warns(DataWarning, match="leaves out 2 pairs in shorter"):
        assert folder(root, frames=4, exclude=["a/2"]).ids("train") == ["a/3", "b/0"]
    for number in (0, 1, 2, 4, 5, 6, 7):
        trees.save(tmp_path / f"{number}.png", trees.texture(seed=number))
    with pytest.warns(DataWarning, match="No sample crosses it"):
        assert folder(tmp_path, "test", frames=3).ids("test") == ["0", "4", "5"]
        assert folder(tmp_path, labelled=False, stride=2).ids("train") == ["0", "4", "5"]


def test_validation_counts_scores_and_saves_each_flow_once(root, tmp_path):
    with pytest.warns(DataWarning, match=r"shorter sequences to evaluate \(1\)"):
        dm = folder(root, "val_notrain", frames=5, backward=True, pad=steps.Pad(32))
        batches = list(dm.val_dataloader())
    counted = [batch["valid"][0].any(2).any(1).tolist() for batch in batches]
    assert counted == [[True] * 4, [False, False, True, True], [True, True, True, False]]
    metric, written = EndPointError(), []
    for batch in batches:
        assert torch.equal(batch["valid"], batch["valid_backward"])
        metric.update(
            batch["flow"] + torch.tensor([3.0, 4.0])[:, None, None], batch["flow"], batch["valid"]
        )
        written += dm.write_predictions(batch, batch["flow"], tmp_path)
    assert (metric.compute(), metric.count) == (pytest.approx(5), 9 * SIZE[0] * SIZE[1])
    names = [path.relative_to(tmp_path / "training") for path in written]
    assert names == sorted(path.relative_to(root / "flow") for path in root.glob("flow/*/*"))
    for name, path in zip(names, written, strict=True):
        np.testing.assert_array_equal(read_flow(path)[0], read_flow(root / "flow" / name)[0])
    with pytest.raises(ConfigError, match=r"a clip needs \[4,2,H,W\]"):
        dm.write_predictions(batch, batch["flow"][:, 0], tmp_path)


def test_a_model_trained_on_clips_scores_the_same_on_pairs(cli, tmp_path):
    write_scene(tmp_path / "train", "a", 4)
    write_scene(tmp_path / "val", "b", 4, seed=1)
    data = ("dataset=flow_folder", f"dataset.root={tmp_path}", "num_workers=0")
    fit = cli("command=fit", *data, "dataset.frames=3", "trainer.max_epochs=1", "batch_size=2")
    assert fit.error is None
    assert (fit.folder / "examples.png").exists()
    checkpoint = f"ckpt_path={fit.folder / 'checkpoints/last.ckpt'}"
    pairs = cli("command=validate", checkpoint, "dataset.frames=2", "num_workers=0")
    for name in ("val/epe", "val/source/epe"):
        assert fit.summary["metrics"][name] == pytest.approx(pairs.summary["metrics"][name], 1e-4)


def test_a_mixture_and_a_val_dataset_take_both_settings(root, tmp_path):
    trees.sintel(tmp_path / "sintel")
    trees.kitti(tmp_path / "kitti")
    with pytest.warns(DataWarning) as caught:
        dm = densefeed.load(
            "dataset=mix",
            f"+dataset.parts.own={{dataset:flow_folder,root:{root}}}",
            f"+dataset.parts.sintel={{dataset:sintel,root:{tmp_path}/sintel}}",
            *(
                "val_dataset=kitti_flow_2015",
                f"val_dataset.root={tmp_path}/kitti",
                "mode=train_noval",
            ),
            *("dataset.frames=3", "dataset.backward=true", "batch_size=10", "num_workers=0"),
        )
        batch, val = next(iter(dm.train_dataloader())), next(iter(dm.val_dataloader()))
    assert any("Sintel has no backward flow" in str(each.message) for each in caught)
    has_backward = batch["valid_backward"].flatten(1).any(1).tolist()
    assert has_backward == [name.startswith("own/") for name in batch["id"]]
    assert val["valid"][0].flatten(1).any(1).tolist() == [True, False]


def test_check_judges_backward_flow_and_the_preview_shows_it(tmp_path):
    trees.flow_folder(tmp_path, scenes=["a"])
    trees.save(tmp_path / "flow_backward/a/10.flo", trees.constant_flow(-2, -1))
    trees.save(tmp_path / "flow_backward/a/11.flo", trees.constant_flow(2, 1))
    dm = folder(tmp_path, backward=True, frames=3)
    (finding,) = check(dm)
    assert finding["file"].endswith("flow_backward/a/11.flo")
    assert "runs from frame 1 to frame 2" in finding["cause"]
    captions = "|".join(dm.task_object.draw_sample(dm, next(iter(Preview().shots(dm)))).panels)
    assert all(f"{pair}: warp error 0.0" in captions for pair in ("1 to 2", "2 to 1", "2 to 3"))
    assert "3 to 2: warp error 0.0" not in captions


def test_what_cannot_work_is_refused(root, tmp_path):
    with pytest.raises(ConfigError, match="Sintel has no backward flow"):
        modules.SintelDataModule(root=trees.sintel(tmp_path), backward=True).ids("train")
    with pytest.raises(DataError, match=r"frames is 9.*no training scene"):
        folder(root, frames=9).ids("train")
    with pytest.raises(ConfigError, match="subset draws single pairs"):
        folder(root, frames=3, subset=0.5)
    with pytest.raises(ConfigError, match=r"stride is 2.*fixed by their labels"):
        folder(root, stride=2).ids("train")

    class Mirror(steps.ImageStep):
        def apply(self, target, params):
            frames = tuple(frame[:, ::-1] for frame in target.sample.frames)
            flow = target.sample.flow[:, ::-1] * [-1, 1]
            target.sample = dataclasses.replace(target.sample, frames=frames, flow=flow)

    with pytest.raises(ConfigError, match="other_pairs"):
        next(iter(folder(root, backward=True, aug=[Mirror()]).train_dataloader()))
