"""Folders that a release has stored open in every later one. Never make those in tests/stored again: add new ones."""

import shutil

import pandas as pd
import pytest

import raytrain
from raytrain.models import MODELS
from tests.support import ROOT


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Made from generated reviews: DATA, and a SWEEP that kept a RUN of every model."""
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(ROOT / "tests" / "stored" / "format-1.tar.xz", folder, filter="data")
    return folder


def test_runs_predict_what_they_did(stored):
    expected = pd.read_parquet(stored / "predictions.parquet")
    assert expected.run.nunique() >= 11
    for run, rows in expected.groupby("run"):
        model = raytrain.load(stored / "sweep" / run)
        assert model.predict(rows[["user", "item"]]).prediction.tolist() == pytest.approx(
            rows.prediction.tolist(), abs=1e-4
        )
        assert len(model.recommend(rows.user.iloc[0], top=1)) == 1
        assert len(model.with_reviews(rows[["user", "item"]].assign(rating=3)).recommend(top=1)) > 0


def test_the_sweep_is_reported(stored, tmp_path):
    raytrain.report(stored / "sweep", tmp_path / "page.html")
    assert (
        f"{raytrain.evaluate(stored / 'sweep' / 'best').rmse:.4f} ["
        in (tmp_path / "page.html").read_text()
    )


@pytest.mark.parametrize("all_rows", [False, True])
def test_every_model_trains_on_the_data(stored, all_rows, tmp_path):
    rows = pd.read_parquet(stored / "data" / "reviews")
    for name in MODELS:
        run = raytrain.train(
            name, stored / "data", tmp_path / name, all_rows=all_rows, settings={"epochs": 1}
        )
        assert (
            raytrain.load(run).weights["counts/reviews"].sum()
            == (all_rows | (rows.split != "test")).sum()
        )
