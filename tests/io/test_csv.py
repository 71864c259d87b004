"""The batch reader, compared with the csv module of the standard library."""

import csv
import io

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covafc._io import ReadOptions
from covafc._io.csv import read_csv_batches

FIELDS = st.text('ab ,"\né', max_size=6)


def read_batches(text, batch_characters):
    options = ReadOptions(expected_columns=["id"], separator=",", encoding="utf-8", skip_footer=0)
    return list(read_csv_batches(io.BytesIO(text.encode()), "in.csv", options, batch_characters))


@given(
    fields=st.lists(st.tuples(FIELDS, FIELDS), min_size=1, max_size=20),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    batch_characters=st.sampled_from([-1, 20, 64]),
)
def test_batches_reproduce_written_rows(fields, quoting, batch_characters):
    rows = [(str(index), *pair) for index, pair in enumerate(fields)]
    buffer = io.StringIO()
    csv.writer(buffer, quoting=quoting, lineterminator="\n").writerows([("id", "x", "y"), *rows])
    frame = pl.concat(table.frame for table in read_batches(buffer.getvalue(), batch_characters))
    assert frame.columns == ["id", "x", "y"]
    assert frame.fill_null("").rows() == rows


def test_batches_of_empty_lines_are_skipped():
    tables = read_batches("id,x\n1,a\n" + "\n" * 100 + "2,b\n", batch_characters=20)
    assert [(table.frame.row(0), table.locate_row(0)) for table in tables] == [
        (("1", "a"), "in.csv, line 2"),
        (("2", "b"), "in.csv, line 103"),
    ]


def test_unclosed_quote_raises_before_end_of_file(monkeypatch):
    monkeypatch.setattr("covafc._io.csv_quoting.MAX_RECORD_CHARACTERS", 100)
    with pytest.raises(ValueError, match="line 3 has a quote that is not closed"):
        read_batches('id,x\n1,a\n2,"b\n' + "3,c\n" * 1000, batch_characters=20)
