import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import raytrain
from raytrain.evaluation import intervals
from raytrain.serving.ranking import Ranker
from tests.support import SHARED, needs_shared, reviews, rows_of


def test_every_test_row_is_scored_known_or_not(tmp_path):
    rows = reviews("films", 900)
    data = raytrain.prepare(rows, tmp_path / "data", train_share=0.3)
    run = raytrain.train("mf", data, tmp_path / "run")
    test, fitted = rows_of(data.path, "test"), rows_of(data.path).query("split != 'test'")
    errors, found = (
        raytrain.predict(run, test).prediction - test.rating,
        raytrain.evaluate(run).to_dict(),
    )
    assert (found["n"], found["rmse"], found["mae"]) == pytest.approx(
        (len(test), np.sqrt((errors**2).mean()), errors.abs().mean())
    )
    for side in ("user", "item"):
        unknown, group = ~test[side].isin(fitted[side]), found["groups"][f"unknown_{side}"]
        assert (group["n"], group["mae"]) == pytest.approx(
            (unknown.sum(), errors[unknown].abs().mean())
        )
    assert found["baselines"]["mean"]["mae"] == pytest.approx(
        (test.rating - fitted.rating.mean()).abs().mean()
    )


def test_cold_users_are_reported_apart_beside_both_kinds_of_biases(both, trained):
    cold = raytrain.evaluate(trained("rb-jtf", both)).to_dict()["groups"]["cold"]
    errors = [cold["baselines"][name]["rmse"] for name in ("mean", "item_biases", "biases")] + [
        cold["rmse"]
    ]
    assert cold["n"] == len(rows_of(both, "test"))
    assert errors == sorted(errors, reverse=True)


def test_ndcg_and_recall_are_those_of_the_recommended_lists(films, trained):
    run, liked = trained("mf", films), rows_of(films, "test").query("rating >= 4")
    ranker = Ranker(raytrain.load(run), 10, testing=True)
    lists, wanted = (
        pa.concat_tables(ranker.tables(ranker.everyone())).to_pandas(),
        liked.groupby("user").size(),
    )
    hits = (
        lists.merge(liked)
        .assign(gain=lambda hit: 1 / np.log2(hit["rank"] + 1))
        .groupby("user")
        .gain
    )
    ideal = wanted.map(lambda count: sum(1 / np.log2(rank + 2) for rank in range(min(count, 10))))
    found = raytrain.evaluate(run).to_dict()["ranking"]
    assert found["ndcg"] == pytest.approx((hits.sum() / ideal).fillna(0).mean())
    assert found["recall"] == pytest.approx((hits.size() / wanted).fillna(0).mean())


def test_intervals_cover_the_truth_although_a_user_s_errors_go_together():
    rng, users = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    covered = []
    for _ in range(400):
        errors = rng.normal(0, 0.8, 200)[users] + rng.normal(0, 0.6, len(users))
        worse = errors + rng.normal(0, 0.3, 200)[users]
        alone, paired = (
            intervals.rmse(errors, users),
            intervals.rmse_difference(errors, worse, users),
        )
        covered.append([alone.low < 1 < alone.high, paired.low < 1 - np.sqrt(1.09) < paired.high])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.03)


@needs_shared
@pytest.mark.parametrize(
    ("model", "files", "split", "of_cmfrec"),
    [
        ("aae-rs", ["films"], "split0", None),
        ("rb-jtf", ["films-other", "films-action"], "cold", 2.1803),
    ],
)
def test_real_reviews_are_predicted_better_than_by_biases(model, files, split, of_cmfrec, tmp_path):
    target, *auxiliary = (SHARED / "bench" / f"{name}.parquet" for name in files)
    data = raytrain.prepare(target, tmp_path / "data", auxiliary=auxiliary, split=f"column:{split}")
    found = raytrain.evaluate(raytrain.train(model, data, tmp_path / "run"), ranking_users=0)
    assert found.n == (pd.read_parquet(target)[split] == "test").sum()
    assert found.overall.baselines["biases"].difference.verdict == "better"
    assert found.rmse < (of_cmfrec or np.inf)
