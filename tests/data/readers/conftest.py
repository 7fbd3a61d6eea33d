import json
import pickle
from itertools import count

import pyarrow as pa
import pytest

from raytrain.data.readers import PIECE_BYTES, SCHEMA, ReadOptions, ReviewBatch, open_sources


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes, or a list of records as JSON Lines, and returns the file's path."""
    numbers = count()

    def write(content, name=None):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path / (name or f"file{next(numbers)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def read():
    """Reads as prepare does, through pickled sources and pieces, and joins the batches."""

    def read(inputs, piece_bytes=PIECE_BYTES, **options):
        sources = pickle.loads(pickle.dumps(open_sources(inputs, ReadOptions(**options))))
        pieces = [piece for source in sources for piece in source.pieces(piece_bytes)]
        batches = [pickle.loads(pickle.dumps(piece)).read() for piece in pieces]
        for batch in batches:
            assert batch.reviews.schema == SCHEMA
            assert batch.reviews["place"].to_pylist() == list(range(len(batch.reviews)))
        reviews = pa.concat_tables(batch.reviews for batch in batches).drop_columns("place")
        skipped = pa.concat_tables(batch.skipped for batch in batches)
        return ReviewBatch(reviews, skipped, sum(batch.filtered for batch in batches))

    return read


@pytest.fixture(scope="session")
def rows(read):
    """Some columns of an input that has no broken row, as tuples."""

    def rows(inputs, names="user item rating", **options):
        batch = read(inputs, **options)
        assert batch.skipped.to_pylist() == []
        return list(zip(*(batch.reviews[name].to_pylist() for name in names.split()), strict=True))

    return rows
