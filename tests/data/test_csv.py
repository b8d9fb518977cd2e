import csv
import io

import numpy as np
import pytest
from data.reading import read
from hypothesis import given, settings
from hypothesis import strategies as st

from layerproof.data import Columns, open_data
from layerproof.errors import DataError

CLEAN = "id,a,b,label\n007,1.5,-2,cat\n#8,0.25,4000,café\n9,3,5.5,cat\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VALUES = [[1.5, -2], [0.25, 4000], [3, 5.5]]


@pytest.fixture
def table(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(CLEAN.replace(",", "\t"), id="tabs"),
        pytest.param(GERMAN, id="decimal commas"),
        pytest.param("Sales, May\n\n" + GERMAN, id="title and decimal commas"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="byte-order mark and CRLF"),
        pytest.param(CLEAN.replace("\n", "\r\n", 2), id="mixed line ends"),
        pytest.param(CLEAN.replace("\n", "\n\n,,,\n  \n"), id="empty rows"),
        pytest.param("Pets,,,\n,,,\n" + CLEAN, id="spreadsheet title"),
        pytest.param(CLEAN.replace("id,a,b,label", "ID, A, B, Label"), id="names"),
        pytest.param(CLEAN.replace("\n", ",\n"), id="trailing commas"),
        pytest.param(CLEAN.replace("1.5", '" 15e-1"'), id="quoted number"),
        pytest.param(",".join(["", CLEAN.replace("\n", "\n0,", 3)]), id="pandas index"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(table, text):
    data = read(table(text))
    assert data.inputs == VALUES
    assert (data.ids, data.labels) == (["007", "#8", "9"], ["cat", "café", "cat"])
    assert data.faults == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("\n\n", "no rows"),
        ("a,b\n", "no rows"),
        ("id,label\n1,0\n", "no column of inputs"),
        ("a,a\n1,2\n", "2 columns are called 'a'"),
        ("a,town\n1,Bonn\n", "'town' holds text .*'Bonn'.*--label"),
        ('a,b\n"1,200",2\n', "decimals or thousands"),
        ("a;b\n1.200;2,5\n", "one decimal mark"),
        (b"a,b\n1,2\n\xe9,3\n", "line 3 is not UTF-8"),
        ('text,label\n"x" y,1\ny,0\n', "line 2 has a stray quote"),
        ('text,label\nw,0\n"x,1\ny,0\n', "never closes"),
        ('label,text\n0,w\n1,"x\n0,y\n', "never closes"),
        ('text\tlabel\r\n"a ""b"""\t1\nc\t0\r\n', "line ends are mixed"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(table, text, message):
    with pytest.raises(DataError, match=f"table.csv: .*{message}"):
        read(table(text))


def test_bad_rows_keep_their_place(table):
    data = read(table("a,b,label\n1,2,0\n1,2\n3,,1\n1,2,3,4\nx,2,1\n5,NA,\n7,8,1.0\n"))
    np.testing.assert_equal(data.inputs, [[1, 2], [3, np.nan], [5, np.nan], [7, 8]])
    assert data.ids == list("0123456")
    assert data.labels[-2:] == [None, 1]
    assert data.faults == {
        1: "the row has fewer than 3 cells",
        3: "the row has more than 3 cells",
        4: "'x' in the column 'a' is not a number",
    }


def test_a_table_without_a_header_keeps_its_first_row(table):
    path = table("1,2.5,0\n4,5,1\n")
    data = read(path, Columns(label="column3"))
    assert (data.inputs, data.labels) == ([[1, 2.5], [4, 5]], [0, 1])
    assert read(path, Columns(features=("a", "b", "c")), stored=True).inputs[0] == [1, 2.5, 0]
    with pytest.raises(DataError, match="no header"):
        read(path, Columns(features=("a", "b")), stored=True)


def test_the_numbered_header_of_pandas_is_not_a_row(table):
    assert read(table("0,1\n1.5,2.5\n")).inputs == [[1.5, 2.5]]
    assert read(table("0,1\n1.5,0\n")).inputs == [[0, 1], [1.5, 0]]


def test_stored_columns_are_found_in_any_order_and_case(table):
    fitted = open_data(
        table("key,id,a,b,label,kind\nk,1,2,3,4,x\n"), Columns(label="Kind", id="key")
    )
    assert fitted.columns == Columns(features=("a", "b"), label="kind", id="key")
    data = read(table("B,note,A\n3,hello,2\n"), fitted.columns, stored=True)
    assert (data.inputs, data.ids, data.labels) == ([[2, 3]], ["0"], None)
    with pytest.raises(DataError, match="no column 'b', which fitting used"):
        read(table("a,c\n1,2\n"), fitted.columns, stored=True)
    with pytest.raises(DataError, match="no column 'kind'"):
        read(table("a,b\n1,2\n"), fitted.columns)
    with pytest.raises(DataError, match="cannot be a feature"):
        read(table(CLEAN), Columns(features=("a", "label")))


@pytest.mark.parametrize(
    "sentences",
    [['"opens', 'closes"', "'tis"], ['"a" b', 'c " d', "e"], ['"never closes', "b, c", "d; e"]],
)
def test_stray_quotes_in_tab_separated_sentences_are_text(table, sentences):
    data = read(table("sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in sentences)))
    assert (data.inputs, data.labels) == (sentences, [1, 1, 1])


def test_quoted_sentences_survive_a_line_of_spaces(table):
    data = read(table('text\tlabel\na, b\t0\n   \n"a ""fine"" film"\t1\nc\t0\nd ; e\t0\n'))
    assert data.inputs == ["a, b", 'a "fine" film', "c", "d ; e"]


def test_a_lone_column_of_sentences_keeps_its_commas(table):
    sentences = ["hello, there", "fine", "what, now, then"]
    assert read(table("\n".join(["sentence", *sentences]))).inputs == sentences


def test_a_file_name_is_not_a_pattern(table):
    table("a\n1\n", "it's 1.csv")
    assert read(table("a\n2\n", "it's [1].csv")).inputs == [[2]]
    assert read(table("a\n3\n", "*.csv")).inputs == [[3]]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    texts=st.lists(st.text("ab ,;\"'#\n\\é").map("x{}y".format), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, delimiter):
    text = io.StringIO()
    rows = [("text", "label"), *((sentence, row) for row, sentence in enumerate(texts))]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    path.write_bytes(text.getvalue().encode())
    data = read(path)
    assert (data.inputs, data.labels) == (texts, list(range(len(texts))))


def test_rows_stay_in_order_when_later_ones_need_more_memory(table):
    rows = "".join(f"{row},{'word ' * (1 if row < 4096 else 7000)}\n" for row in range(6000))
    batches = open_data(table("id,text\n" + rows)).batches(500)
    assert [int(name) for batch in batches for name in batch.ids] == list(range(6000))
