"""Training on the workers of Ray Train."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import ray

import raytrain
from raytrain.distributed import cluster, shared_memory
from raytrain.errors import DamagedError, WorkerError
from tests import breaking
from tests.faulty import Faulty, entries
from tests.support import rows_of

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture(scope="module")
def alone(both, tmp_path_factory):
    """Each model's run by one worker, in this process."""
    folder = tmp_path_factory.mktemp("alone")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "is_named", lambda address: False)
        return {name: raytrain.train(name, both, folder / name) for name in ("aae-rs", "rb-jtf")}


@pytest.mark.parametrize(
    ("model", "workers"),
    [("aae-rs", 1), ("aae-rs", 2), ("aae-rs", 3), ("rb-jtf", 2), ("rb-jtf", 3)],
)
def test_the_workers_predict_the_same_and_drop_no_row(
    model, workers, alone, both, tmp_path, monkeypatch
):
    if workers == 3:  # These sum with gloo, as on several machines.
        monkeypatch.setattr(shared_memory, "SHARED_MEMORY", tmp_path / "absent")
    done = raytrain.train(model, both, tmp_path / "run", workers=workers)
    fitted = raytrain.load(done)
    assert done.workers == workers
    assert fitted.weights["counts/item_reviews"].sum() == (rows_of(both).split != "test").sum()
    pairs = rows_of(both, "test")
    expected = raytrain.predict(alone[model], pairs).prediction
    np.testing.assert_allclose(fitted.predict(pairs).prediction, expected, atol=1e-3, rtol=0)


def test_a_workers_exception_arrives_once_with_its_cause_while_the_other_waits(films, tmp_path):
    log = tmp_path / "log"
    settings = {"log": str(log), "fault": "bug", "epochs": 3}
    with pytest.raises(WorkerError, match="worker 1 raised LookupError: no such layer") as failure:
        raytrain.train(Faulty, films, tmp_path / "run", settings=settings, workers=2)
    assert "in train_epoch" in failure.value.__notes__[0]
    assert len({entry["pid"] for entry in entries(log)}) == 2
    assert all(entry["memory"] > 4e8 for entry in entries(log))
    breaking.wait_until(lambda: ray.available_resources().get("CPU") == 4)


def test_a_damaged_bucket_is_named_by_the_worker_that_reads_it(films, tmp_path):
    data = Path(shutil.copytree(str(films), tmp_path / "data"))
    file = data / "shards" / "bucket-00002.arrow"
    file.write_bytes(breaking.flip_last_bit(file.read_bytes()))
    with pytest.raises(DamagedError, match=r"^\S+bucket-00002\.arrow is damaged"):
        raytrain.train("bias", data, tmp_path / "run", workers=2)
