"""Folders that a release has stored open in every later one.

Never make those in tests/stored again: add new ones.
"""

import pandas as pd
import pytest

import raytrain
from raytrain.io.manifest import FORMATS, StoredFolder
from raytrain.models import MODELS
from raytrain.text import Lexicon


@pytest.fixture(params=range(1, max(FORMATS.values()) + 1), ids="format {}".format)
def stored(request, sample):
    """Made from generated reviews: DATA, and a SWEEP that kept a RUN of every model."""
    return sample(request.param)


@pytest.mark.parametrize(
    ("name", "kind"), [("data", "data"), ("sweep/best", "run"), ("sweep", "sweep")]
)
def test_every_file_is_listed_and_can_be_read(stored, name, kind):
    folder = StoredFolder.open(stored / name, kind)
    assert {*folder.manifest["files"], "manifest.json"} == set(folder.path.file_names())
    for file in folder.manifest["files"]:
        assert folder.read(file, bytes) == (stored / name / file).read_bytes()


def test_a_run_has_the_lexicon_of_its_data(stored):
    assert Lexicon.load(stored / "sweep/best/lexicon") == Lexicon.load(stored / "data/lexicon")


@pytest.mark.slow
def test_runs_predict_what_they_did(stored):
    expected = pd.read_parquet(stored / "predictions.parquet")
    assert expected.run.nunique() >= 11
    for run, rows in expected.groupby("run"):
        model = raytrain.load(stored / "sweep" / run)
        pairs = rows[["user", "item"]]
        found = model.predict(pairs).prediction.tolist()
        assert found == pytest.approx(rows.prediction.tolist(), abs=1e-4), run
        assert len(model.recommend(rows.user.iloc[0], top=1)) == 1
        assert len(model.with_reviews(pairs.assign(rating=3)).recommend(top=1)) > 0


@pytest.mark.slow
def test_the_sweep_is_reported(stored, tmp_path):
    raytrain.report(stored / "sweep", tmp_path / "page.html")
    rmse = raytrain.evaluate(stored / "sweep" / "best").rmse
    assert f"{rmse:.4f} [" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("all_rows", [False, True])
def test_every_model_trains_on_the_data(stored, all_rows, tmp_path):
    rows = pd.read_parquet(stored / "data" / "reviews")
    fitted = (all_rows | (rows.split != "test")).sum()
    for name in MODELS:
        run = raytrain.train(
            name, stored / "data", tmp_path / name, all_rows=all_rows, settings={"epochs": 1}
        )
        assert raytrain.load(run).weights["counts/reviews"].sum() == fitted
