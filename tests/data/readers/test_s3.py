import gzip

import pyarrow as pa
import pytest

from raytrain.data.readers import open_sources, read_pairs
from raytrain.data.writers import write_table
from raytrain.errors import RaytrainError
from raytrain.io.paths import StoragePath
from tests.breaking import moto_bucket

BUCKET = "s3://formats-test"


@pytest.fixture(scope="module", autouse=True)
def bucket():
    with moto_bucket(StoragePath.of(BUCKET).path):
        yield


def test_files_folders_and_globs(rows):
    folder = StoragePath.of(f"{BUCKET}/in")
    (folder / "a.csv").write_bytes(b"user,item,rating\na,i,1\nb,i,2\n")
    (folder / "b.json.gz").write_bytes(gzip.compress(b'{"user": "c", "item": "i", "rating": 3}\n'))
    (folder / "c.parquet").write_parquet(pa.table({"user": ["d"], "item": ["i"], "rating": [4]}))
    assert rows(str(folder), "user", piece_bytes=5) == [("a",), ("b",), ("c",), ("d",)]
    assert rows(f"{BUCKET}/*/*.gz", "user") == [("c",)]
    with pytest.raises(RaytrainError, match="does not exist"):
        open_sources([f"{BUCKET}/absent.csv"])


def test_a_table_is_written_and_read_back():
    write_table(pa.table({"user": ["-u"], "item": ["007"]}), f"{BUCKET}/out/pairs.csv")
    assert read_pairs(f"{BUCKET}/out/pairs.csv").to_pylist() == [{"user": "-u", "item": "007"}]
    assert [child.name for child in StoragePath.of(f"{BUCKET}/out").children()] == ["pairs.csv"]
