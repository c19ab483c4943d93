import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbtools.files.tables import as_text, read_plain_table, read_table

COLUMNS = {name: name for name in ("first", "second", "number")}
cells = st.text("ab'\"=-,;|é \n", min_size=1).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(cells, cells, cells), min_size=1), st.sampled_from(",;\t|"))
def test_what_a_spreadsheet_writes_is_read_back(write, rows, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([COLUMNS, *(map(as_text, row) for row in rows)])
    assert [tuple(row.cells.values()) for row in read_table(write("t.csv", text.getvalue()), COLUMNS)] == rows


@pytest.mark.parametrize("text", ["1250.5", "1250,5", "1,250.5", "1.250,5", "1\xa0250,5", "1.2505e3"])
def test_a_number_is_read_however_it_is_grouped(write, text):
    [row] = read_table(write("t.csv", f"first;second;number\na;b;{text}\n"), COLUMNS)
    assert row.number("number") == 1250.5


@pytest.mark.parametrize(
    "content", ["a b 1\nc d 2\n", "My word pairs\n\na\tb\t1\r# note\nc\td\t2", "Number,Second,First\n1,b,a\n2,d,c"]
)
def test_a_header_is_optional_where_the_format_has_none(write, content):
    rows = read_plain_table(write("t.txt", content), COLUMNS)
    assert [(row.text("first"), row.number("number")) for row in rows] == [("a", 1), ("c", 2)]
