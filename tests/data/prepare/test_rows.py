"""Which rows are kept, and on which side."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from raytrain import synthetic
from raytrain.data.prepare import splits
from raytrain.errors import RaytrainError


def table(rows, columns="user item rating time text"):
    return pl.DataFrame(rows, schema=columns.split(), orient="row")


def generated(count=2000, **options):
    return pl.DataFrame(synthetic.reviews(count, **options)).unique(
        ["user", "item"], keep="first", maintain_order=True
    )


def brute_force_core(pairs, core):
    while True:
        users, items = Counter(user for user, _ in pairs), Counter(item for _, item in pairs)
        kept = {(user, item) for user, item in pairs if users[user] >= core and items[item] >= core}
        if kept == pairs:
            return kept
        pairs = kept


def random_pairs(seed):
    rng = np.random.default_rng(seed)
    return {(f"u{user}", f"i{item}") for user, item in (60 * rng.random((500, 2)) ** 2).astype(int)}


def rated(pairs):
    return table([(*pair, 3.0) for pair in pairs], "user item rating")


def test_the_latest_repeat_wins_and_without_times_the_last(prepared):
    rows = [("a", "x", 1.0, 2_000_000_000), ("a", "x", 2.0, 1_000_000_000), ("a", "x", 3.0, None)]
    rows += [("b", "x", 5.0, None), ("b", "x", 4.0, None), ("c", "x", 1.0, None)]
    data = prepared(table(rows, "user item rating time"))
    assert data.reviews["rating"].to_list() == [1, 4, 1]
    assert data.summary.counts["target"]["merged"] == 3


@pytest.mark.parametrize("seed", range(4))
def test_the_core_of_each_domain_is_the_true_one(prepared, seed):
    core, pairs = 2 + seed, {"target": random_pairs(seed), "auxiliary": random_pairs(seed + 10)}
    data = prepared(rated(pairs["target"]), auxiliary=rated(pairs["auxiliary"]), core=core)
    for domain, given in pairs.items():
        expected = brute_force_core(given, core)
        assert set(data.reviews.filter(domain=domain).select("user", "item").rows()) == expected
        assert data.summary.counts[domain]["dropped"] == len(given) - len(expected)


@pytest.mark.parametrize("seed", range(2))
def test_an_empty_core_names_the_largest_that_is_not(prepared, seed):
    pairs = random_pairs(seed)
    largest = max(core for core in range(1, 30) if brute_force_core(pairs, core))
    with pytest.raises(RaytrainError, match=f"core=30 leaves nothing.* core={largest}$"):
        prepared(rated(pairs), core=30)


def test_shares_and_seeds(prepared):
    rows = generated()[:1000]
    first, second = (prepared(rows, seed=seed).reviews["split"] for seed in (0, 1))
    assert Counter(first) == Counter(second) == {"train": 720, "valid": 80, "test": 200}
    assert (first == second).mean() == pytest.approx(0.72**2 + 0.08**2 + 0.2**2, abs=0.06)
    assert Counter(prepared(rows, train_share=1).reviews["split"]) == {"train": 900, "valid": 100}
    assert Counter(prepared(rows[:3]).reviews["split"]) == {"train": 1, "valid": 1, "test": 1}


def test_cuts_from_a_sample_are_close_and_the_same_for_any_buckets(prepared, monkeypatch):
    monkeypatch.setattr(splits, "SAMPLE", 500)
    few, many = (prepared(generated(), buckets=buckets).reviews for buckets in (1, 5))
    assert few.equals(many)
    assert (few["split"] == "test").mean() == pytest.approx(0.2, abs=0.05)


def test_a_time_split_is_in_order_and_breaks_ties_to_keep_its_shares(prepared):
    rows = generated()[:1000].with_columns(pl.col("time") // 10**8 * 10**8)
    reviews = prepared(rows, split="time").reviews
    train, valid, test = (reviews.filter(split=name)["time"] for name in ("train", "valid", "test"))
    assert train.max() <= valid.min() and valid.max() <= test.min()
    assert (len(train), len(valid), len(test)) == (720, 80, 200)


def test_a_column_is_taken_as_it_stands_and_lends_valid_rows_only_if_it_has_none(prepared):
    rows = generated()[:600].sort("user", "item")
    three = rows.with_columns(part=pl.Series(["train", "Test", "validation"] * 200))
    assert (
        prepared(three, split="column:part").reviews["split"].to_list()
        == ["train", "test", "valid"] * 200
    )
    two = prepared(
        rows.with_columns(part=pl.Series(["train", "test"] * 300)), split="column:part"
    ).reviews["split"]
    assert set(two[1::2]) == {"test"} and Counter(two[::2]) == {"train": 270, "valid": 30}


def test_a_cold_split_hides_whole_shared_users(prepared):
    target, auxiliary = generated(), generated(1000, domain="books")
    data, shared_users = (
        prepared(target, auxiliary=auxiliary, split="cold"),
        set(target["user"]) & set(auxiliary["user"]),
    )
    assert set(data.reviews.filter(domain="auxiliary")["split"]) == {"train"}
    sides = data.reviews.filter(domain="target").select("user", "split").unique()
    assert sides["user"].is_unique().all()
    assert set(sides.filter(pl.col("split") != "train")["user"]) <= shared_users
    assert len(sides.filter(split="test")) == pytest.approx(0.2 * len(shared_users), abs=1)
    assert len(sides.filter(split="valid")) == pytest.approx(0.08 * len(shared_users), abs=1)
    assert data.manifest["shared_users"] == len(shared_users)


@pytest.mark.parametrize("split", ["random", "time"])
def test_copies_stay_together_but_generic_texts_do_not(prepared, split):
    day = 1_500_000_000
    rows = [
        (f"u{u}", f"copy{v}", 5.0, day + u + 90 * v, f"A long text, number {u}")
        for u in range(99)
        for v in range(3)
    ]
    rows += [(f"u{u}", f"bare{v}", 4.0, day + u, None) for u in range(99) for v in range(3)]
    rows += [
        (f"u{u}", f"else{v}", 5.0, day + u + 90 * v, "Great") for u in range(99) for v in range(3)
    ]
    reviews = prepared(table(rows), split=split).reviews
    sides = reviews.group_by("user", kind=pl.col("item").str.head(4)).agg(
        pl.col("split").n_unique()
    )
    most = dict(sides.group_by("kind").agg(pl.max("split")).rows())
    assert most["copy"] == most["bare"] == 1 < most["else"]


def test_without_any_text_only_variants_make_copies(prepared):
    rng = np.random.default_rng(0)
    rows = [(f"u{u}", f"variant{v}", 5.0, 1_500_000_000) for u in range(100) for v in range(3)]
    rows += [
        (f"u{u}", f"other{v}", 4.0, 1_500_000_000)
        for u in range(100)
        for v in rng.choice(30, 3, replace=False)
    ]
    reviews = prepared(table(rows, "user item rating time")).reviews
    sides = reviews.group_by("user", "rating").agg(pl.col("split").n_unique())
    assert sides.filter(rating=5)["split"].max() == 1
    assert (sides.filter(rating=4)["split"] > 1).mean() > 0.4


@pytest.mark.parametrize("name", ["All_Beauty_5", "Magazine_Subscriptions_5"])
def test_no_real_review_has_a_copy_on_another_side(prepared, shared, name):
    file = shared / "dumps" / f"{name}.json.gz"
    fields = {
        "reviewerID": pl.String,
        "asin": pl.String,
        "reviewText": pl.String,
        "unixReviewTime": pl.Int64,
    }
    raw = pl.read_ndjson(file, schema=fields).with_columns(pl.col("unixReviewTime") * 1000)
    raw = raw.filter(pl.col("reviewText").n_unique().over("reviewerID", "asin") == 1)
    rows = prepared(file).reviews.join(
        raw, left_on=["user", "item", "time"], right_on=["reviewerID", "asin", "unixReviewTime"]
    )
    groups = rows.group_by("user", "reviewText", "time", "rating").agg(
        pl.len(), pl.col("split").n_unique()
    )
    assert (groups["len"] > 1).sum() > 100 and groups["split"].max() == 1
