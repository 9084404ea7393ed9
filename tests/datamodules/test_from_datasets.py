"""`from_datasets` gives what a folder of the same samples gives."""

import pickle

import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image

from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed.transforms import Normalize, RandomCrop
from tests.support import trees
from tests.support.batches import first, stream
from tests.support.pairs import Pairs

CLASSES = ["low", "middle", "high"]
PHOTOS = {"classes": CLASSES, "aug": "heavy", "crop": RandomCrop((24, 32)), "batch_size": 2}
QUIET = {"num_workers": 0, "seed": 3}
TRAIN, VAL = [Pairs()[n] for n in range(6)], [Pairs(first=20)[n] for n in range(2)]


def segmentation(*datasets, **settings):
    return D.SegmentationDataModule.from_datasets(*datasets, **PHOTOS | QUIET | settings)


def assert_same_batches(ours, theirs, but=()):
    for name in ("train_dataloader", "val_dataloader"):
        pairs = list(zip(getattr(ours, name)(), getattr(theirs, name)(), strict=True))
        assert pairs
        for a, b in pairs:
            assert a.keys() == b.keys()
            for key in a.keys() - set(but):
                same = torch.equal if torch.is_tensor(a[key]) else list.__eq__
                assert same(a[key], b[key]), key


def photo_folder(root, splits):
    for split, items in splits.items():
        for number, (image, label) in enumerate(items):
            trees.save(root / split / f"images/{number:06}.png", image)
            trees.save(root / split / f"masks/{number:06}.png", label.astype("u1"))
    return root


def test_segmentation_equals_its_folder(tmp_path):
    root = photo_folder(tmp_path, {"train": TRAIN, "val": VAL})
    folder = D.SegmentationFolderDataModule(root=root, **PHOTOS, **QUIET)
    assert_same_batches(segmentation(TRAIN, VAL), folder)


@pytest.mark.parametrize("split", [{"val_split": 0.3}, {"folds": 3, "fold": 1, "subset": 0.5}])
def test_splits_folds_and_subsets_equal_the_folders(tmp_path, split):
    root = photo_folder(tmp_path, {"": TRAIN})
    folder = D.SegmentationFolderDataModule(root=root, **PHOTOS, **QUIET, **split)
    assert_same_batches(segmentation(TRAIN, **split), folder)


def test_real_photos_equal_their_folder(real_data, tmp_path):
    root = real_data / "segmentation/VOC2012/VOCdevkit/VOC2012"
    voc = D.Voc2012DataModule(root=root, mode="val_notrain")
    records = list(voc.listing.labelled)[:3]
    items = [(Image.open(r.path("image")), Image.open(r.path("label"))) for r in records]
    settings = {"mode": "val_notrain", "batch_size": 3, "num_workers": 0}
    ours = D.SegmentationDataModule.from_datasets(items, classes=voc.class_names, **settings)
    theirs = D.Voc2012DataModule(root=root, **settings)
    ours, theirs = first(ours.val_dataloader()), first(theirs.val_dataloader())
    assert ours["image"].equal(theirs["image"])
    assert ours["label"].equal(theirs["label"])


PALETTE = [[0, 0, 0], [0, 128, 0], [128, 0, 0]]
BY_COLOR = [{"name": name, "color": PALETTE[n - 2]} for n, name in enumerate(CLASSES)]


@pytest.mark.parametrize(
    ("mode", "tag", "settings"),
    [
        ("L", 1, {"bands": "all"}),
        ("RGBA", 1, {"bands": [3, 2, 1, 0]}),
        ("RGBA", 1, {}),
        ("RGB", 3, {"orientation": "upright"}),
        ("RGB", 1, {"classes": BY_COLOR}),
    ],
)
def test_a_pil_image_equals_the_file_that_it_was_opened_from(tmp_path, mode, tag, settings):
    items, exif = [], Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    for number, (image, label) in enumerate(TRAIN):
        paths = [tmp_path / f"{name}/{number:06}.png" for name in ("images", "masks")]
        Image.fromarray(image).convert(mode).save(paths[0], exif=exif)
        mask = Image.fromarray(label.astype("u1"))
        mask.putpalette(np.ravel(PALETTE).tolist())
        mask.save(paths[1])
        items.append([Image.open(path) for path in paths])
    folder = D.SegmentationFolderDataModule(root=tmp_path, **PHOTOS | QUIET | settings)
    assert_same_batches(segmentation(items, **settings), folder)


def test_flow_equals_its_folder(tmp_path):
    items = {"train": [], "val": []}
    for number, split in enumerate(["train"] * 4 + ["val"] * 2):
        one, two, flow = trees.moving_pair(number - 2, 1, (32, 48), seed=number)
        valid = np.random.default_rng(number).random((32, 48)) > 0.2
        stem = tmp_path / split / str(number)
        trees.save(f"{stem}_img1.png", one)
        trees.save(f"{stem}_img2.png", two)
        trees.save(f"{stem}_flow.flo", np.where(valid[..., None], flow, np.float32(1e10)))
        # This is the form of torchvision's flow datasets.
        items[split].append((Image.fromarray(one), two, flow.transpose(2, 0, 1), valid))
    settings = {"aug": "raft", "crop": RandomCrop((24, 32)), "batch_size": 2, **QUIET}
    ours = D.FlowDataModule.from_datasets(**items, **settings)
    assert_same_batches(ours, D.FlowFolderDataModule(root=tmp_path, **settings), but=["id"])


def test_flow_without_labels_and_with_backward_flow():
    one, two, flow = trees.moving_pair(3, -2)
    settings = {"mode": "train_noval", "batch_size": 1, **QUIET}
    bare = D.FlowDataModule.from_datasets([(one, two)], labelled=False, **settings)
    assert not first(bare.train_dataloader())["valid"].any()
    item = {"frame1": one, "frame2": two, "flow": flow, "flow_backward": -flow}
    both = D.FlowDataModule.from_datasets([item], backward=True, **settings)
    assert first(both.train_dataloader())["flow_backward"][0, :, 9, 9].tolist() == [-3, 2]


@pytest.mark.parametrize("labels", ["names", "numbers", "points"])
def test_lidar_equals_its_folder(tmp_path, labels):
    rng, items, names = np.random.default_rng(0), [], ["Car", "Cyclist"]
    (tmp_path / "points").mkdir()
    (tmp_path / "labels").mkdir()
    for number in range(6):
        points = rng.uniform((0, -20, -2, 0), (40, 20, 0, 1), (500, 4)).astype("f4")
        np.save(tmp_path / f"points/{number:06}.npy", points)
        if labels == "points":
            label = rng.integers(2, size=500)
            np.save(tmp_path / f"labels/{number:06}.npy", label)
        else:
            boxes = [[x, rng.uniform(-15, 15), -1, 4, 2, 2, rng.uniform(-3, 3)] for x in (10, 30)]
            label = [[*box, name] for box, name in zip(boxes, names, strict=True)]
            text = "\n".join(" ".join(map(str, row)) for row in label)
            trees.save(tmp_path / f"labels/{number:06}.txt", text)
            label = label if labels == "names" else np.column_stack([boxes, [1, 2]])
        items.append((torch.from_numpy(points), label))
    settings = {"classes": names, "aug": "heavy", "val_split": 0.3, "batch_size": 2, **QUIET}
    if labels == "points":
        settings["point_labels"] = "file"
    ours = D.LidarDataModule.from_datasets(items, **settings)
    assert_same_batches(ours, D.LidarFolderDataModule(root=tmp_path, **settings))


def test_a_box_of_class_0_is_refused():
    dm = D.LidarDataModule.from_datasets([(np.zeros((5, 4)), [[1] * 7 + [0]])], classes=["Car"])
    with pytest.raises(DataError, match=r"labels of train\[0\] has a box of the class 0"):
        dm.setup()


def test_deep_bands_equal_their_folder(tmp_path):
    rng = np.random.default_rng(0)
    items = [(rng.integers(4000, size=(32, 48, 5), dtype="u2"), label) for _, label in TRAIN]
    for number, (image, label) in enumerate(items):
        path = trees.save(tmp_path / f"images/{number:06}.tif", b"")
        tifffile.imwrite(path, image, photometric="minisblack", planarconfig="contig")
        trees.save(tmp_path / f"masks/{number:06}.png", label.astype("u1"))
    settings = {"bands": [4, 0, 2], "value_range": [0, 4000], "val_split": 0.3}
    folder = D.SegmentationFolderDataModule(root=tmp_path, **PHOTOS, **QUIET, **settings)
    tensors = [(torch.from_numpy(image).permute(2, 0, 1), label) for image, label in items]
    assert_same_batches(segmentation(tensors, **settings), folder)


@pytest.mark.parametrize("form", [None, "torch", "numpy"])
def test_a_hugging_face_table_on_worker_processes(tmp_path, form):
    datasets = pytest.importorskip("datasets")

    def table(items, name):
        columns = {
            "photo": [Image.fromarray(image) for image, _ in items],
            "annotation": [Image.fromarray(label.astype("u1")) for _, label in items],
            "caption": ["unused"] * len(items),
        }
        datasets.Dataset.from_dict(columns).save_to_disk(tmp_path / name)
        return datasets.load_from_disk(tmp_path / name).with_format(form)

    tables = table(TRAIN, "train"), table(VAL, "val")
    columns = {"image": "photo", "label": "annotation"}
    ours = segmentation(*tables, columns=columns, num_workers=0 if form else 2)
    assert_same_batches(ours, segmentation(TRAIN, VAL))
    ours.teardown()
    with pytest.raises(ConfigError, match=r"train\[0\] has no image: it has \['photo', 'annot"):
        segmentation(*tables).setup()


class Counting(Pairs):
    reads = 0

    def __getitem__(self, number):
        self.reads += 1
        return super().__getitem__(number)


def test_the_memory_cache_spares_the_source_and_a_run_resumes():
    dm = segmentation(source := Counting(), VAL, cache="memory")
    epoch = stream(dm.train_dataloader())
    reads, batches = source.reads, iter(dm.train_dataloader())
    next(batches)
    state = dm.state_dict()
    rest = stream(batches)
    assert source.reads == reads
    resumed = pickle.loads(pickle.dumps(segmentation(Pairs(), VAL)))
    assert stream(resumed.train_dataloader()) == epoch
    resumed.load_state_dict(state)
    assert stream(resumed.train_dataloader()) == rest


def test_a_resume_on_items_in_another_order_is_refused():
    """An unseeded shuffle would otherwise move trained samples into validation."""
    state = segmentation(TRAIN, val_split=0.3).state_dict()
    with pytest.raises(ConfigError, match="data saved"):
        segmentation(TRAIN[::-1], val_split=0.3).load_state_dict(state)


def test_columns_may_name_only_what_a_tuple_adds():
    items = [(*item, f"photo{n}") for n, item in enumerate(TRAIN)]
    ours = segmentation(items[:4], items[4:], columns={"id": 2})
    assert ours.ids("val") == ["photo4", "photo5"]
    labels = first(segmentation(TRAIN[:4], TRAIN[4:]).val_dataloader())["label"]
    assert first(ours.val_dataloader())["label"].equal(labels)


def normalised_items():
    """The first image is so bright that it has no negative value."""
    items = [(np.maximum(TRAIN[0][0], 200), TRAIN[0][1]), *TRAIN[1:]]
    return [((image / 255 - 0.45) / 0.22, label) for image, label in items]


@pytest.mark.parametrize("normalize", [None, "imagenet", "signed"])
def test_items_that_are_normalised_already_are_refused(normalize):
    dm = segmentation(normalised_items(), mode="train_noval", normalize=normalize)
    with pytest.raises(ConfigError, match=r"000001 has values down to -.*normalize=dataset"):
        dm.to_device(first(dm.train_dataloader()), "cpu")


def test_decibels_load_with_a_stated_normalisation():
    items = [((image / 10 - 30).astype("f4"), label) for image, label in TRAIN]
    stored = torch.from_numpy(items[4][0]).permute(2, 0, 1)
    training = np.stack([image for image, _ in items[:4]]).astype(float)
    mean, std = (torch.tensor(f(training, (0, 1, 2))).view(3, 1, 1) for f in (np.mean, np.std))
    for normalize, expected in [
        ("uint8", stored),
        (Normalize((-20,), (5,)), (stored + 20) / 5),
        ("dataset", ((stored - mean) / std).float()),
    ]:
        dm = segmentation(items[:4], items[4:], normalize=normalize)
        image = dm.to_device(first(dm.val_dataloader()), "cpu")["image"][0]
        torch.testing.assert_close(image, expected)


def test_a_test_label_under_another_key_is_refused():
    rows = [{"image": image, "label": label, "depth": label / 2} for image, label in TRAIN]
    image, label = VAL[0]
    for training in (rows, None):
        with pytest.raises(ConfigError, match=r"test\[0\] has no label, but has 'mask'"):
            segmentation(training, None, [{"image": image, "mask": label}]).ids("test")
    for extras in ({"depth": label / 2, "name": "a.png"}, {"mask": label, "label": None}):
        dm = segmentation(rows, None, [{"image": image, **extras}])
        assert dm.ids("test") == ["000000"]
        assert not dm.catalog.has_test_labels()


def test_caches_tell_sources_of_one_shape_apart(tmp_path):
    for start in (0, 6):
        items = [Pairs(first=start)[n] for n in range(6)]
        dm = segmentation(items, VAL, cache="disk", cache_dir=tmp_path, normalize="mean")
        assert dm.normalization.mean == pytest.approx(np.mean([i for i, _ in items], (0, 1, 2)))
        assert stream(dm.train_dataloader()) == stream(segmentation(items, VAL).train_dataloader())


def test_copies_and_scenes_stay_out_of_training():
    assert "train/000002" not in segmentation(TRAIN, [TRAIN[2]]).ids("train")
    rows = [{"image": i, "label": m, "scene": n // 2} for n, (i, m) in enumerate(TRAIN)]
    assert {int(name) // 2 for name in segmentation(rows, val_split=0.3).ids("val")} in [
        {0}, {1}, {2},
    ]  # fmt: skip


class Drifting(Pairs):
    def __getitem__(self, number):
        image, label = super().__getitem__(number)
        self.reads = getattr(self, "reads", 0) + 1
        return np.roll(image, self.reads * (number >= self.stable), 1), label


@pytest.mark.parametrize("stable", [0, 5])
def test_an_item_that_changes_is_refused(stable):
    source = Drifting()
    source.stable = stable
    with pytest.raises(DataError, match=rf"train\[{stable}\] gave another image on a second read"):
        stream(segmentation(source, VAL).train_dataloader())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": iter(TRAIN)}, "must have a length"),
        ({"train": {"train": TRAIN}}, "one split of a table"),
        ({"train": TRAIN, "val": []}, "val has no items"),
        ({"train_dataset": TRAIN}, "train_dataset is Lightning's name. Give the items as train"),
        ({"train": TRAIN, "val_dataset": VAL}, "Give the items as val"),
        ({"train": TRAIN, "unlabelled": VAL}, "unlabelled is list, but must be a folder"),
        ({"train": TRAIN, "maps": ["depth"]}, "maps is"),
        ({"train": TRAIN, "tile": (16, 16)}, "tile needs files"),
        ({"train": TRAIN, "root": "here"}, "root is set"),
        ({"train": TRAIN, "columns": {"photo": "image"}}, "must map some of image, label"),
        ({"train": [(*TRAIN[0], 7)]}, "has 3 values"),
        ({"train": [TRAIN[0][0]]}, r"train\[0\] has no label"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ConfigError, match=message):
        segmentation(**arguments).setup()


def test_no_datamodule_keeps_lightnings_method():
    works = set()
    for name, cls in vars(D).items():
        if isinstance(cls, type) and issubclass(cls, D.DataModule):
            try:
                assert cls.from_datasets(TRAIN, seed=7).seed == 7
                works.add(name.removesuffix("DataModule").removesuffix("Folder"))
            except ConfigError as error:
                assert "does not read a dataset's items" in str(error)
    assert works == {"Flow", "Segmentation", "Lidar"}


SOURCE = (
    *("dataset=segmentation_folder", "+dataset.train._target_=tests.support.pairs.Pairs"),
    *("dataset.classes=[low,middle,high]", "dataset.val_split=0.3", "num_workers=0"),
)


def test_check_and_the_preview(cli):
    assert segmentation(TRAIN, VAL).preview(2).width > 48
    assert cli(*SOURCE, "command=check").error is None
    run = cli(*SOURCE, "command=check", "dataset.classes=[low,middle]")
    assert run.error
    assert "train/label/000000." in run.output


@pytest.mark.slow
def test_a_source_is_swept_and_scored(cli):
    fit = ("command=fit", "batch_size=2", "trainer.max_epochs=1")
    run = cli("-m", *SOURCE, *fit, "+dataset.train.count=6,8")
    assert run.error is None, run.output
    one, two = run.job_summaries
    assert one["status"] == two["status"] == "ok"
    assert one["inputs"]["digests"]["data/all"] != two["inputs"]["digests"]["data/all"]
    assert "val/source/miou" in str(one)
