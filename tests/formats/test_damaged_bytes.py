"""Whatever the bytes, a reader gives a correct array or a `DataError` that names the file.

Set NUMBA_BOUNDSCHECK=1, with a NUMBA_CACHE_DIR of its own, to have a kernel that strays raise.
DENSEFEED_FUZZ_ROUNDS runs each test for longer.
"""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
import scipy.io
from PIL import Image

import densefeed
from densefeed import DataError
from densefeed.formats import read_flow
from tests.support import trees
from tests.support.damage import ROUNDS, damage
from tests.support.decoding import (
    read_binary_mask,
    read_box_file,
    read_camera,
    read_cloud,
    read_image,
    read_image_size,
    read_labels,
    read_lines,
    read_mask,
    read_orientation,
    read_plane,
    read_point_ids,
    read_upright,
)

pytestmark = pytest.mark.filterwarnings("ignore")

PHOTO = trees.texture((9, 11))
MASK = trees.blocks([0, 3, 255], (9, 11))
FLOW = (np.random.default_rng(0).integers(-3000, 3000, (5, 7, 2)) / 64).astype("f4")
CLOUD = np.random.default_rng(0).normal(0, 9, (12, 4)).astype("<f4")
LABEL = "Car 0.00 0 -1.5 600 170 700 230 1.5 1.6 3.9 0.5 1.7 15.2 -1.5\n"
CALIBRATION = """P2: 700 0 600 45 0 700 180 0.2 0 0 1 0.003
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 -0.08 1 0 0 -0.27
"""


def outcomes(path, read):
    """What `read` gives for each damaged version that it accepts, and whether that was cut."""
    whole, rng, refused = path.read_bytes(), np.random.default_rng(1), 0
    for _ in range(ROUNDS):
        broken, truncated = damage(whole, rng)
        path.write_bytes(broken)
        try:
            result = read(path)
        except DataError as error:
            assert str(error).startswith(str(path))
            refused += 1
        else:
            yield result, truncated
    assert refused > ROUNDS / 10


def encoded(picture, kind, **options):
    picture = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def turned_photo():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PHOTO, "JPEG", exif=exif)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def plain_mat(**variables):
    scipy.io.savemat(buffer := io.BytesIO(), variables)
    return buffer.getvalue()


def vectors(path):
    return read_flow(path)[0]


def values(path):
    return read_mask(path).pixels


WITH_CHECKSUMS = {
    "flow.png": (FLOW, vectors),
    "rgb.png": (PHOTO, read_image),
    "rgba.png": (np.dstack([PHOTO, MASK]), read_image),
    "grey.png": (MASK, values),
    "occlusions.png": (MASK, read_binary_mask),
    "palette.png": (trees.paletted(MASK), values),
    "deep.png": (MASK.astype("u2") * 2, values),
    "bits.png": (MASK > 0, values),
    "colors.png": (PHOTO, values),
    "size.png": (PHOTO, read_image_size),
}
WITHOUT_CHECKSUMS = {
    "a.flo": (FLOW, vectors),
    "a.pfm": (FLOW, vectors),
    "a.ppm": (PHOTO, read_image),
    "a.pgm": (MASK, read_image),
    "a.bmp": (PHOTO, read_image),
    "a.tif": (PHOTO, read_image),
    "a.webp": (PHOTO, read_image),
    "a.jpg": (PHOTO, read_image),
    "progressive.jpg": (encoded(PHOTO, "JPEG", progressive=True), read_image),
    "tag.jpg": (turned_photo(), read_orientation),
    "upright.jpg": (turned_photo(), read_upright),
    "mask.bmp": (trees.paletted(MASK), values),
    "mask.tif": (MASK, values),
    "lzw.tif": (encoded(MASK.astype("u2"), "TIFF", compression="tiff_lzw"), values),
    "mask.gif": (MASK, values),
    "mask.mat": ({"LabelMap": MASK.astype("u2")}, values),
    "plain.mat": (plain_mat(S=MASK), values),
    "struct.mat": (plain_mat(GTcls={"Segmentation": MASK, "Present": [3.0]}), values),
    "a.npy": (npy(CLOUD), read_cloud),
}


@pytest.mark.parametrize("name", WITH_CHECKSUMS)
def test_a_png_is_right_or_refused(tmp_path, name):
    content, read = WITH_CHECKSUMS[name]
    right = read(path := trees.save(tmp_path / name, content))
    for result, _ in outcomes(path, read):
        assert np.array_equal(result, right)


@pytest.mark.parametrize("name", WITHOUT_CHECKSUMS)
def test_other_formats_keep_their_form_and_notice_truncation(tmp_path, name):
    """Nothing can notice a changed value in a format that has no checksum."""
    content, read = WITHOUT_CHECKSUMS[name]
    right = read(path := trees.save(tmp_path / name, content))
    for result, truncated in outcomes(path, read):
        if read is not values:  # a mask may be of any depth
            assert (result.dtype, result.shape[2:]) == (right.dtype, right.shape[2:])
        assert np.array_equal(result, right) or not truncated


def test_every_byte_of_a_matlab_structure(tmp_path):
    """SciPy alone crashes on some of these."""
    whole, refused = plain_mat(GTcls={"Segmentation": MASK[:1, :5], "Present": [3.0]}), 0
    for place, value in itertools.product(range(124, len(whole)), (8, 14, 255)):
        broken = whole[:place] + bytes([value]) + whole[place + 1 :]
        try:
            assert values(trees.save(tmp_path / "a.mat", broken)).shape == (1, 5)
        except DataError:
            refused += 1
    assert refused > 200


def test_files_without_a_header_give_whole_points(tmp_path):
    for cloud, truncated in outcomes(trees.save(tmp_path / "a.bin", CLOUD.tobytes()), read_cloud):
        assert cloud.tobytes() == (tmp_path / "a.bin").read_bytes()
        assert np.array_equal(cloud, CLOUD[: len(cloud)]) or not truncated
    path = trees.save(tmp_path / "a.label", np.arange(65530, 65570, dtype="<u4").tobytes())
    for ids, _ in outcomes(path, read_point_ids):
        assert np.array_equal(ids, np.fromfile(path, "<u4") & 0xFFFF)


@pytest.mark.parametrize(
    ("text", "read", "is_sound"),
    [
        (LABEL * 3, lambda p: read_labels(p)[1], lambda rows: (rows[:, :3] > 0).all()),
        (
            "1 2 -1 4 2 1.5 0 Car\n" * 3,
            lambda p: read_box_file(p)[1],
            lambda b: (b[:, 3:6] > 0).all(),
        ),
        (CALIBRATION, read_camera, lambda camera: np.isfinite(np.linalg.inv(camera)).all()),
        ("# Plane\nWIDTH 4\nHEIGHT 1\n0.01 -1 0.02 1.7\n", read_plane, lambda p: p[1] < -0.7),
    ],
    ids=["labels", "boxes", "calibration", "plane"],
)
def test_text_gives_finite_and_usable_numbers(tmp_path, text, read, is_sound):
    for numbers, _ in outcomes(trees.save(tmp_path / "a.txt", text), read):
        assert np.isfinite(numbers).all()
        assert is_sound(numbers)


def test_lists_give_names_that_a_path_can_hold(tmp_path):
    for lines, _ in outcomes(trees.save(tmp_path / "a.txt", "one two\n" * 9), read_lines):
        assert all(line and not set(line) & set("\0\r\n") for _, line in lines)


@pytest.mark.parametrize("color_type", [0, 2])
def test_pngs_that_are_wrong_beneath_right_checksums(tmp_path, color_type):
    """Only these reach the compiled kernel."""
    rng, path, accepted = np.random.default_rng(color_type), tmp_path / "a.png", 0
    for _ in range(ROUNDS):
        height, width = rng.integers(1, 6, 2)
        rows = rng.integers(0, 256, (height, 1 + (color_type + 1) * width), np.uint8)
        rows[:, 0] = rng.integers(0, 6, height)  # 5 is no filter
        claim = rng.choice([-1, 0, 0, 0, 0, 1], 2) + np.array([width, height])
        chunks = [
            b"IHDR" + struct.pack(">IIBBBBB", *claim, 8, color_type, 0, 0, 0),
            b"IDAT" + zlib.compress(rows.tobytes()),
            b"IEND",
        ]
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
        try:
            pixels = read_image(path) if color_type else values(path)
        except DataError:
            continue
        accepted += 1
        assert np.array_equal(pixels, np.asarray(Image.open(path)))
    assert ROUNDS / 10 < accepted < ROUNDS / 2


def with_wild_floats(data, offset, rng):
    """`data` with a tenth of its float32 values replaced by random bits or by extremes."""
    words = np.frombuffer(data, "<u4", offset=offset).copy()
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2.2e9, -2.2e9, 9e8, 1e-45]).view("u4")
    pool = np.concatenate([wild, rng.integers(0, 1 << 32, len(wild), np.uint32)])
    hit = rng.random(len(words)) < 0.1
    words[hit] = rng.choice(pool, hit.sum())
    return data[:offset] + words.tobytes()


def test_wild_vectors_never_reach_a_batch(tmp_path):
    rng = np.random.default_rng(0)
    for path in sorted(trees.chairs(tmp_path).rglob("*.flo")):
        path.write_bytes(with_wild_floats(path.read_bytes(), 12, rng))
    words = ["aug=heavy", "scale=random", "crop=random", "crop.size=[40,56]", "batch_size=3"]
    dm = densefeed.load("dataset=flying_chairs", f"dataset.root={tmp_path}", *words)
    for _ in range(ROUNDS // 30):
        for batch in dm.train_dataloader():
            assert batch["flow"].isfinite().all()
            assert batch["valid"].any()


@pytest.mark.parametrize("experiment", ["second_car", "pointpillars_car"])
def test_wild_points_and_boxes_never_reach_a_batch(tmp_path, experiment):
    rng = np.random.default_rng(0)
    wild = ["1e6 -1e6 0 4 2 1.5 0", "9 0 -1 1e6 1e6 1e6 1e6", "9 3 -1 .001 .001 .001 0"]
    for number, box in enumerate([*wild, "70.3 39.9 -1 4 2 1.5 0.7"]):
        cloud = rng.normal((10, number * 4, -1, 0.5), (2, 1, 0.5, 0.1), (2000, 4)).astype("<f4")
        data = with_wild_floats(cloud.tobytes(), 256 * 16, rng)  # a wild start is refused
        trees.save(tmp_path / f"points/{number}.bin", data)
        labels = f"10 {number * 4} -1 4 2 1.5 0 Car\n{box} Car\n"
        trees.save(tmp_path / f"labels/{number}.txt", labels)
    words = [f"dataset.root={tmp_path}", "mode=train_noval", "batch_size=2"]
    dm = densefeed.load(f"experiment={experiment}", "dataset=lidar_folder", *words)
    for _ in range(ROUNDS // 50):
        for batch in dm.train_dataloader():
            assert batch["num_voxels"].all()
            assert all(batch[key].isfinite().all() for key in ("voxels", "boxes", "reg_targets"))
