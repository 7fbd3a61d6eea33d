"""Compression, archives, folders, globs, and the selection of a domain."""

import bz2
import gzip
import io
import json
import subprocess
import sys
import tarfile
import zipfile

import pyarrow as pa
import pytest

from raytrain.data.readers import open_sources
from raytrain.errors import RaytrainError

CSV = b"user,item,rating\n" + b"".join(b"u%d,i,3\n" % number for number in range(500))
EXPECTED = [(f"u{number}", "i", 3.0) for number in range(500)]


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "gzip members": lambda data: gzip.compress(data[:1000]) + gzip.compress(data[1000:]),
    "bzip2": bz2.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "tar": lambda data: tar({"./README": b"Hello", "./reviews.csv": data}),
    "tgz": lambda data: gzip.compress(tar({"reviews.csv": data})),
    "zip": lambda data: zipped(
        {"reviews.csv.gz": gzip.compress(data), "database.sqlite": b"SQLite" + bytes(99)}
    ),
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_packed_files_are_streams_and_must_be_whole(write, rows, pack):
    packed = pack(CSV)
    [source] = open_sources([write(packed)])
    assert (source.is_stream, source.size) == (True, len(CSV))
    assert rows(write(packed), piece_bytes=2000) == EXPECTED
    with pytest.raises(RaytrainError, match="cut short or damaged"):
        rows(write(packed[: len(packed) // 2]))


def test_a_long_stream_counts_its_lines_and_notices_a_late_cut(write, read):
    line = b"u,i,3," + b"x" * 993 + b"\n"
    packed = gzip.compress(
        b"user,item,rating,text\n" + line * 5000 + b"broken\n" + line, compresslevel=1
    )
    batch = read(write(packed), piece_bytes=1 << 20)
    assert (len(batch.reviews), batch.skipped["place"].to_pylist()) == (5001, ["line 5002"])
    [source] = open_sources([write(packed[:-100])])
    with pytest.raises(RaytrainError, match="cut short or damaged"):
        list(source.pieces())


def test_folders_and_globs(write, rows, tmp_path, capsys):
    for name in ("b.csv", "a.csv", "sub [1]/c.csv", ".hidden.csv"):
        write(f"user,item,rating\n{name},i,1\n", f"in/{name}")
    write("", "in/_SUCCESS")
    write("{'asin': '1', 'title': 'Sonatas'}\n", "in/meta.json")
    everything = [("a.csv",), ("b.csv",), ("sub [1]/c.csv",)]
    assert rows(tmp_path / "in", "user") == everything
    assert "meta.json is item metadata" in capsys.readouterr().err
    assert rows(f"{tmp_path}/in/**/*.csv", "user") == everything
    assert (
        rows([f"{tmp_path}/i?/*.csv", tmp_path / "in/a.csv", tmp_path / "in/sub [1]/c.csv"], "user")
        == everything
    )


def test_inputs_that_are_not_there(write, tmp_path):
    (tmp_path / "empty").mkdir()
    for given, message in [
        ([tmp_path / "absent.csv"], "does not exist"),
        ([f"{tmp_path}/*.csv"], "no file matches"),
        ([tmp_path / "empty"], "holds no data files"),
        ([write(zipped({"[Content_Types].xml": b""}))], "save it as CSV"),
        ([], "no input"),
        ([42], "of type int"),
    ]:
        with pytest.raises(RaytrainError, match=message):
            open_sources(given)


def test_where_selects_by_a_column_and_counts_apart_from_broken_rows(write, read):
    path = write(
        "user,item,rating,Product Category\n"
        "a,i,0.0,Toys\nb,i,2,toys\nc,i,bad,Books\nd,i,4,Games\ne,i\n"
    )

    def select(*where):
        batch = read(path, where=where)
        return "".join(batch.reviews["user"].to_pylist()), batch.filtered, len(batch.skipped)

    assert select("product_category=Toys") == ("ab", 2, 1)
    assert select("product_category=Toys", "product_category=Games", "rating!=0") == ("bd", 2, 1)
    assert select("product_category!=Toys") == ("d", 2, 2)
    with pytest.raises(RaytrainError, match="no column 'genre'"):
        select("genre=Toys")


def yelp(as_lists=False):
    categories = [["Food", "Restaurants"], ["Beer, Wine & Spirits", "Pop-Up Restaurants"], None]
    businesses = [
        {
            "business_id": f"-b{n}",
            "name": "x",
            "city": f"c{n}",
            "categories": names if as_lists else ", ".join(names or []),
        }
        for n, names in enumerate(categories)
    ]
    reviews = [{"user_id": "u", "business_id": f"-b{number}", "stars": 3} for number in range(3)]
    files = {
        "business": businesses,
        "checkin": [{"business_id": "-b0"}],
        "review": reviews,
        "tip": reviews,
    }
    return {
        f"yelp_academic_dataset_{name}.json": "".join(
            json.dumps(record) + "\n" for record in records
        ).encode()
        for name, records in files.items()
    }


@pytest.mark.parametrize("form", ["tar", "zip", "tar in zip", "folder"])
def test_yelps_download_is_read_as_it_comes(write, rows, tmp_path, form):
    compressed_tar = gzip.compress(tar({"Dataset_User_Agreement.pdf": b"%PDF", **yelp()}))
    if form == "folder":
        path = [write(content, f"yelp/{name}") for name, content in yelp().items()][0].parent  # noqa: RUF015
    else:
        in_zip = {"__MACOSX/._yelp_dataset.tar": b"", "Yelp JSON/yelp_dataset.tar": compressed_tar}
        path = write(
            {"tar": compressed_tar, "zip": zipped(yelp()), "tar in zip": zipped(in_zip)}[form]
        )
    assert len(rows(path)) == 3
    assert rows(path, "item", where=["category=Restaurants"]) == [("-b0",)]


@pytest.mark.parametrize("as_lists", [False, True])
def test_where_looks_in_the_business_file(write, rows, as_lists):
    business, _, reviews, _ = map(write, yelp(as_lists).values())

    def select(*where):
        return [item for (item,) in rows(reviews, "item", where=where, business=business)]

    assert select("category=beer, wine & spirits") == ["-b1"]
    assert select("category!=Restaurants") == ["-b1", "-b2"]
    assert select("category!=Restaurants", "city=c2") == ["-b2"]
    with pytest.raises(RaytrainError, match="did you mean 'Restaurants'"):
        select("category=Restaurant")
    with pytest.raises(RaytrainError, match="add business='FILE'"):
        rows(reviews, where=["category=Food"])


def test_reading_imports_neither_ray_nor_torch():
    script = (
        "import sys, raytrain.data.readers; sys.exit(bool({'ray', 'torch'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
