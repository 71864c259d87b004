import gzip
from datetime import date

import openpyxl
import polars as pl
import pytest

from covafc._io import ReadOptions, read_table

CLEAN_CSV = "id,sex,pay\n007,F,12\n008,M,30\n009,F,\n"
EXPECTED_ROWS = [("007", "F", "12"), ("008", "M", "30"), ("009", "F", None)]


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, ReadOptions(**options))

    return read_file


@pytest.fixture
def read_workbook(tmp_path):
    def read_file(sheets, **options):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "in.xlsx")
        return read_table(tmp_path / "in.xlsx", ReadOptions(**options))

    return read_file


CSV_DIALECTS = {
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "mixed line endings": CLEAN_CSV.replace("\n", "\r\n", 2),
    "no final newline": CLEAN_CSV.rstrip(),
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "empty rows": CLEAN_CSV.replace("12\n", "12\n\n   \n,,\n") + ",,\n\n",
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separator under the header only": CLEAN_CSV.replace("\n", ",\n").replace("pay,", "pay"),
    "title": "Staff, by pay, March, 2026\n\n" + CLEAN_CSV.replace(",", ";"),
    "title as wide as the table": "Staff,March,2026\n" + CLEAN_CSV,
    "excel's separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "spaces around quotes": 'id, "sex", "pay"\n"007" , "F", "12" \n008, "M",30\n009,F, ""\n',
    "quotes": '"id","sex","pay"\n"007","F","12"\n"008","M","30"\n"009","F",""\n',
}


@pytest.mark.parametrize("content", CSV_DIALECTS.values(), ids=CSV_DIALECTS)
def test_csv_dialects_give_same_table(read_file, content):
    frame = read_file(content, expected_columns=["SEX"]).frame
    assert (frame.columns, frame.rows()) == (["id", "sex", "pay"], EXPECTED_ROWS)


def test_reads_gzipped_csv(read_file):
    assert read_file(gzip.compress(CLEAN_CSV.encode()), "in.CSV.gz").frame.rows() == EXPECTED_ROWS


def test_legacy_encoding_is_detected_and_noted(read_file):
    content = ("name;ville\n" + "Hélène Lefèvre;Besançon\nFrançois Müller;Orléans\n" * 20).encode("cp1252")
    table = read_file(content)
    assert table.frame.row(0) == ("Hélène Lefèvre", "Besançon")
    assert "encoding" in table.source.notes[0]
    assert read_file("a,b\nх,1\n".encode("cp1251"), encoding="cp1251").frame.item(0, 0) == "х"  # noqa: RUF001


@pytest.mark.parametrize("expected_columns", [[], ["b"]])
def test_decimal_comma_is_not_detected_as_separator(read_file, expected_columns):
    assert read_file("a;b\n" + "1,5;2,5\n" * 3, expected_columns=expected_columns).frame.row(0) == ("1,5", "2,5")


def test_hash_prefix_is_not_a_comment(read_file):
    assert read_file("tag,n\n#1,5\nb,6\n# c,7\n").frame["tag"].to_list() == ["#1", "b", "# c"]


def test_brackets_in_file_name_are_literal(read_file):
    read_file("a,b\n1,1\n", "a1.csv")
    assert read_file("a,b\n2,2\n", "a[1].csv").frame.rows() == [("2", "2")]


def test_quotes_after_header_search_are_parsed(read_file):
    frame = read_file("a,b\n" + "1,x\n" * 3000 + '2,"y, ""z""\nw"\n3,6" tall\n').frame
    assert frame["b"].tail(2).to_list() == ['y, "z"\nw', '6" tall']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1 field, but the header has 2"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 3 has 3 fields"),
        ('a,b\n\n"x\n\ny",2\n3\n4,5\n', "line 6 has 1 field"),
        ("a,b\n" + "1,2\n" * 500 + "1,2,3\n", "line 502 has 3 fields"),
        ("a,b\n" + "1,2\n" * 500 + "1,2,3,4,5,6\n", "line 502 has 6 fields, more than the header"),
        ('a,b\n1,"open\n2,3\n', "line 2 has a quote that is not closed"),
        ("a,b\n1,2\n3,4\nSource: us\n", "line 4 .* skip_footer to 1"),
        ("a,b\nx,2\ny,3\nTotal:,5\n", "line 4 looks like a total"),
        ("a,b\n" + "x,2\n" * 6 + ",12\n", "line 8 looks like a total"),
        ('a,b\n1,2\n"open,2\n2,3\n', "line 3 has a quote that is not closed"),
        ('a,b\n1,2\n"x"y,2\n2,3\n', "line 3 has a quote that is not closed"),
        ('a,b\n1,"open\n2,"x"\n3,4\n', "line 2 has a quote that is not closed"),
        ('a,b\n\n"x\ny",2\n\n' + "1,2\n" * 200 + "1,2,3,4,5\n", "line 206 has 5 fields"),
        ("a,a\n1,2\n", "Duplicate column names"),
        ("a,b\n", "only a header"),
        ("", "is empty"),
        (bytes(range(256)) * 9, "Cannot detect the codec"),
    ],
)
def test_malformed_csv_raises_with_line_number(read_file, content, message):
    with pytest.raises(ValueError, match=message):
        read_file(content, expected_columns=["a"])


@pytest.mark.parametrize("name", ["in.parquet", "in.xlsx", "in.csv.gz"])
def test_corrupt_file_raises_with_file_name(read_file, name):
    with pytest.raises(ValueError, match=name):
        read_file(CLEAN_CSV, name)


@pytest.mark.parametrize(("skip_footer", "n_rows"), [(0, 3), (1, 2)])
def test_skip_footer_overrides_total_detection(read_file, skip_footer, n_rows):
    assert read_file("a,b\nx,2\ny,3\nTotal,5\n", skip_footer=skip_footer).n_rows == n_rows


def test_names_replace_missing_header(read_file):
    assert read_file("1,2\n3,4\n", names=["a", "b"]).frame.rows(named=True) == [
        {"a": "1", "b": "2"},
        {"a": "3", "b": "4"},
    ]
    for names in (["a"], list("abcdef")):
        with pytest.raises(ValueError, match=f"line 1 has 2 fields, but names has {len(names)}"):
            read_file("1,2\n3,4\n", names=names)
    with pytest.raises(ValueError, match="has a header"):
        read_file("a,b\n3,4\n", names=["a", "b"])


def test_repeated_level_is_not_detected_as_header(read_file):
    assert read_file(CLEAN_CSV, expected_columns=["F"]).frame.rows() == EXPECTED_ROWS


def test_unnamed_column_with_data_is_kept(read_file):
    assert read_file(",a\n0,x\n1,y\n").frame.columns == ["column 1", "a"]


def test_excel_dtypes_are_preserved(read_workbook):
    rows = [
        [],
        [None, "Staff"],
        [None, "id", "n", "x", "day", "region", "mixed"],
        [None, "007", 1, 1 / 3, date(2024, 1, 2), "NA", 5],
        [],
        [None, "008", 2, 2.0, date(2024, 3, 4), "NA", "n/a"],
    ]
    table = read_workbook({"notes": [["Read me"], ["first"]], "data": rows}, expected_columns=["region"])
    assert table.frame.rows() == [
        ("007", 1, pytest.approx(1 / 3, rel=1e-15), date(2024, 1, 2), "NA", "5"),
        ("008", 2, 2.0, date(2024, 3, 4), "NA", "n/a"),
    ]
    assert table.frame["n"].dtype == pl.Int64
    assert table.locate_row(1) == "in.xlsx, sheet 'data', row 6"


def test_excel_sheet_selection(read_workbook):
    sheets = {"empty": [], "old": [["a"], [1]], "new": [["a"], [2]]}
    assert read_workbook(sheets).frame.item() == 1
    assert read_workbook(sheets, sheet="new").frame.item() == 2
    with pytest.raises(ValueError, match="Its sheets are 'empty', 'old', 'new'"):
        read_workbook(sheets, sheet="newest")


def test_accented_utf_8_is_not_detected_as_korean(read_file):
    assert read_file("id,name\n" + "1,Foë Lülä-Loçdödé\n" * 50).frame["name"][0] == "Foë Lülä-Loçdödé"


def test_spaces_inside_quoted_fields_are_preserved(read_file):
    table = read_file('a,b\n"x, ""y"" ,z", "1,5"\n"ends, ", 5" nail\n')
    assert table.frame.rows() == [('x, "y" ,z', "1,5"), ("ends, ", ' 5" nail')]


@pytest.mark.parametrize("separator", ["§", " ", "^", "]"])
def test_explicit_separator(read_file, separator):
    content = 'a,b\n"x,y",\x1fz\n'.replace(",", separator)
    assert read_file(content, separator=separator).frame.rows() == [(f"x{separator}y", "\x1fz")]


@pytest.mark.parametrize(("file_encoding", "expected"), [("utf-8", "utf_8"), ("utf-8-sig", "utf_8_sig")])
def test_explicit_utf_8_records_byte_order_mark(read_file, file_encoding, expected):
    table = read_file('"a",b\né,1\n'.encode(file_encoding), encoding="UTF8")
    assert (table.frame.columns, table.source.encoding) == (["a", "b"], expected)


@pytest.mark.parametrize(("encoding", "message"), [("utf-8", "not valid utf_8"), ("klingon", "not a known codec")])
def test_wrong_encoding_raises_value_error(read_file, encoding, message):
    with pytest.raises(ValueError, match=message):
        read_file("a,b\né,1\n".encode("cp1252"), encoding=encoding)
