"""PNGs with unusual chunks, and things that are only named like files."""

import os
import struct
import threading
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from densefeed import DataError
from densefeed.datamodules import SegmentationFolderDataModule
from densefeed.formats import read_flow
from tests.support.batches import first
from tests.support.decoding import read_image, read_lines, read_mask, read_upright
from tests.support.trees import blocks, masks_folder, save, texture


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_png_may_hold_megabytes_of_text(tmp_path, mode):
    notes, exif = PngImagePlugin.PngInfo(), Image.Exif()
    notes.add_text("workflow", "x" * 2_000_000, zip=True)
    notes.add_itxt("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    exif[274] = 3
    picture = Image.fromarray(texture()).convert(mode)
    picture.save(path := tmp_path / "a.png", pnginfo=notes, exif=exif, icc_profile=bytes(2_000_000))
    assert np.array_equal(read_upright(path), texture()[::-1, ::-1])
    assert np.array_equal(read_mask(path).pixels, texture())


@pytest.mark.parametrize("read", [read_image, read_mask])
def test_only_a_critical_chunk_must_be_known(tmp_path, read):
    data = save(path := tmp_path / "a.png", texture()).read_bytes()

    def with_chunk(kind):
        return save(path, data[:33] + struct.pack(">I4sI", 0, kind, zlib.crc32(kind)) + data[33:])

    assert np.array_equal(read_image(with_chunk(b"abCD")), texture())
    with pytest.raises(DataError, match=r"a\.png has the chunk 'AbCD'"):
        read(with_chunk(b"AbCD"))


def test_a_pipe_or_device_is_named_and_not_waited_for(tmp_path):
    (pipe := masks_folder(tmp_path, [blocks([0, 1])]) / "images/0.png").unlink()
    os.mkfifo(pipe)
    # Lets a reader that does wait go on, so that it fails the test and does not hang it.
    release = threading.Timer(20, lambda: os.close(os.open(pipe, os.O_RDWR)))
    release.start()
    dm = SegmentationFolderDataModule(root=tmp_path, classes=["a", "b"], mode="val_notrain")
    try:
        with pytest.raises(DataError, match=r"0\.png is a pipe"):
            first(dm.val_dataloader())
    finally:
        release.cancel()
    (device := tmp_path / "a.flo").symlink_to(os.devnull)
    for read in (read_flow, read_lines, read_mask):
        with pytest.raises(DataError, match="is a pipe, socket or device"):
            read(device)
