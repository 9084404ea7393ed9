"""A table gives the same batches as the folder's own layout, however it was saved."""

import numpy as np
import pytest

from densefeed import ConfigError, DataError
from densefeed import datamodules as D
from densefeed.errors import DataWarning
from densefeed.formats import write_flow
from tests.support.batches import first, stream
from tests.support.trees import blocks, save, texture

TABLE = (
    "id,image,label,split\n01,p/a 1.png,q/x.png,train\n02,p/é.png,q/y.png,val\n03,p/c.png,,test\n"
)


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(("p/a 1", "p/é", "p/c")):
        save(tmp_path / f"{name}.png", texture(seed=seed))
    save(tmp_path / "q/x.png", blocks([0, 1])), save(tmp_path / "q/y.png", blocks([1, 0]))

    def module(table=TABLE, **settings):
        (tmp_path / "pairs.csv").write_bytes(table.encode())
        usual = {"root": tmp_path, "manifest": "pairs.csv", "classes": ["a", "b"], "num_workers": 0}
        return D.SegmentationFolderDataModule(**usual | settings)

    return module


SAVED = {
    "plain": lambda t: t,
    "windows": lambda t: "\ufeff" + t.replace("\n", "\r\n").replace("/", "\\"),
    "old mac": lambda t: t.replace("\n", "\r"),
    "semicolons": lambda t: "sep=;\n" + t.replace(",", ";"),
    "tabs, indented": lambda t: "".join(f"\t{r}\n" for r in t.replace(",", "\t").splitlines()),
    "quoted": lambda t: "".join('"' + r.replace(",", '", "') + '"\n' for r in t.splitlines()),
    "typed": lambda t: t.replace(",", " , ").replace("label", "Mask").replace("val", "Validation"),
    "sheet": lambda t: "Our photos,,,\n,,,\n" + t.replace("\n", ",,\n") + ",,,\n\n# checked",
    "decomposed": lambda t: t.replace("é", "e\u0301").replace("p/", "./p/"),
    "joined": lambda t: t + t,
}


@pytest.mark.parametrize("change", SAVED.values(), ids=SAVED)
def test_it_reads_the_same_however_it_was_saved(photos, change):
    dm = photos(change(TABLE))
    assert [dm.ids(split) for split in ("train", "val", "test")] == [["01"], ["02"], ["03"]]
    np.testing.assert_array_equal(first(dm.val_dataloader())["label"][0], blocks([1, 0]))


def test_without_root_paths_start_at_the_table(photos, tmp_path):
    table = f"image,label\np/c.png,q/x.png\n{tmp_path}/p/é.png,{tmp_path}/q/y.png\np/a 1.png,"
    dm = photos(table, root=None, manifest=tmp_path / "pairs.csv", mode="train_noval")
    with pytest.warns(DataWarning, match="1 row with no labels, such as line 4"):
        assert (dm.ids("train"), dm.ids("test")) == (["p/c", "p/é"], ["p/a 1"])


def test_a_scene_stays_on_one_side(photos):
    rows = "".join(f"{n},p/c.png,q/x.png,s{n % 4},train\n" for n in range(12))
    val = photos(f"id,image,label,scene,split\n{rows}", val_split=0.2).ids("val")
    assert len(val) == 3 and len({int(name) % 4 for name in val}) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image", "photo", "no header row.*such as image,label"),
        ("id,", "mask,", "two columns for label"),
        ("val", "dev", "line 3 has the split 'dev'"),
        ("q/y.png", "", "line 3 has no label"),
        ("q/y.png", "q/z.png", r"Sample 02: .*z\.png is missing"),
        ("q/y.png", "q/y,1.png", "line 3 has more cells"),
        ("q/y.png", "s3://b/q/y.png", "line 3 has a file in s3://b that is not below"),
        ("q/y.png", r"C:\data\q\y.png", "line 3 has C:.* on a Windows drive"),
        ("02", "../02", "can name a file"),
        ("02", "01", "occurs twice"),
        (",,test", ",q/x.png,", "line 4 has no split"),
        ("01,p/a 1.png,q/x.png,train\n02", ",p/é.png,q/x.png,train\n", "lines 2 and 3 both"),
    ],
)
def test_a_mistake_names_its_line(photos, old, new, message):
    with pytest.raises(DataError, match=message):
        photos(TABLE.replace(old, new)).setup()


def test_a_table_that_is_absent_or_twice_there_is_refused(photos, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="which is not a file"):
        photos(manifest="other.csv").setup()
    monkeypatch.chdir(tmp_path / "p")
    save(tmp_path / "p/pairs.csv", "image,label")
    with pytest.raises(ConfigError, match="Give the whole path"):
        photos().setup()


def test_a_workbook_is_not_taken_for_text(photos, tmp_path):
    (tmp_path / "pairs.xlsx").write_bytes(b"PK\3\4\xff")
    with pytest.raises(DataError, match=r"is a workbook. Save its sheet as CSV"):
        photos(manifest="pairs.xlsx").setup()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pairs.csv", "goes in dataset.manifest"),
        ("p/c.png", "but a file"),
        ("a.zip", "nothing was found"),
    ],
)
def test_a_root_that_is_no_folder_is_said_to_be_what_it_is(photos, tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        photos(root=tmp_path / name, manifest=None).setup()


def test_flow_equals_the_folders_and_may_have_occlusions(tmp_path):
    save(tmp_path / "frames/1.png", texture()), save(tmp_path / "frames/2.png", texture(seed=1))
    write_flow(tmp_path / "flow/1.flo", texture(seed=2)[..., :2].astype(np.float32))
    save(tmp_path / "occ.png", blocks([0, 255]))
    row = "1,frames/1.png,frames/2.png,flow/1.flo,occ.png"
    save(tmp_path / "t.csv", f"ID,Frame 1,frame_2,flow,occluded\n{row}")

    def loader(**settings):
        dm = D.FlowFolderDataModule(root=tmp_path, mode="val_notrain", num_workers=0, **settings)
        return dm.val_dataloader()

    with pytest.warns(DataWarning, match="not read: occluded"):
        assert stream(loader(manifest="t.csv")) == stream(loader())
    occluded = first(loader(manifest="t.csv", occlusions=True))["occluded"][0]
    np.testing.assert_array_equal(occluded, blocks([0, 255]) > 0)


def test_clouds_equal_the_folders(tmp_path):
    save(tmp_path / "points/a.bin", np.arange(40, dtype="<f4").tobytes())
    save(tmp_path / "labels/a.txt", "1 2 3 4 2 1 0.5 car")
    save(tmp_path / "t.csv", "id,scan,labels\na,points/a.bin,labels/a.txt")
    usual = {"root": tmp_path, "mode": "val_notrain", "num_workers": 0}
    listed, plain = (D.LidarFolderDataModule(**usual, manifest=m) for m in ("t.csv", None))
    assert listed.class_names == ("car",)
    assert stream(listed.val_dataloader()) == stream(plain.val_dataloader())
