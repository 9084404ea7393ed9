import json
import math

import pytest

from densefeed import DataError
from densefeed.formats.json_stream import read_list, read_mapping
from densefeed.storage.folder import Folder

ROWS = [{"a": 'é},"', "b": [{"c": 1}, {}]}, 1.5e30, {"d": None}, "NaNjing", -12345, 2**60] * 3
TEXT = json.dumps(ROWS, ensure_ascii=False, indent=0).replace("\n", "\r\n")


@pytest.fixture(params=[1, 7, 1000])
def saved(request, tmp_path, monkeypatch):
    """Saves a file, which is then read in pieces of several sizes."""
    monkeypatch.setattr("densefeed.storage.store.PIECE_BYTES", request.param)

    def save(data):
        (tmp_path / "a.json").write_bytes(data)
        return Folder(str(tmp_path)), "a.json"

    return save


def test_a_list_is_read_alike_wherever_it_is_cut(saved):
    for data in (TEXT.encode("utf-8-sig"), f" \n{json.dumps(ROWS)}\n".encode()):
        assert list(read_list(*saved(data), "")) == ROWS


def test_numbers_that_are_not_finite_convert_back(saved):
    text = json.dumps({"meta": {}, "results": {"a": [math.nan, -math.inf, math.inf]}}, indent=1)
    ((key, values),) = read_mapping(*saved(text.encode()), "results", "")
    assert (key, str(list(map(float, values)))) == ("a", "[nan, -inf, inf]")


def test_a_damaged_file_is_named(saved):
    texts = (TEXT[:-1], TEXT[:50], TEXT + "]", "", "[{},]", "[{}{}]", "{}", "[" * 3000 + "]" * 3000)
    for data in (*map(str.encode, texts), b'["\xe9"]'):
        with pytest.raises(DataError, match=r"a\.json is cut short, or is not the JSON.*Fix it"):
            list(read_list(*saved(data), "Fix it."))
