from functools import partial

import numpy as np
import pandas as pd
import pytest

import raytrain
from raytrain import RaytrainError
from raytrain.inference import commands, ranking
from tests.support import reviews, rows_of


@pytest.fixture
def run(films, trained):
    return trained("mf", films)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_predictions_keep_the_order_and_the_repeats_of_the_pairs(run, films, ending, tmp_path):
    pairs = (
        rows_of(films, "test")[["user", "item"]]
        .sample(300, replace=True, random_state=0)
        .reset_index(drop=True)
    )
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    raytrain.predict(run, tmp_path / "pairs.csv", tmp_path / f"out.{ending}")
    found = getattr(pd, f"read_{ending}")(tmp_path / f"out.{ending}")
    assert list(found) == ["user", "item", "prediction", "user_known", "item_known"]
    assert found[["user", "item"]].equals(pairs)
    one_by_one = [raytrain.load(run).predict(pairs[k : k + 1]).prediction[0] for k in range(3)]
    assert found.prediction[:3].tolist() == pytest.approx(one_by_one, abs=1e-5)


def test_a_whole_number_matches_the_same_id_as_text_and_no_other(tmp_path):
    rows = pd.DataFrame(
        {
            "user": ["7", "007", "NA", "1e5"] * 6,
            "item": np.repeat(list("123456"), 4),
            "rating": [5, 1, 3, 3] * 6,
        }
    )
    run = raytrain.train(
        "bias", raytrain.prepare(rows, tmp_path / "data", train_share=1), tmp_path / "run"
    )
    found = raytrain.predict(run, pd.DataFrame({"user": [7, 100000], "item": [1, 1]}))
    assert found.user_known.tolist() == [True, False] and found.item_known.all()
    assert found.prediction[0] > found.prediction[1] + 0.5


def test_pairs_that_the_run_does_not_know_are_not_answered_with_a_constant(run, films, tmp_path):
    swapped = rows_of(films, "test").rename(columns={"user": "item", "item": "user"})
    with pytest.raises(RaytrainError, match="look swapped"):
        raytrain.predict(run, swapped, tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


def test_recommendations_are_the_best_unreviewed_items_by_brute_force(run, films):
    rows, model = rows_of(films).query("split != 'test'"), raytrain.load(run)
    pairs = pd.merge(
        rows[["user"]].drop_duplicates().head(40), rows[["item"]].drop_duplicates(), how="cross"
    )
    pairs = model.predict(
        pairs.merge(rows_of(films)[["user", "item", "rating"]], how="left").query("rating.isna()")[
            ["user", "item"]
        ]
    )
    pairs["merit"] = pairs.prediction + 0.1 * 4 * np.log10(pairs.item.map(rows.item.value_counts()))
    everyone = raytrain.recommend(run, all=True, top=5)
    assert everyone.merge(rows_of(films)).empty and set(everyone.user) == set(rows.user)
    unclipped = [
        (user, own)
        for user, own in pairs.groupby("user")
        if own.prediction.between(1, 5, "neither").all()
    ]
    assert len(unclipped) > 5
    for user, own in unclipped:
        expected = own.nlargest(5, "merit").item.tolist()
        assert (
            model.recommend(user, top=5).item.tolist()
            == everyone[everyone.user == user].item.tolist()
            == expected
        )


def test_a_shortlist_runs_out_for_nobody(run, films, monkeypatch):
    exact = raytrain.recommend(run, all=True, top=2)
    monkeypatch.setattr(ranking, "_PAIRS", 1)
    monkeypatch.setattr(ranking, "_SHORTLIST", 10)
    short = raytrain.recommend(run, all=True, top=2)
    assert short[["user", "rank"]].equals(exact[["user", "rank"]])
    assert short.merge(rows_of(films).query("split != 'test'")).empty


def test_one_five_star_review_heads_no_list(tmp_path):
    rows = reviews("films").to_pandas().assign(part="train")
    lucky = pd.DataFrame(
        {
            "user": rows.user[:20],
            "item": [f"lucky{n}" for n in range(20)],
            "rating": 5.0,
            "part": "train",
        }
    )
    data = raytrain.prepare(pd.concat([rows, lucky]), tmp_path / "data", split="column:part")
    found = raytrain.recommend(raytrain.train("aae-rs", data, tmp_path / "run"), all=True, top=1)
    assert found.item.str.startswith("lucky").mean() < 0.02


def test_a_newcomer_s_books_predict_their_films(both, trained):
    run, test = trained("rb-jtf", both), rows_of(both, "test")
    books = (
        reviews("books")
        .to_pandas()
        .merge(test[["user"]].drop_duplicates())
        .assign(user=lambda r: "new " + r.user)
    )
    pairs = test.assign(user="new " + test.user)
    found = raytrain.predict(run, pd.concat([pairs, test]), reviews=books)
    assert found.user_known.all()
    assert found.prediction[: len(test)].to_numpy() == pytest.approx(
        found.prediction[len(test) :].to_numpy(), abs=0.15
    )
    lists = raytrain.recommend(
        run, reviews=books[books.user == books.user[0]].drop(columns="user"), top=3
    )
    assert lists.item.str.startswith("F").tolist() == [True] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of"),
        ({"user": "nobody"}, "has no user 'nobody'"),
        ({"all": True, "top": 0}, "--top"),
        ({"all": True, "out": "lists.txt"}, "must end in"),
        ({"reviews": pd.DataFrame({"item": ["nothing"], "rating": [3]})}, "knows none"),
        ({"reviews": pd.DataFrame({"item": ["F000000001"], "rating": [9]})}, "scale is 1 to 5"),
    ],
)
def test_a_mistake_is_named(run, arguments, message):
    with pytest.raises(RaytrainError, match=message):
        raytrain.recommend(run, **arguments)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.html"])
def test_an_output_replaces_an_earlier_result_but_no_other_file(name, run, films, tmp_path):
    out, pairs = tmp_path / name, rows_of(films, "test")
    commands = [partial(raytrain.predict, run, pairs), partial(raytrain.recommend, run, all=True)]
    for command in [partial(raytrain.report, run)] if name == "out.html" else commands:
        (pairs.to_parquet if name == "out.parquet" else pairs.to_csv)(out)
        before = out.read_bytes()
        with pytest.raises(RaytrainError, match="holds something else"):
            command(out=out)
        assert out.read_bytes() == before
        command(out=out, overwrite=True)
        command(out=out)
        assert out.read_bytes() != before
        out.write_bytes(b"")
        command(out=out)


def test_an_output_never_replaces_an_input(run, films, tmp_path):
    given = tmp_path / "reviews.csv"
    rows_of(films, "test").to_csv(given)
    before = given.read_bytes()
    for attempt in (
        lambda: raytrain.predict(run, given, given),
        lambda: raytrain.recommend(run, reviews=given, out=given),
        lambda: raytrain.recommend(run, all=True, out=f"{run}/items.parquet"),
        lambda: raytrain.train("bias", films, films.parent, overwrite=True),
    ):
        with pytest.raises(RaytrainError, match="would destroy the input"):
            attempt()
    assert given.read_bytes() == before


def test_only_rb_jtf_explains(run):
    with pytest.raises(RaytrainError, match="only rb-jtf"):
        raytrain.explain(run, "U000000001", "F000000001")


@pytest.fixture(scope="module")
def lists_made_here(films, trained):
    model = raytrain.load(trained("mf", films))
    return str(model.place), model.recommend()


def test_ray_data_makes_the_same_lists(lists_made_here, ray_cluster, tmp_path):
    run, expected = lists_made_here
    assert commands.recommend(run, all=True, out=tmp_path / "lists.parquet") is None
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "lists.parquet"), expected)
