import pytest

from ids_daemon.errors import UserError
from ids_daemon.training.tables import text
from ids_daemon.training.tables.text import TextTable, name_key


def table(tmp_path, content):
    (tmp_path / "t").write_bytes(content.encode())
    return TextTable(tmp_path / "t", lambda cells: {"file", "label"} <= set(map(name_key, cells)), "a label table")


def test_rows_keep_their_line_numbers_and_skips_are_counted(tmp_path):
    read = table(tmp_path, '\ufeffMy list\r\n\r\n File ;LABEL;\r\na;scan;\r\n;;\r\n# why\r\nfile;label\r\n"b;c"\r\n')
    assert list(read.rows()) == [(4, {"file": "a", "label": "scan"}), (8, {"file": "b;c", "label": ""})]
    assert read.notes == {
        "lines above the table skipped": 2,
        "empty rows skipped": 1,
        "comment lines skipped": 1,
        "repeated headers skipped": 1,
    }


def test_a_quoted_cell_may_cross_a_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_CHARACTERS", 1)
    rows = table(tmp_path, 'file,label\n"a\nb",scan\nC:\\c,flood\n').rows()
    assert [(line, row["file"]) for line, row in rows] == [(2, "a\nb"), (4, "C:\\c")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na,b\na,b,c\n", "line 3: it has 3 cells where the table has 2"),
        ('file,label\na,"b\nc,d\n', "line 2: a quotation mark"),
        ("f\0i\0l\0e\0", "not UTF-8 text"),
        ("x" * (1 << 21), "over 1 MiB long"),
        ("", "is not a label table"),
    ],
    ids=range(5),
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        list(table(tmp_path, content).rows())
