import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from densefeed import ConfigError, DataError
from densefeed.formats import read_flow, write_flow
from densefeed.formats.images import read_image, read_orientation
from densefeed.formats.masks import read_mask
from tests import trees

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
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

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


def damaged_versions(data, rng, count=120):
    for _ in range(count):
        broken = bytearray(data)
        place = int(rng.integers(min(len(data), 64) if rng.random() < 0.5 else len(data)))
        kind = rng.integers(3)
        if kind == 0:
            del broken[place:]
        elif kind == 1:
            broken[place] ^= 1 << int(rng.integers(8))
        else:
            broken[place:place] = rng.bytes(int(rng.integers(1, 9)))
        yield bytes(broken), kind == 0


def read_vectors(path):
    return read_flow(path)[0]


def read_values(path):
    return read_mask(path).pixels


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "content", "read", "checksummed"),
    [
        ("a.flo", FLOW, read_vectors, False),
        ("a.pfm", FLOW, read_vectors, False),
        ("a.png", FLOW, read_vectors, True),
        ("a.ppm", trees.texture((9, 11)), read_image, False),
        ("a.png", trees.texture((9, 11)), read_image, True),
        ("a.jpg", trees.texture((9, 11)), read_image, False),
        ("a.jpg", trees.texture((9, 11)), read_orientation, False),
        ("a.png", trees.paletted(trees.blocks([0, 3, 255])), read_values, True),
        ("a.png", trees.blocks([0, 300], dtype="u2"), read_values, False),
        ("a.mat", {"LabelMap": trees.blocks([1, 459], dtype="u2")}, read_values, False),
    ],
    ids=range(10),
)
def test_damaged_bytes_give_a_right_array_or_a_data_error(tmp_path, name, content, read, checksummed):
    path = trees.save(tmp_path / name, content)
    right, refused = read(path), 0
    for broken, truncated in damaged_versions(path.read_bytes(), np.random.default_rng(1)):
        path.write_bytes(broken)
        try:
            result = read(path)
        except DataError as error:
            assert name in str(error)
            refused += 1
        else:
            # A format with no checksum cannot notice a flipped bit in its values.
            assert result.ndim == right.ndim
            assert np.array_equal(result, right) or not (checksummed or truncated)
    assert refused > 20


def test_truncated_hdf5_and_webp(tmp_path):
    whole = trees.save(tmp_path / "a.flo5", FLOW).read_bytes()
    with pytest.raises(DataError, match="HDF5"):
        read_flow(trees.save(tmp_path / "a.flo5", whole[:-40]))
    Image.fromarray(trees.texture()).save(buffer := io.BytesIO(), "WEBP", lossless=True)
    assert np.array_equal(read_image(trees.save(tmp_path / "a.webp", buffer.getvalue())), trees.texture())
    with pytest.raises(DataError, match=r"a\.webp"):
        read_image(trees.save(tmp_path / "a.webp", buffer.getvalue()[:-99]))
