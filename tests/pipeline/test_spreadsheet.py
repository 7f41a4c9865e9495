import pytest

from pipeline.spreadsheet import Layout, SpreadsheetError

LAYOUT = Layout(
    {"one": ("one", "first"), "other_one": ("other_one",), "label": ("label",)},
    required=(("one", "other_one"), ("label",)),
    max_bytes=2**20,
)


def cells(content):
    return [row.cells for row in LAYOUT.parse(content, "It")]


@pytest.mark.parametrize(
    ("content", "column"),
    [(b"one,label\ra,b\r", "one"), (b"First,label\na,b", "one"), (b"Other One;label\na;b\n", "other_one")],
)
def test_a_column_has_one_name(content, column):
    assert cells(content) == [{column: "a", "label": "b"}]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"PK\x03\x04\x14\x00", r'such as \.xlsx\. Save it as "CSV UTF-8"'),
        (b'one,label,note\na,b,"open\nc,d,\n', "a quote in row 2 that is never closed"),
        (b"one,One,label\n", "two columns named one"),
        (b"label\nb\n", "It lacks one or other_one"),
        (b"", "needs a header"),
        (b"x" * (2**20 + 1), "larger than 1 MB"),
    ],
    ids=["workbook", "open quote", "two columns", "no column", "empty", "too large"],
)
def test_a_file_that_cannot_be_read_says_why(content, words):
    with pytest.raises(SpreadsheetError, match=words):
        cells(content)
