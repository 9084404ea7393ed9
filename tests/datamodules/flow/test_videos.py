"""Videos in `flow_folder`."""

import shutil
import sys

import av
import cv2
import numpy as np
import pytest
from support import trees
from support.checking import check
from support.videos import number_in, straight_decode, write_video

from densefeed.datamodules import FlowFolderDataModule
from densefeed.errors import ConfigError, DataError, DataWarning
from densefeed.formats import video
from densefeed.pictures.preview import Preview


def footage(root, **settings):
    usual = {"labelled": False, "normalize": "uint8", "batch_size": 1, "num_workers": 0}
    return FlowFolderDataModule(root=root, **usual | settings)


def samples(loader):
    """Each sample's id and its frames [N,H,W,3]."""
    return [
        (name, frames.permute(0, 2, 3, 1).numpy().copy())
        for batch in loader
        for name, frames in zip(batch["id"], batch["images"], strict=True)
    ]


def assert_exact(path, stride=1, root=None, **settings):
    straight = straight_decode(path)
    found = samples(footage(root or path.parent, stride=stride, **settings).train_dataloader())
    starts = [int(name[-13:-7]) for name, _ in found]
    assert sorted(starts) == list(range(len(straight) - stride)) != starts
    for start, (_, frames) in zip(starts, found, strict=True):
        np.testing.assert_array_equal(frames, [straight[start], straight[start + stride]])
    return [number_in(frame) for frame in straight]


def x264(text):
    return {"options": {"x264-params": f"keyint=8:b-adapt=0:scenecut=0:{text}"}}


UNEVEN = np.cumsum(np.random.default_rng(0).integers(5, 200, 30))
HEVC = {"x265-params": "keyint=8:min-keyint=8:bframes=3:log-level=0:pools=none:frame-threads=1"}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((f"b_frames.{kind}", {}) for kind in ("mp4", "MOV", "mkv", "avi")),
        *((f"uneven.{kind}", {"times": UNEVEN}) for kind in ("mp4", "mkv")),
        *((f"open_gop.{kind}", x264("bframes=3:open-gop=1")) for kind in ("mp4", "mkv", "avi")),
        ("refresh.mp4", x264("bframes=0:intra-refresh=1")),
        ("hevc.mp4", {"codec": "libx265", "options": HEVC}),
        ("mpeg4.avi", {"codec": "mpeg4", "options": {"g": "8", "bf": "2"}}),
        ("mjpeg.avi", {"codec": "mjpeg", "options": {}}),
    ],
)
def test_shuffled_pairs_equal_a_straight_decode(tmp_path, name, encoding):
    assert assert_exact(write_video(tmp_path / name, 30, **encoding)) == list(range(30))


@pytest.mark.parametrize("fault", ["cut", "timestamps in the file's order"])
def test_a_copied_stream_is_exact(tmp_path, fault):
    source = write_video(tmp_path / "source.mp4", 30)
    (tmp_path / "copy").mkdir()
    with av.open(str(source)) as given, av.open(str(tmp_path / "copy/a.mp4"), "w") as copy:
        stream = copy.add_stream_from_template(given.streams.video[0])
        for packet in (each for each in given.demux() if each.size):
            if fault == "cut":  # An edit list then hides the first three frames.
                packet.pts, packet.dts = (t - 3 * packet.duration for t in (packet.pts, packet.dts))
            else:
                packet.pts = packet.dts = packet.dts + 2 * packet.duration
            packet.stream = stream
            copy.mux(packet)
    assert assert_exact(tmp_path / "copy/a.mp4") == list(range(3 if fault == "cut" else 0, 30))


@pytest.mark.parametrize(
    "settings",
    [
        {"stride": 5},
        {"cache": "memory", "num_workers": 2, "batch_size": 1},
        {"num_workers": 2, "worker_type": "thread"},
    ],
)
def test_strides_caches_and_workers_are_exact(tmp_path, settings):
    assert_exact(write_video(tmp_path / "a.mp4", 20), **settings)


def test_a_video_is_read_from_an_archive(tmp_path):
    path = write_video(tmp_path / "videos/a.mp4")
    assert_exact(path, root=shutil.make_archive(tmp_path / "all", "zip", path.parent))


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotation_is_applied_as_opencv_applies_it(tmp_path, degrees):
    path = write_video(tmp_path / "a.mp4", 2, turn=(degrees, False))
    ((_, frames),) = samples(footage(tmp_path).train_dataloader())
    np.testing.assert_array_equal(frames[0], np.rot90(straight_decode(path)[0], degrees // 90))
    theirs = cv2.VideoCapture(str(path)).read()[1][..., ::-1]
    assert np.abs(frames[0].astype(int) - theirs).mean() < 2


def test_a_mirrored_video_is_mirrored(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2, turn=(0, True))
    ((_, frames),) = samples(footage(tmp_path).train_dataloader())
    np.testing.assert_array_equal(frames[0], straight_decode(path)[0][:, ::-1])


@pytest.fixture
def decoded(monkeypatch):
    """The positions of the packets that were decoded."""
    positions, feed = [], video.VideoDecoder._feed

    def counting(self, number):
        before, result = self._position, feed(self, number)
        positions.extend(range(before, min(self._position, len(self._packets.numbers))))
        return result

    monkeypatch.setattr(video.VideoDecoder, "_feed", counting)
    return positions


def test_the_disk_cache_decodes_each_frame_once(tmp_path, decoded, monkeypatch):
    converted, convert = [], video.VideoDecoder.frame
    monkeypatch.setattr(
        video.VideoDecoder, "frame", lambda self, n: converted.append(n) or convert(self, n)
    )
    path = write_video(tmp_path / "videos/a.mp4", 30)
    for stride in (1, 3):
        assert_exact(path, stride, cache="disk", cache_dir=tmp_path / "cache")
    assert sorted(converted) == list(range(30))
    assert len(decoded) <= 30 + 2 * 3  # The decoder reads two packets ahead of each run's end.


def test_workers_share_the_decoding_for_the_disk_cache(tmp_path, monkeypatch):
    log, convert = tmp_path / "frames.txt", video.VideoDecoder.frame

    def logging(self, number):
        with log.open("a") as file:
            file.write(f"{number}\n")
        return convert(self, number)

    monkeypatch.setattr(video.VideoDecoder, "frame", logging)
    path = write_video(tmp_path / "videos/a.mp4", 80)
    assert_exact(path, cache="disk", cache_dir=tmp_path / "cache", num_workers=2)
    assert sorted(map(int, log.read_text().split())) == list(range(80))


def test_a_replaced_video_is_read_again(tmp_path):
    for seed, count in enumerate((12, 10)):
        path = write_video(tmp_path / "videos/a.mp4", count, seed=seed)
        assert_exact(path, cache="disk", cache_dir=tmp_path / "cache")


@pytest.mark.parametrize("settings", [{}, {"stride": 3}, {"frames": 4}])
def test_prediction_reads_a_video_once_and_in_order(tmp_path, decoded, settings):
    write_video(tmp_path / "videos/a.mp4", 30)
    dm = footage(tmp_path / "videos", labelled=True, mode="test", **settings)
    written = []
    for batch in dm.predict_dataloader():
        shape = (1, 3, 2) if "frames" in settings else (1, 2)
        written += dm.write_predictions(batch, np.ones((*shape, 48, 64), "f4"), tmp_path / "out")
    stride = settings.get("stride", 1)
    assert written == [
        tmp_path / f"out/test/a/{n:06}_{n + stride:06}.flo" for n in range(30 - stride)
    ]
    assert decoded == list(range(30))


def test_a_video_is_a_scene(tmp_path):
    for seed, name in enumerate("abcd"):
        write_video(tmp_path / f"{name}.mp4", 4, seed=seed)
    with pytest.warns(DataWarning, match="whole scenes"):
        dm = footage(tmp_path, val_split=0.25)
        train, val = ({name[0] for name in dm.ids(split)} for split in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (3, 1, 4)


def test_a_video_may_have_flow(tmp_path):
    write_video(tmp_path / "frames/a.mp4", 4)
    for number in range(3):
        trees.save(tmp_path / f"flow/a/{number}.flo", trees.constant_flow(-1, number))
    dm = footage(tmp_path, labelled=True, mode="val_notrain")
    assert [b["flow"][0, 1, 0, 0].item() for b in dm.val_dataloader()] == [0, 1, 2]
    (tmp_path / "flow/a/0.flo").rename(tmp_path / "flow/a/3.flo")
    with pytest.raises(DataError, match=r"3.flo belongs to no pair.*from 0 to 2"):
        footage(tmp_path, labelled=True, mode="val_notrain").ids("val")


def test_a_video_beside_frames_changes_no_sample(tmp_path):
    trees.flow_folder(tmp_path / "train")
    before = footage(tmp_path, labelled=True, mode="train_noval").ids("train")
    trees.save(tmp_path / "train/frames/a.mp4", "the source of the folder a")
    trees.save(tmp_path / "train/frames/b/preview.mp4", "a preview")
    with pytest.warns(DataWarning, match="preview.mp4 is not read"):
        assert footage(tmp_path, labelled=True, mode="train_noval").ids("train") == before


def test_check_and_the_preview_read_videos_and_check_finds_damage(tmp_path):
    path = write_video(tmp_path / "a.mp4", 24)
    assert not check(footage(tmp_path))
    assert footage(tmp_path, frames=3, strong="raft").preview().width > 500
    with av.open(str(path)) as container:
        packet = [each for each in container.demux() if each.is_keyframe][1]
    data = bytearray(path.read_bytes())
    data[packet.pos + 30 : packet.pos + packet.size] = b"\xff" * (packet.size - 30)
    path.write_bytes(data)
    faulty = {each["id"] for each in check(footage(tmp_path)) if each["severity"] == "error"}
    assert "a/000009_000010" in faulty
    assert not faulty & {"a/000000_000001", "a/000017_000018"}


@pytest.mark.parametrize("content", [b"", b"no video", b"ffconcat version 1.0\nfile b.bin\n"])
def test_another_kind_of_file_is_refused(tmp_path, content):
    write_video(tmp_path / "b.mp4").rename(tmp_path / "b.bin")
    trees.save(tmp_path / "a.mp4", content)
    with pytest.raises(DataError, match=r"a.mp4 cannot be read as a video"):
        footage(tmp_path).ids("train")


def test_the_extra_is_named(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ConfigError, match=r"a.mp4 needs av.*densefeed\[video\]"):
        footage(tmp_path).ids("train")


def test_bands_are_refused(tmp_path):
    write_video(tmp_path / "a.mp4")
    with pytest.raises(ConfigError, match=r"a.mp4 is a video.*dataset.bands"):
        samples(footage(tmp_path, bands=[0]).train_dataloader())


@pytest.mark.parametrize("name", ["b.MTS", "b.webm"])
def test_a_video_in_another_container_is_reported(tmp_path, name):
    write_video(tmp_path / "a.mp4", 2)
    trees.save(tmp_path / name, b"video")
    with pytest.warns(DataWarning, match=rf"{name} is not read.*-c copy"):
        assert list(footage(tmp_path).ids("train")) == ["a/000000_000001"]


def test_an_unreadable_video_cannot_be_excluded_so_it_must_be_moved(tmp_path):
    trees.save(tmp_path / "a.mp4", b"")
    with pytest.raises(DataError, match=r"move it out of the folder\.$"):
        footage(tmp_path).ids("train")


def test_a_stride_that_leaves_no_pair_is_named(tmp_path):
    write_video(tmp_path / "a.mp4", 3)
    with pytest.warns(DataWarning), pytest.raises(DataError, match=r"dataset\.stride=5"):
        footage(tmp_path, stride=5).train_dataloader()


def test_the_preview_of_unlabelled_frames_has_no_flow_panels(tmp_path):
    write_video(tmp_path / "a.mp4", 3)
    dm = footage(tmp_path, frames=3, backward=True, aug="basic")
    captions = list(dm.task_object.draw_sample(dm, next(iter(Preview().shots(dm)))).panels)
    assert captions[-1] == "frame 3" and not any("flow" in caption for caption in captions)
