from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import raytrain
from raytrain import RaytrainError
from raytrain.distributed import cluster
from raytrain.inference import top_k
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
    one_by_one = [raytrain.load(run).predict(pairs[k : k + 1]).prediction[k] for k in range(3)]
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
    with pytest.raises(RaytrainError, match="look swapped"):
        raytrain.load(run).predict(swapped)
    strangers = pd.DataFrame({"user": list("abcde"), "item": list("vwxyz")})
    with pytest.raises(RaytrainError, match="one constant; is this the right run"):
        raytrain.load(run).predict(strangers)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """A model whose ids are whole numbers, and its rows."""
    folder = tmp_path_factory.mktemp("numbered")
    rows = reviews("films", 900).to_pandas()
    rows = pd.DataFrame({side: rows[side].str[1:].astype(int) for side in ("user", "item")}).assign(
        rating=rows.rating
    )
    data = raytrain.prepare(rows, folder / "data", buckets=1)
    return raytrain.load(raytrain.train("bias", data, folder / "run")), rows


@pytest.mark.parametrize("dtype", ["int32", "Int64", "float64", "category", "str", "object"])
@pytest.mark.parametrize(
    "index",
    [[9, 7, 5, 3, 1, 0], list("aabbcc"), pd.MultiIndex.from_product([["x", "y"], [3, 2, 1]])],
    ids=["shuffled", "repeated", "nested"],
)
def test_predictions_have_the_index_and_the_ids_of_a_pandas_table(numbered, dtype, index):
    model, rows = numbered
    expected = model.predict(rows.head(6)).prediction.tolist()
    pairs = rows.head(6).astype({"user": dtype, "item": dtype}).set_axis(index)
    for found in (model.predict(pairs), raytrain.predict(model, pairs)):
        pd.testing.assert_frame_equal(found[["user", "item"]], pairs[["user", "item"]])
        assert pairs.assign(p=found.prediction).p.tolist() == expected


def test_ids_keep_their_type_under_other_names_in_the_index_and_in_polars(numbered):
    model, rows = numbered
    pairs = rows.head(6)
    expected = model.predict(pairs)
    renamed = pairs.rename(columns={"user": "who", "item": "what"})
    for found in (
        model.predict(renamed, columns={"user": "who", "item": "what"}),
        model.predict(pairs.set_index(["user", "item"])),
        model.predict(pairs.set_axis([0, 1, 2], axis=1), columns={"user": 0, "item": 1}),
        model.predict(pl.DataFrame(pairs)),
    ):
        pd.testing.assert_frame_equal(found.reset_index(drop=True), expected)


def test_pairs_and_new_reviews_are_read_in_the_given_encoding(run, tmp_path):
    path = tmp_path / "windows.csv"
    path.write_text("user,item,rating\nZoë,F000000001,5\n", encoding="cp1252")
    for attempt in (
        partial(raytrain.predict, run, path),
        partial(raytrain.predict, run, path, reviews=path),
        partial(raytrain.recommend, run, reviews=path, top=1),
        partial(raytrain.load(run).predict, path),
    ):
        with pytest.raises(RaytrainError, match="encoding="):
            attempt()
        assert attempt(encoding="cp1252").user.tolist() == ["Zoë"]


def test_a_huge_rating_is_skipped_and_changes_no_prediction(numbered, tmp_path):
    model, rows = numbered
    huge = pd.DataFrame({"user": [1], "item": [999], "rating": [1e30]})
    data = raytrain.prepare(pd.concat([rows, huge]), tmp_path / "data", buckets=1)
    assert data.counts["target"]["off_scale"] == 1
    run = raytrain.train("bias", data, tmp_path / "run")
    pd.testing.assert_frame_equal(raytrain.predict(run, rows), model.predict(rows))
    with pytest.raises(RaytrainError, match="scale"):
        model.with_reviews(huge.assign(item=rows.item[0]))


def test_recommendations_are_the_best_unreviewed_items_by_brute_force(run, films):
    rows, model = rows_of(films).query("split != 'test'"), raytrain.load(run)
    pairs = pd.merge(
        rows[["user"]].drop_duplicates().head(40), rows[["item"]].drop_duplicates(), how="cross"
    )
    rated = pairs.merge(rows_of(films)[["user", "item", "rating"]], how="left")
    pairs = model.predict(rated.query("rating.isna()")[["user", "item"]])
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
    monkeypatch.setattr(top_k, "_PAIRS", 1)
    monkeypatch.setattr(top_k, "_SHORTLIST", 10)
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
        ({"all": True, "top": 0}, "`top` must be between"),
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


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_predictions_and_lists_do_not_replace_each_other(name, run, films, tmp_path):
    predict = partial(raytrain.predict, run, rows_of(films, "test"))
    recommend = partial(raytrain.recommend, run, all=True)
    out = tmp_path / name
    for first, second in [(predict, recommend), (recommend, predict)]:
        first(out=out, overwrite=True)
        before = out.read_bytes()
        with pytest.raises(RaytrainError, match="holds something else"):
            second(out=out)
        assert out.read_bytes() == before


def test_an_output_never_replaces_an_input(run, films, tmp_path):
    given = tmp_path / "reviews.csv"
    rows_of(films, "test").to_csv(given)
    before = given.read_bytes()
    for attempt in (
        lambda: raytrain.predict(run, given, given),
        lambda: raytrain.recommend(run, reviews=given, out=given),
        lambda: raytrain.predict(run, tmp_path / "*.csv", given, overwrite=True),
        lambda: raytrain.recommend(run, reviews=tmp_path, out=given, overwrite=True),
        lambda: raytrain.recommend(run, all=True, out=f"{run}/items.parquet"),
        lambda: raytrain.train("bias", films, films.parent, overwrite=True),
    ):
        with pytest.raises(RaytrainError, match="would destroy the input"):
            attempt()
    assert given.read_bytes() == before


def test_only_rb_jtf_explains(run):
    with pytest.raises(RaytrainError, match="takes a tensor model"):
        raytrain.explain(run, "U000000001", "F000000001")


@pytest.mark.slow
def test_ray_data_makes_the_same_lists(run, tmp_path):
    expected = raytrain.recommend(run, all=True)
    with cluster.connect(cpus=4):
        assert raytrain.recommend(run, all=True, out=tmp_path / "lists.parquet") is None
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "lists.parquet"), expected)
