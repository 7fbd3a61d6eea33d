import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import raytrain
from raytrain.evaluation import intervals
from raytrain.inference.top_k import TopK
from tests.support import SHARED, needs_shared, reviews, rows_of


def test_every_test_row_is_scored_known_or_not(tmp_path):
    rows = reviews("films", 900)
    data = raytrain.prepare(rows, tmp_path / "data", train_share=0.3)
    run = raytrain.train("mf", data, tmp_path / "run")
    test, fitted = rows_of(data.path, "test"), rows_of(data.path).query("split != 'test'")
    errors = raytrain.predict(run, test).prediction - test.rating
    found = raytrain.evaluate(run).to_dict()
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
    errors = [cold["baselines"][name]["rmse"] for name in ("mean", "item_biases", "biases")]
    errors.append(cold["rmse"])
    assert cold["n"] == len(rows_of(both, "test"))
    assert errors == sorted(errors, reverse=True)


def test_ndcg_and_recall_are_those_of_the_recommended_lists(films, trained):
    run, liked = trained("mf", films), rows_of(films, "test").query("rating >= 4")
    top_k = TopK(raytrain.load(run), 10, for_testing=True)
    lists = pa.concat_tables(top_k.tables(top_k.all_users())).to_pandas()
    wanted = liked.groupby("user").size()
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


def test_users_whom_the_run_does_not_know_get_the_list_for_a_new_user(tmp_path):
    rows = reviews("films", 3000).to_pandas().drop_duplicates(["user", "item"])
    rows["part"] = np.where(rows.index % 10 == 0, "valid", "train")
    rows.loc[rows.user.isin(rows.user.unique()[::3]), "part"] = "test"
    data = raytrain.prepare(rows, tmp_path / "data", split="column:part")
    run = raytrain.train("bias", data, tmp_path / "run")
    liked = rows.query("part == 'test' and rating >= 4")
    reviews_of_item = rows.query("part != 'test'").groupby("item").size()
    pairs = pd.DataFrame({"user": "nobody", "item": reviews_of_item.index})
    predicted = raytrain.load(run).predict(pairs).prediction.to_numpy()
    merit = predicted + 0.4 * np.log10(reviews_of_item)

    def recall(order):
        return liked.item.isin(order.nlargest(3).index).groupby(liked.user).mean().mean()

    evaluation = raytrain.evaluate(run, top=3)
    found = evaluation.to_dict()["ranking"]
    users = liked.user.nunique()
    assert found["users"] == found["of_users"] == found["unknown_users"] == users
    assert found["recall"] == pytest.approx(recall(merit))
    assert found["popularity"]["recall"] == pytest.approx(recall(reviews_of_item))
    assert f"the {users} user(s) who rated a test item 3.8 or more" in str(evaluation)
    assert f"a sample of 5 of the {users} " in str(raytrain.evaluate(run, ranking_users=5))


def test_known_and_unknown_users_are_ranked_together(films, trained):
    top_k = TopK(raytrain.load(trained("mf", films)), 5, for_testing=True)

    def lists(*users):
        blocks = top_k.best(torch.tensor(users), top_k.catalogue)
        return [row for _, items in blocks for row in items.tolist()]

    assert lists(-1, 3, -1, 7) == lists(-1) + lists(3) + lists(-1) + lists(7)


def test_missing_ranking_figures_come_with_the_reason(tmp_path):
    rows = reviews("films", 900).to_pandas().drop_duplicates(["user", "item"])
    rows["part"] = np.where(rows.index % 10 == 0, "valid", "train")
    rows.loc[(rows.rating <= 3) & (rows.index % 3 == 0), "part"] = "test"
    data = raytrain.prepare(rows, tmp_path / "data", split="column:part")
    run = raytrain.train("bias", data, tmp_path / "run")
    found = raytrain.evaluate(run)
    assert "No ranking figures: no test item is rated 3.8 or more" in str(found)
    assert found.to_dict()["ranking"] is None
    assert found.to_dict()["no_ranking"] == found.no_ranking
    assert "asks for none" in str(raytrain.evaluate(run, ranking_users=0))


@pytest.mark.parametrize(
    ("numbers", "printed"),
    [
        ((-2e-5, -3e-5, -1e-5), "+0.0000 [+0.0000, +0.0000] within noise"),
        ((-3e-4, -6e-4, -4e-5), "-0.0003 [-0.0006, +0.0000] within noise"),
        ((3e-4, 4e-5, 6e-4), "+0.0003 [+0.0000, +0.0006] within noise"),
        ((-3e-4, -6e-4, -6e-5), "-0.0003 [-0.0006, -0.0001] better"),
        ((3e-4, 6e-5, 6e-4), "+0.0003 [+0.0001, +0.0006] worse"),
    ],
)
def test_a_verdict_agrees_with_the_printed_digits(numbers, printed):
    assert intervals.Estimate(*numbers).judged() == printed


def test_intervals_of_errors_are_never_negative():
    errors, users = np.array([0.1, -3.0, 0.2]), np.arange(3)
    assert intervals.rmse(errors, users).low == 0
    assert intervals.mae(errors, users).low == 0
    assert intervals.rmse_difference(errors, errors + 0.1, users).low < 0


@pytest.mark.parametrize("hit_rate", [0.01, 0.1, 0.5, 0.99])
def test_intervals_of_shares_lie_in_zero_to_one_and_cover_the_truth(hit_rate):
    rng = np.random.default_rng(0)
    truth = hit_rate * 0.75
    covered = []
    for _ in range(400):
        found = intervals.mean_share((rng.random(60) < hit_rate) * rng.uniform(0.5, 1, 60))
        assert 0 <= found.low <= found.value <= found.high <= 1
        covered.append(found.low <= truth <= found.high)
    assert np.mean(covered) > 0.92


def test_intervals_cover_the_truth_although_a_user_s_errors_go_together():
    rng, users = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    covered = []
    for _ in range(400):
        errors = rng.normal(0, 0.8, 200)[users] + rng.normal(0, 0.6, len(users))
        worse = errors + rng.normal(0, 0.3, 200)[users]
        alone = intervals.rmse(errors, users)
        paired = intervals.rmse_difference(errors, worse, users)
        covered.append([alone.low < 1 < alone.high, paired.low < 1 - np.sqrt(1.09) < paired.high])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.03)


@pytest.mark.slow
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
