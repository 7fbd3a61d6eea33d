"""A disk that fills under a sweep."""

import json

import pandas as pd

from tests import breaking
from tests.cluster.hosts import finish


def test_no_trial_is_blamed_for_a_full_disk(tmp_path):
    data, sweep = breaking.prepare_data(tmp_path / "data"), tmp_path / "disk" / "sweep"
    (tmp_path / "sweep.yaml").write_text(json.dumps({"models": ["bias"], "seeds": list(range(20))}))
    command = [*breaking.RAYTRAIN, "tune", tmp_path / "sweep.yaml", data, "--out", sweep]
    with breaking.small_disk(sweep.parent) as leave:
        leave(100_000)
        assert "No space left" in finish(breaking.start(*command), status=2).splitlines()[-1]
        leave(64 << 20)
        assert "are done already" in finish(breaking.start(*command))
        assert list(pd.read_parquet(sweep / "trials.parquet")["status"]) == ["finished"] * 20
