"""Masks and photos as tools save them give the right labels, or a message with the way out."""

import io

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from densefeed import DataError
from densefeed.datamodules import SegmentationFolderDataModule
from tests.support.batches import first
from tests.support.trees import SIZE, blocks, paletted, save, texture

TWO, THREE = ["soil", "crop"], ["soil", "crop", "weed"]
COLORS = np.array([(0, 0, 0), (0, 200, 0), (255, 0, 0), (255, 255, 255)], "u1")
BY_COLOR = [
    {"name": "soil", "color": "black"},
    {"name": "crop", "color": "#00c800"},
    {"name": "weed", "color": [255, 0, 0]},
]
WHITE_CROP = ["soil", {"name": "crop", "value": 255}]
PAINTED_CROP = [{"name": "soil", "color": "black"}, {"name": "crop", "color": "white"}]
TRUE, BINARY = blocks([0, 1, 2, 1]), blocks([0, 1, 0, 1])


def pillow(pixels, ending="png", mode=None, **options):
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    image = image.convert(mode) if mode else image
    image.save(buffer := io.BytesIO(), Image.registered_extensions()[f".{ending}"], **options)
    return ending, buffer.getvalue()


def opencv(pixels, ending="png"):
    return ending, cv2.imencode(f".{ending}", pixels)[1].tobytes()


def quantized(pixels):
    """A palette in the order that an optimiser chose."""
    return Image.fromarray(pixels).convert("RGB").quantize()


def with_alpha(pixels, opaque):
    return np.dstack([pixels, opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max])


def read(root, mask, classes, photo=None, **settings):
    for folder, (ending, content) in (("masks", mask), ("images", photo or pillow(texture()))):
        save(root / folder / f"a.{ending}", content)
    dm = SegmentationFolderDataModule(root=root, classes=classes, mode="val_notrain", **settings)
    return first(dm.val_dataloader())


NUMBERED = {
    "grey": pillow(TRUE),
    "palette": pillow(paletted(TRUE)),
    "2-bit palette": pillow(paletted(TRUE, COLORS), bits=2),
    "palette with a see-through index": pillow(paletted(TRUE), transparency=0),
    "palette of greys for display": pillow(paletted(TRUE, [[0] * 3, [100] * 3, [200] * 3])),
    "grey as RGB": pillow(TRUE, mode="RGB"),
    "grey as RGBA": pillow(TRUE, mode="RGBA"),
    "grey with alpha": pillow(TRUE, mode="LA"),
    "16-bit": opencv(TRUE.astype("u2")),
    "16-bit RGB": opencv(np.dstack([TRUE] * 3).astype("u2")),
    "16-bit RGB TIFF": opencv(np.dstack([TRUE] * 3).astype("u2"), "tif"),
    "big-endian TIFF": pillow(TRUE.astype(">u2"), "tiff"),
    "32-bit TIFF": pillow(TRUE.astype("i4"), "tif"),
    "float TIFF": pillow(TRUE.astype("f4"), "tif"),
    "BMP": pillow(TRUE, "bmp"),
    "GIF": pillow(TRUE, "gif"),
    "PGM": pillow(TRUE, "pgm"),
    "MATLAB doubles": ("mat", {"LabelMap": TRUE.astype(float)}),
}
PAINTED = {
    "RGB": pillow(COLORS[TRUE]),
    "RGBA": pillow(COLORS[TRUE], mode="RGBA"),
    "BMP": opencv(COLORS[TRUE][..., ::-1], "bmp"),
    "16-bit": opencv(COLORS[TRUE][..., ::-1].astype("u2") * 257),
    "quantized": pillow(quantized(COLORS[TRUE])),
    "GIF": pillow(COLORS[TRUE], "gif"),
    "class numbers": pillow(TRUE),
}
BLACK_AND_WHITE = {
    "grey": pillow(BINARY * 255),
    "RGB": pillow(BINARY * 255, mode="RGB"),
    "1-bit": pillow(BINARY > 0),
    "1-bit TIFF": pillow(BINARY > 0, "tif", compression="group4"),
    "white first in a palette": pillow(paletted(1 - BINARY, COLORS[[3, 0]])),
    "GIF": pillow(BINARY * 255, "gif"),
}


@pytest.mark.parametrize("kind", NUMBERED)
def test_class_numbers(tmp_path, kind):
    np.testing.assert_array_equal(read(tmp_path, NUMBERED[kind], THREE)["label"][0], TRUE)


@pytest.mark.parametrize("kind", PAINTED)
def test_class_colours(tmp_path, kind):
    np.testing.assert_array_equal(read(tmp_path, PAINTED[kind], BY_COLOR)["label"][0], TRUE)


@pytest.mark.parametrize("classes", [WHITE_CROP, PAINTED_CROP])
@pytest.mark.parametrize("kind", BLACK_AND_WHITE)
def test_binary_masks(tmp_path, kind, classes):
    batch = read(tmp_path, BLACK_AND_WHITE[kind], classes)
    np.testing.assert_array_equal(batch["label"][0], BINARY)


@pytest.mark.parametrize(
    ("mask", "classes", "expected"),
    [
        (pillow(BINARY > 0), TWO, BINARY),
        (pillow(blocks([0, 1, 255])), TWO, blocks([0, 1, 255])),
        (pillow(paletted(BINARY, COLORS[[0, 3]])), TWO, BINARY),
        (opencv(BINARY.astype("u2") * 65535), PAINTED_CROP, BINARY),
        (
            opencv(blocks([300, 44, 1000, 255], dtype="u2")),
            [{"name": "soil", "value": [300, 1000]}, {"name": "crop", "value": 44}],
            blocks([0, 1, 0, 255]),
        ),
        (
            pillow(paletted(TRUE, [[9] * 3, [5] * 3, [7] * 3])),
            [{"name": name, "value": value} for name, value in zip(THREE, (9, 5, 7), strict=True)],
            TRUE,
        ),
    ],
)
def test_masks_that_can_mean_only_one_thing(tmp_path, mask, classes, expected):
    np.testing.assert_array_equal(read(tmp_path, mask, classes)["label"][0], expected)


SWAPPED = pillow(paletted(TRUE, [[0] * 3, [2] * 3, [1] * 3]))
CUT_OUT = with_alpha(COLORS[TRUE], TRUE > 0)
IGNORING_SOIL = blocks([255, 1, 2, 1])

# A mask, its classes, what the message says, the setting that it asks for, and the labels then.
AMBIGUOUS = {
    "255 as a class": (
        pillow(BINARY * 255),
        TWO,
        "holds 0, 255.*{name:crop,value:255}",
        {"classes": WHITE_CROP},
        BINARY,
    ),
    "255 as ignore": (
        pillow(BINARY * 255),
        TWO,
        r"ignore_values=\[255\]",
        {"ignore_values": [255]},
        BINARY * 255,
    ),
    "16-bit white": (
        opencv(BINARY.astype("u2") * 65535),
        TWO,
        "value:65535",
        {"classes": ["soil", {"name": "crop", "value": 65535}]},
        BINARY,
    ),
    "1-bit": (
        pillow(BINARY > 0),
        THREE,
        r"white may be 1 or 255.*ignore_values=\[\]",
        {"ignore_values": []},
        BINARY,
    ),
    "stray value": (
        pillow(blocks([0, 2, 7])),
        THREE,
        "values 0, 2, 7, and none of the 3 classes has 7.*ignore_values",
        {"ignore_values": [7]},
        blocks([0, 2, 255]),
    ),
    "value that wraps": (
        opencv(blocks([0, 257], dtype="u2")),
        THREE,
        "classes has 257",
        {"ignore_values": [257]},
        blocks([0, 255]),
    ),
    "negative value": (
        pillow(blocks([-1, 2], dtype="i4"), "tif"),
        THREE,
        "classes has -1",
        {"ignore_values": [-1]},
        blocks([255, 2]),
    ),
    "counted from 1": (
        pillow(blocks([0, 1, 3])),
        THREE,
        "first_value",
        {"first_value": 1, "ignore_values": [0]},
        blocks([255, 0, 2]),
    ),
    "no colours given": (
        pillow(COLORS[TRUE]),
        THREE,
        r"\[0,200,0\], \[0,0,0\], \[255,0,0\].*its color",
        {"classes": BY_COLOR},
        TRUE,
    ),
    "stray colour": (
        pillow(COLORS[blocks([3, 1])]),
        BY_COLOR,
        r"colours \[255,255,255\]\..*ignore_colors",
        {"ignore_colors": [[255] * 3]},
        blocks([255, 1]),
    ),
    "other palette": (
        pillow(paletted(TRUE)),
        BY_COLOR,
        "palette_masks=index",
        {"palette_masks": "index"},
        TRUE,
    ),
    "greys by index": (
        SWAPPED,
        THREE,
        "indices 0, 1, 2 show as.*palette_masks",
        {"palette_masks": "index"},
        TRUE,
    ),
    "greys by colour": (
        SWAPPED,
        THREE,
        "palette_masks",
        {"palette_masks": "color"},
        blocks([0, 2, 1, 2]),
    ),
    "colour at another index": (
        pillow(paletted(TRUE, COLORS[[0, 2, 1]])),
        ["soil", *BY_COLOR[1:]],
        "palette_masks",
        {"palette_masks": "index"},
        TRUE,
    ),
    "alpha": (
        pillow(CUT_OUT),
        BY_COLOR,
        "dataset.transparent",
        {"transparent": "ignore"},
        IGNORING_SOIL,
    ),
    "alpha as a class": (
        pillow(with_alpha(np.full(SIZE, 255, "u1"), BINARY)),
        WHITE_CROP,
        "dataset.transparent",
        {"transparent": "soil"},
        BINARY,
    ),
    "16-bit alpha": (
        opencv(CUT_OUT[..., [2, 1, 0, 3]].astype("u2") * 257),
        BY_COLOR,
        "dataset.transparent",
        {"transparent": "ignore"},
        IGNORING_SOIL,
    ),
    "alpha in a palette": (
        pillow(paletted(TRUE, COLORS), transparency=0),
        BY_COLOR,
        "dataset.transparent",
        {"transparent": "ignore"},
        IGNORING_SOIL,
    ),
}


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_an_ambiguous_mask_is_refused_and_the_named_setting_resolves_it(tmp_path, kind):
    mask, classes, message, fix, expected = AMBIGUOUS[kind]
    with pytest.raises(DataError, match=rf"masks.a\.{mask[0]} .*{message}"):
        read(tmp_path, mask, classes)
    batch = read(tmp_path, mask, **{"classes": classes} | fix)
    np.testing.assert_array_equal(batch["label"][0], expected)


UNUSABLE = {
    "is a JPEG": pillow(TRUE, "jpg"),
    "is 24x64, but .* is 48x64": pillow(TRUE[:24]),
    "is 64x48, but .* is 48x64": pillow(TRUE.T.copy()),
    "not whole numbers": pillow(TRUE.astype("f4") / 2, "tif"),
    "has 2 pages": pillow(TRUE, "tif", save_all=True, append_images=[Image.fromarray(BINARY)]),
    "is a CMYK image": pillow(TRUE, "tif", "CMYK"),
    "truncated": ("png", pillow(TRUE)[1][:-20]),
    "none of the variables": ("mat", {"mask": TRUE}),
    "not a MATLAB file": ("mat", b"MATLAB 7.3 MAT-file".ljust(600)),
}


@pytest.mark.parametrize("message", UNUSABLE)
def test_an_unusable_mask_is_named(tmp_path, message):
    with pytest.raises(DataError, match=rf"masks.a\.\w+ .*{message}"):
        read(tmp_path, UNUSABLE[message], THREE)


def test_no_label_outside_the_classes_gets_through(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(60):
        values = rng.choice([0, 0, 1, 1, 2, 2, 3, 254, 255, 255, 256, 511], 3)
        mask = blocks(values, dtype="u2" if values.max() > 255 or rng.random() < 0.5 else "u1")
        if set(values) <= {0, 1, 2, 255}:
            np.testing.assert_array_equal(read(tmp_path, opencv(mask), THREE)["label"][0], mask)
        else:
            refused += 1
            with pytest.raises(DataError, match="none of the 3 classes"):
                read(tmp_path, opencv(mask), THREE)
    assert 10 < refused < 50


@pytest.mark.parametrize(
    ("ending", "mode"),
    [("jpg", "L"), ("jpg", "CMYK"), ("png", "P"), ("png", "RGBA"), ("png", "1"), ("tif", "RGB")],
)
def test_photos_become_rgb(tmp_path, ending, mode):
    photo = pillow(texture(), ending, mode)
    image = read(tmp_path, pillow(TRUE), THREE, photo)["image"][0].permute(1, 2, 0).int()
    np.testing.assert_allclose(image, Image.open(io.BytesIO(photo[1])).convert("RGB"), atol=2)


@pytest.mark.parametrize("ending", ["jpg", "png", "webp"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_a_mask_lies_on_a_photo_with_an_orientation_tag(tmp_path, tag, ending):
    exif, stored = Image.Exif(), Image.fromarray(texture())
    exif[ExifTags.Base.Orientation] = tag
    photo = pillow(stored, ending, exif=exif, quality=95)
    stored.info["exif"] = exif.tobytes()
    for way, picture in (("stored", stored), ("upright", ImageOps.exif_transpose(stored))):
        mask = pillow(blocks([0, 1, 2], picture.size[::-1]))
        if tag in (2, 3, 4):  # the size does not tell which way up the mask is
            with pytest.raises(DataError, match=rf"a\.{ending} .* tag {tag}.*dataset\.orientation"):
                read(tmp_path, mask, THREE, photo)
        batch = read(tmp_path, mask, THREE, photo, orientation=way if tag in (2, 3, 4) else None)
        assert np.abs(batch["image"][0].permute(1, 2, 0).int().numpy() - picture).mean() < 12


@pytest.mark.parametrize("tag", [3, 6])
def test_a_tiff_is_always_upright_whether_photo_or_mask(tmp_path, tag):
    exif, turns = Image.Exif(), {3: 2, 6: -1}[tag]
    exif[ExifTags.Base.Orientation] = tag
    photo, mask = (pillow(p, "tif", exif=exif) for p in (texture(), blocks([0, 1, 2])))
    batch = read(tmp_path, mask, THREE, photo)
    np.testing.assert_array_equal(batch["image"][0].permute(1, 2, 0), np.rot90(texture(), turns))
    np.testing.assert_array_equal(batch["label"][0], np.rot90(blocks([0, 1, 2]), turns))
