import csv

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raytrain.data.readers import read_pairs
from raytrain.data.writers import check_output, write_table
from raytrain.errors import RaytrainError


@pytest.mark.parametrize(
    "content",
    [
        "user,item\n7,007\n8,NA\n7,007\n",
        "7,007\n8,NA\n\n7,007",
        "7\t007\t5\n8\tNA\t4\n7\t007\t3\n",
        "Item ID;User ID;rating;time\n007;7;;soon\nNA;8;bad;\n007;7;1;\n",
        [{"user": 7, "item": "007"}, {"user": 8.0, "item": "NA"}, {"user": "7", "item": "007"}],
        pd.DataFrame({"user": [7.0, 8.0, 7.0], "item": ["007", "NA", "007"]}).to_parquet(),
    ],
    ids=range(6),
)
def test_pairs_keep_their_order_and_repeats(write, content):
    assert read_pairs(write(content)).to_pydict() == {
        "user": ["7", "8", "7"],
        "item": ["007", "NA", "007"],
    }


def test_pairs_without_a_header(write):
    assert read_pairs(write("u,i\n")).to_pylist() == [{"user": "u", "item": "i"}]
    assert read_pairs(write("nobody,B1\n7,B2\n8,B3\n"))["user"].to_pylist() == ["nobody", "7", "8"]
    assert read_pairs(write("u,i\n"), {"user": "2"}).to_pylist() == [{"user": "i", "item": "u"}]
    assert read_pairs(write("B00005N7P0,AH2IFH762VY5U\n"))["user"].to_pylist() == ["AH2IFH762VY5U"]
    assert read_pairs(pd.DataFrame([(7, "i")]), ["user=0", "item=1"]).to_pylist() == [
        {"user": "7", "item": "i"}
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item\na,b\nc,\n", "line 3: no item"),
        ("a,b\nc,\nd,e\n", "line 2: no item"),
        ("a,b\nc,d\ne\n", "line 3: 1 fields"),
        ("user,thing\na,b\n", "no item column"),
        ("who,what\n1,2\n", "no user or item column"),
    ],
)
def test_no_pair_is_dropped_or_made_up(write, content, message):
    with pytest.raises(RaytrainError, match=message):
        read_pairs(write(content))


def test_no_cell_runs_as_a_formula_and_ids_read_back(tmp_path):
    ids = [
        "-abc",
        "=1+1",
        "+1",
        "@x",
        "\t=1",
        " =1",
        "'-abc",
        "''=x",
        "'plain",
        "007",
        '"',
        'a,"b"\n',
        "null",
    ]
    table = pa.table({"user": ids, "item": ids, "=score": [-1.5] * len(ids)})
    for name in ("out.csv", "out.PARQUET"):
        assert write_table(iter([table.slice(0, 3), table.slice(3)]), tmp_path / name) == len(ids)
        assert read_pairs(tmp_path / name).to_pydict() == {"user": ids, "item": ids}
    assert pq.read_table(tmp_path / "out.PARQUET") == table
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["user", "item", "'=score"]
    assert [row[0] for row in rows] == ["'" + each for each in ids[:8]] + ids[8:]
    assert {row[2] for row in rows} == {"-1.5"}


def test_a_table_without_rows_keeps_its_header(tmp_path):
    write_table(pa.table({"user": pa.array([], pa.string())}), tmp_path / "new" / "out.csv")
    assert (tmp_path / "new" / "out.csv").read_text() == "user\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interrupted_write_leaves_the_earlier_file(write, tmp_path, name):
    def tables():
        yield pa.table({"user": ["u"]})
        raise KeyboardInterrupt

    path = write("earlier", name)
    with pytest.raises(KeyboardInterrupt):
        write_table(tables(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_outputs_that_cannot_be_written_are_refused_beforehand(write, tmp_path):
    write("", "folder.csv/file")
    for name, message in [
        ("out.xlsx", "must end in .csv or .parquet"),
        ("folder.csv", "is a folder"),
        ("folder.csv/file/out.csv", "cannot be written"),
    ]:
        with pytest.raises(RaytrainError, match=message):
            check_output(tmp_path / name)
