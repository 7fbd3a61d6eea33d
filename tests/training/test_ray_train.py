"""Training on the workers of Ray Train."""

import numpy as np
import pytest

import raytrain
from raytrain.distributed import cluster, shared_memory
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
