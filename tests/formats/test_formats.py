import io
import os
import struct
import zlib

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image, ImageOps

from densefeed import ConfigError, DataError
from densefeed.formats import read_flow, write_flow
from densefeed.formats.limits import MAX_BOXES, MAX_POINTS
from densefeed.storage.store import MAX_FILE_BYTES
from densefeed.storage.text import MAX_TEXT_BYTES
from tests.support import trees
from tests.support.decoding import (
    read_binary_mask,
    read_box_file,
    read_cloud,
    read_image,
    read_lines,
    read_mask,
    read_orientation,
    read_point_ids,
    read_upright,
)

FLOW = (np.random.default_rng(0).integers(-3000, 3000, (5, 7, 2)) / 64).astype("f4")
EXTENSIONS = ["flo", "pfm", "png", "flo5"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_reads_flow_that_others_wrote(tmp_path, extension):
    marked = FLOW.copy()
    marked[1, 2] = np.nan
    flow, valid = read_flow(trees.save(tmp_path / f"a.{extension}", marked))
    assert np.array_equal(flow, np.nan_to_num(marked))
    assert np.argwhere(~valid).tolist() == [[1, 2]]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_flow_survives_writing(tmp_path, extension):
    known = FLOW[..., 0] > 0
    write_flow(path := tmp_path / f"a.{extension}", FLOW, known)
    flow, valid = read_flow(path)
    assert np.array_equal(valid, known)
    assert np.array_equal(flow, FLOW * known[..., None])


def test_opencv_reads_our_flow(tmp_path):
    for extension in ("flo", "pfm"):
        write_flow(tmp_path / f"a.{extension}", FLOW)
    assert np.array_equal(cv2.readOpticalFlow(str(tmp_path / "a.flo")), FLOW)
    assert np.array_equal(cv2.imread(str(tmp_path / "a.pfm"), -1)[..., :0:-1], FLOW)


def test_big_endian_pfm_whose_data_starts_with_a_newline(tmp_path):
    values = np.zeros((1, 1, 3), ">f4")
    values[0, 0, :2] = np.frombuffer(b"\n\0\0\0", ">f4")[0], 5
    flow, _ = read_flow(trees.save(tmp_path / "a.pfm", b"PF\n1 1\n1.0\n" + values.tobytes()))
    assert flow.tolist() == [[[values[0, 0, 0], 5]]]


def test_kitti_png_clamps_and_does_not_wrap(tmp_path):
    write_flow(tmp_path / "a.png", np.float32([[[600, -600]]]))
    assert read_flow(tmp_path / "a.png")[0].tolist() == [[[511.984375, -512]]]


def test_flow_of_the_wrong_shape_is_not_written(tmp_path):
    with pytest.raises(ConfigError, match=r"\[H,W,2\]"):
        write_flow(tmp_path / "a.flo", np.zeros((2, 4, 4)))


def test_real_unknown_markers(real_data):
    flow, valid = read_flow(real_data / "flow/Middlebury/other-gt-flow/RubberWhale/flow10.flo")
    assert (~valid).sum() == 3622
    assert np.hypot(*flow[valid].T).mean() == pytest.approx(1.256, abs=1e-3)
    flow, valid = read_flow(real_data / "flow/KITTI2015/training/flow_noc/000000_10.png")
    assert valid.sum() == 75453
    assert np.hypot(*flow[valid].T).mean() == pytest.approx(51.010, abs=1e-3)


def test_real_images_equal_pillows(real_data):
    folders = ("flow/MPI-Sintel/training/final", "flow/KITTI2015/training/image_2")
    paths = [p for folder in folders for p in (real_data / folder).rglob("*.png")]
    paths.append(real_data / "flow/FlyingChairs_release/data/00001_img1.ppm")
    assert len(paths) == 7
    for path in paths:
        assert np.array_equal(read_image(path), np.asarray(Image.open(path)))


def png(width, height, color_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, 8, color_type, 0, 0, 0)
    packed = zlib.compress(rows)
    parts = [(b"IHDR", header), (b"IDAT", packed[:9]), (b"IDAT", packed[9:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts)


@pytest.mark.parametrize(("color_type", "channels"), [(2, 3), (0, 1)])
@pytest.mark.parametrize("width", [1, 2, 37])
def test_every_png_filter_equals_pillows(tmp_path, color_type, channels, width):
    rng = np.random.default_rng(width)
    rows = rng.integers(0, 256, (60, 1 + channels * width), np.uint8)
    rows[30:] %= 3  # small steps, so that Paeth has ties to break
    rows[:, 0] = rng.integers(0, 5, 60)
    path = trees.save(tmp_path / "a.png", png(width, 60, color_type, rows.tobytes()))
    ours = read_image(path) if channels == 3 else read_mask(path).pixels
    assert np.array_equal(ours, np.asarray(Image.open(path)))


def test_grey_rgba_palette_and_16_bit_frames_become_rgb(tmp_path):
    rgb = trees.texture()
    grey = rgb[..., :1].repeat(3, 2)
    cv2.imwrite(str(tmp_path / "deep.png"), rgb[..., ::-1].astype("u2") * 257)
    indexed = Image.fromarray(rgb).quantize()
    cases = {
        trees.save(tmp_path / "grey.png", rgb[..., 0]): grey,
        trees.save(tmp_path / "grey16.png", rgb[..., 0].astype("u2") * 257): grey,
        trees.save(tmp_path / "rgba.png", np.dstack([rgb, rgb[..., 0]])): rgb,
        trees.save(tmp_path / "indexed.png", indexed): np.asarray(indexed.convert("RGB")),
        tmp_path / "deep.png": rgb,
    }
    for path, expected in cases.items():
        assert np.array_equal(read_image(path), expected), path.name


@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("a.flo", struct.pack("<4sii", b"PIEH", 2**30, 2**30), read_flow),
        ("a.flo", struct.pack("<4sii", b"PIEH", -1, -1) + bytes(8), read_flow),
        ("a.flo", struct.pack("<4sii", b"PIEH", 4000, 4000) + bytes(80), read_flow),
        ("a.pfm", b"PF\n999999 999999\n-1\n", read_flow),
        ("a.ppm", b"P6\n8000 8000\n255\n", read_image),
        ("a.png", png(8000, 8000, 2, bytes(99)), read_image),
        ("a.png", png(8000, 8000, 6, bytes(99)), read_image),
        ("a.png", png(60000, 60000, 6, bytes(99)), read_image),
        ("a.png", png(60000, 60000, 0, bytes(99)), read_mask),
    ],
    ids=range(9),
)
def test_a_header_that_claims_too_much_is_refused(tmp_path, name, content, read):
    with pytest.raises(DataError, match=f"{name} (claims|holds .* but|is too short)"):
        read(trees.save(tmp_path / name, content))


def resized_header(extension, old, new):
    """A 9x11 picture whose header has the bytes `new` in place of `old`."""
    Image.fromarray(trees.texture((9, 11))[..., 0]).save(buffer := io.BytesIO(), extension)
    assert buffer.getvalue().count(old) == 1
    return buffer.getvalue().replace(old, new)


@pytest.mark.parametrize("read", [read_image, read_mask])
@pytest.mark.parametrize(
    "content",
    [
        *(png(8000, 8000, color_type, bytes(99)) for color_type in (0, 2, 3, 4, 6)),
        resized_header("JPEG", struct.pack(">HH", 9, 11), struct.pack(">HH", 8000, 8000)),
        resized_header("BMP", struct.pack("<ii", 11, 9), struct.pack("<ii", 8000, 8000)),
        resized_header("PPM", b"11 9", b"8000 8000"),
    ],
    ids=range(8),
)
def test_a_false_claim_allocates_nothing(tmp_path, monkeypatch, read, content):
    path = trees.save(tmp_path / "a.png", content)
    for decoder in ("cv2.imdecode", "PIL.Image.core.new", "deflate.zlib_decompress"):
        monkeypatch.setattr(decoder, None)
    with pytest.raises(DataError, match="claims 8000x8000 pixels, more than it holds"):
        read(path)


def test_hdf5_that_was_never_filled_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.flo5", "w") as file:
        file.create_dataset("flow", (8000, 8000, 2), "f4")
    with pytest.raises(DataError, match="claims 8000x8000"):
        read_flow(tmp_path / "a.flo5")


@pytest.mark.parametrize(
    ("name", "size", "read"),
    [
        ("a.bin", 16 * (MAX_POINTS + 1), read_cloud),
        ("a.label", 4 * (MAX_POINTS + 1), read_point_ids),
        ("a.txt", MAX_TEXT_BYTES + 1, read_lines),
        ("a.png", MAX_FILE_BYTES + 1, read_image),
    ],
)
def test_a_file_over_its_limit_is_not_read(tmp_path, name, size, read):
    os.truncate(trees.save(tmp_path / name, b""), size)  # sparse, so it takes no room
    with pytest.raises(DataError, match=f"{name} holds {size:,} bytes, over the limit"):
        read(tmp_path / name)


def test_the_limit_on_boxes(tmp_path):
    line = "1 2 3 4 2 1 0 Car\n"
    assert len(read_box_file(trees.save(tmp_path / "a.txt", line * MAX_BOXES))[1]) == MAX_BOXES
    with pytest.raises(DataError, match="over the limit of 10,000 boxes"):
        read_box_file(trees.save(tmp_path / "a.txt", line * (MAX_BOXES + 1)))


@pytest.mark.parametrize("extension", ["png", "jpg", "bmp", "tif", "webp"])
def test_a_blank_picture_is_not_taken_for_a_false_claim(tmp_path, extension):
    options = {"optimize": True, "progressive": True, "lossless": True}
    Image.new("L", (2000, 1500)).save(path := tmp_path / f"a.{extension}", **options)
    assert read_image(path).shape == (1500, 2000, 3)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
@pytest.mark.parametrize("extension", ["png", "bmp", "tif", "webp"])
def test_every_format_gives_rgb_as_pillow_does(tmp_path, extension, mode):
    picture = Image.fromarray(trees.texture()).convert(mode)
    picture.save(path := tmp_path / f"a.{extension}", lossless=True)
    assert np.array_equal(read_image(path), np.asarray(picture.convert("RGB")))


@pytest.mark.parametrize(
    "header", [b"P6 3 2 255\n", b"P6\r\n3 2\r\n255\r\n", b"P6\n#x\n3 2\n255\n"]
)
def test_ppm_headers(tmp_path, header):
    pixels = np.arange(10, 28, dtype="u1").reshape(2, 3, 3)  # the first byte is a newline
    path = trees.save(tmp_path / "a.ppm", header + pixels.tobytes() + b"\n")
    assert np.array_equal(read_image(path), pixels)


@pytest.mark.parametrize("extension", ["jpg", "png", "webp"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_orientation_equals_pillows(tmp_path, extension, tag):
    exif = Image.Exif()
    exif[0x0112] = tag
    Image.fromarray(trees.texture()).save(path := tmp_path / f"a.{extension}", exif=exif)
    stored = Image.open(path)
    assert read_orientation(path) == tag
    for ours, theirs in ((read_image, stored), (read_upright, ImageOps.exif_transpose(stored))):
        assert np.abs(ours(path).astype(int) - np.asarray(theirs)).max() <= 2


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_turned_tiff_stays_on_its_turned_mask(tmp_path, tag):
    """Both libraries turn a TIFF by its tag, whatever they are asked."""
    grey = trees.texture()[..., 0]
    Image.fromarray(grey).save(path := tmp_path / "a.tif", tiffinfo={0x0112: tag})
    assert np.array_equal(read_image(path)[..., 0], read_mask(path).pixels)
    assert np.array_equal(read_image(path), read_upright(path))


def test_faint_masks_are_not_rounded_to_black(tmp_path):
    marks = np.tri(4, 5, dtype="u1")
    for content in (marks.astype("u2"), np.dstack([0 * marks, 0 * marks, marks]), marks > 0):
        assert np.array_equal(read_binary_mask(trees.save(tmp_path / "a.png", content)), marks)


def test_truncated_hdf5_and_webp(tmp_path):
    whole = trees.save(tmp_path / "a.flo5", FLOW).read_bytes()
    with pytest.raises(DataError, match="HDF5"):
        read_flow(trees.save(tmp_path / "a.flo5", whole[:-40]))
    Image.fromarray(trees.texture()).save(buffer := io.BytesIO(), "WEBP", lossless=True)
    assert np.array_equal(
        read_image(trees.save(tmp_path / "a.webp", buffer.getvalue())), trees.texture()
    )
    with pytest.raises(DataError, match=r"a\.webp"):
        read_image(trees.save(tmp_path / "a.webp", buffer.getvalue()[:-99]))
