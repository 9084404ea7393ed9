import pytest

from densefeed import DataError
from densefeed.formats.table import decode_table


def rows(text):
    return [row for _, row in decode_table(text.encode(), "a.csv", lambda r: "image" in r, "")[1]]


@pytest.mark.parametrize(
    "text",
    [
        'image,note,label\n0.jpg,",0.png\n1.jpg,",1.png\n2.jpg,c,2.png',
        'image,label,note,who\n0.jpg,0.png,",x\n1.jpg,1.png,",y\n2.jpg,2.png,c,z',
        'note,image,label\n"a,0.jpg,0.png\nb",1.jpg,1.png\nc,2.jpg,2.png',
    ],
)
def test_stray_quotes_on_adjacent_rows_are_refused(text):
    with pytest.raises(DataError, match="line 2 opens a quote"):
        rows(text)


def test_a_cell_may_have_several_lines():
    assert rows('image,note,label\n0.jpg,"wet,\ndark",0.png') == [["0.jpg", "wet,\ndark", "0.png"]]
