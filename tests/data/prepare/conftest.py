import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest

from raytrain.data.prepare import Summary, prepare
from raytrain.distributed import cluster


@dataclass
class Data:
    path: Path
    summary: Summary

    @property
    def manifest(self):
        return json.loads((self.path / "manifest.json").read_text())

    @property
    def reviews(self):
        return pl.read_parquet(self.path / "reviews").sort("domain", "user", "item")

    @property
    def shards(self):
        return pl.concat(pl.read_ipc(file) for file in sorted((self.path / "shards").iterdir()))

    def table(self, name):
        return pl.read_parquet(self.path / f"{name}.parquet")


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    """`prepare` into a new folder. It stays in this process even if a test has started Ray."""
    monkeypatch.setattr(cluster, "is_named", lambda address: False)
    numbers = itertools.count()

    def run(files, **settings):
        out = tmp_path / f"data-{next(numbers)}"
        return Data(out, prepare(files, out, **{"buckets": 3, **settings}))

    return run


@pytest.fixture
def shared():
    folder = Path(__file__).parents[4] / "shared" / "data"
    if not folder.exists():
        pytest.skip("needs ../shared/data")
    return folder
