"""What DATA holds, and what it doesn't depend on."""

import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from raytrain import synthetic
from raytrain.data import readers
from raytrain.data.prepare import lexicon as learning
from raytrain.data.prepare import prepare, work
from raytrain.ops import keys
from raytrain.text import Lexicon
from raytrain.text.english import STOP_WORDS

TEXT_COLUMNS = ["length", "sentiment", "words", "word_counts", "aspects", "mentions", "sentiments"]


@pytest.fixture(scope="module")
def films():
    return pl.DataFrame(synthetic.reviews(1500)).unique(
        ["user", "item"], keep="first", maintain_order=True
    )


@pytest.fixture(scope="module")
def books():
    """With the same item ids as the films."""
    rows = pl.DataFrame(synthetic.reviews(1000, domain="books")).unique(
        ["user", "item"], keep="first"
    )
    return rows.with_columns(pl.col("item").str.replace("B", "F"), pl.col("rating") * 2)


def with_texts(data, *domains):
    """The shards' rows beside the input's."""
    items = (
        data.table("items")
        .select("domain", name="item")
        .with_row_index("item")
        .cast({"item": pl.Int32})
    )
    given = pl.concat(
        rows.with_columns(domain=pl.lit(number, pl.Int8)) for number, rows in enumerate(domains)
    )
    joined = data.shards.join(items, on="item").join(
        given.rename({"item": "name"}), on=["user", "name", "domain"]
    )
    assert len(joined) == len(data.shards)
    return joined


def test_the_shards_hold_the_train_and_valid_rows(prepared, films, books):
    data = prepared(films, auxiliary=books, buckets=4)
    rows, seen = with_texts(data, films, books), data.reviews.filter(pl.col("split") != "test")
    assert (rows["rating"] == rows["rating_right"]).all()
    assert set(rows.select("user", "name", "domain", "valid").rows()) == set(
        seen.select(
            "user", "item", pl.col("domain") == "auxiliary", pl.col("split") == "valid"
        ).rows()
    )
    for bucket, sizes in enumerate(data.manifest["buckets"]):
        shard = pl.read_ipc(data.path / "shards" / f"bucket-{bucket:05d}.arrow")
        assert shard.equals(shard.sort("user_key", "item")) and set(shard["user_key"] % 4) == {
            bucket
        }
        assert (keys.id_keys(shard["user"].to_arrow()) == shard["user_key"].to_numpy()).all()
        words, mentions = (shard[name].list.len().sum() for name in ("words", "aspects"))
        assert sizes == {
            "reviews": len(shard),
            "users": shard["user"].n_unique(),
            "words": words,
            "mentions": mentions,
        }
    assert data.manifest["scales"] == [[1, 5], [2, 10]]
    assert (
        data.manifest["n_items"] == len(seen.unique(["item", "domain"])) == len(data.table("items"))
    )
    assert len(pd.read_parquet(data.path / "reviews")) == len(films) + len(books)
    assert sorted(file.name for file in data.path.parent.iterdir()) == [data.path.name]


def test_the_schema_of_a_shard_even_an_empty_one(prepared, films):
    expected = {
        "user": "large_string",
        "user_key": "uint64",
        "item": "int32",
        "rating": "float",
        "valid": "bool",
        "copy_of": "int32",
        "length": "int32",
        "sentiment": "float",
        "words": "list<item: uint16>",
        "word_counts": "list<item: uint8>",
        "aspects": "list<item: int16>",
        "mentions": "list<item: uint8>",
        "sentiments": "list<item: float>",
    }
    files = list((prepared(films[:5], buckets=None).path / "shards").iterdir())
    assert len(files) == 24
    for file in files:
        assert {field.name: str(field.type) for field in pa.ipc.open_file(file).schema} == expected


def test_words_agree_with_plain_counting(prepared, films, monkeypatch):
    monkeypatch.setattr(readers, "PIECE_BYTES", 50_000)
    data = prepared(films, vocabulary=300)
    rows = with_texts(data, films)
    texts = [re.findall("[a-z]+", text.lower()) for text in rows["text"]]
    training = [
        set(text) - STOP_WORDS
        for text, valid in zip(texts, rows["valid"], strict=True)
        if not valid
    ]
    counts = Counter(word for text in training for word in text)
    expected = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:300]
    assert data.table("lexicon/vocabulary").rows() == expected
    numbers = {word: number for number, (word, _) in enumerate(expected)}
    for text, row in zip(texts, rows.iter_rows(named=True), strict=True):
        bag = sorted(Counter(numbers[word] for word in text if word in numbers).items())
        assert (list(zip(row["words"], row["word_counts"], strict=True)), row["length"]) == (
            bag,
            len(text),
        )
    for name, reviews in data.table("lexicon/aspects").select("name", "reviews").rows():
        assert reviews == counts[name]


def test_a_vocabulary_beyond_16_bits(prepared):
    texts = [
        " ".join(f"w{row * 1000 + n}" for n in range(1000)) + " echo" * 300 for row in range(150)
    ]
    rows = pl.DataFrame(
        {"user": [f"u{n}" for n in range(150)], "item": "i", "rating": 3.0, "text": texts}
    )
    data = prepared(rows, vocabulary=100_000)
    shards = data.shards.filter(~pl.col("valid"))
    assert data.manifest["n_words"] == 100_000 and shards.schema["words"] == pl.List(pl.Int32)
    assert set(shards["words"].explode().drop_nulls()) == set(range(100_000))
    assert set(shards["word_counts"].list.first()) == {255}


def test_the_lexicon_encodes_new_reviews_as_the_shards_have_them(prepared, films, books):
    data = prepared(films, auxiliary=books)
    lexicon, rows = Lexicon.load(data.path / "lexicon"), with_texts(data, films, books)
    for domain in (0, 1):
        own = rows.filter(domain=domain)
        encoded = pl.DataFrame(lexicon.encode_reviews(own.select("text").to_arrow(), domain))
        assert encoded.equals(own.select(TEXT_COLUMNS))
        assert set(lexicon.aspects["domain"].to_numpy()[own["aspects"].explode()]) == {domain}
        assert np.corrcoef(own["sentiment"], own["rating"])[0, 1] > 0.6


def test_aspects_given_listed_or_off(prepared, films, tmp_path):
    mention = pl.struct(aspect=pl.lit("fit"), sentiment=pl.col("rating") / 5)
    given = films.with_columns(aspects=pl.concat_list(mention))
    shards = prepared(given.drop("text")).shards
    assert np.allclose(shards["sentiments"].explode(), shards["rating"] / 5)
    assert np.allclose(shards["sentiment"], shards["rating"] / 5)
    assert prepared(given).summary.aspects == {"target": ["fit"]}
    assert set(prepared(given, aspects="mined").summary.aspects["target"]) == set(
        synthetic.ASPECTS["films"]
    )
    assert prepared(given, aspects="off").manifest["n_aspects"] == 0
    (tmp_path / "list.txt").write_text("story: plot, ending\nacting\n")
    assert prepared(films, aspects=tmp_path / "list.txt").summary.aspects == {
        "target": ["story", "acting"]
    }


@pytest.mark.parametrize("split", ["random", "time", "cold"])
def test_test_rows_leave_no_trace_in_what_models_read(prepared, films, books, split, monkeypatch):
    monkeypatch.setattr(learning, "SAMPLE_TOKENS", 15_000)
    first = prepared(films, auxiliary=books, split=split)
    hidden = pl.struct("user", "item").is_in(
        first.reviews.filter(split="test").select(pl.struct("user", "item")).to_series().implode()
    )
    changed = films.with_columns(
        rating=pl.when(hidden).then(5.25).otherwise("rating"),
        text=pl.when(hidden).then("The leak is great, says " + pl.col("item")).otherwise("text"),
    )
    second = prepared(changed, auxiliary=books, split=split)
    assert (
        first.shards.equals(second.shards) and first.manifest["scales"] == second.manifest["scales"]
    )
    for name in ("items", "lexicon/vocabulary", "lexicon/polarity", "lexicon/aspects"):
        assert first.table(name).equals(second.table(name))
    assert first.manifest["fingerprint"] != second.manifest["fingerprint"]


def test_the_order_of_rows_and_the_pieces_do_not_matter(prepared, films, monkeypatch):
    monkeypatch.setattr(learning, "SAMPLE_TOKENS", 15_000)
    rows = pl.concat(
        [
            films,
            films[:100].with_columns(pl.col("text").reverse()),
            films[:50].with_columns(rating=3.0),
        ]
    )
    first = prepared(rows, core=2)
    monkeypatch.setattr(readers, "PIECE_BYTES", 40_000)
    monkeypatch.setattr(
        work, "REDUCE_FROM_ROWS", -(10**9)
    )  # Reduce after every part, as for a large input.
    second = prepared(rows.sample(fraction=1, shuffle=True, seed=0), core=2)
    assert first.manifest["fingerprint"] == second.manifest["fingerprint"] and first.shards.equals(
        second.shards
    )


def test_the_config_repeats_it(prepared, films, books, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    both = pl.concat(
        [films.with_columns(shelf=pl.lit("films")), books.with_columns(shelf=pl.lit("books"))]
    )
    both.rename({"rating": "liking"}).write_csv("both.csv")
    options = {
        "where": "shelf=films",
        "auxiliary_where": "shelf=books",
        "columns": ["rating=liking"],
    }
    first = prepared("both.csv", **options, aspects={"story": ["plot"]}, seed=3, train_share=0.5)
    assert first.summary.counts["auxiliary"]["filtered"] == len(films)
    monkeypatch.chdir("/")
    prepare(**first.manifest["config"], out=tmp_path / "again")
    assert (tmp_path / "again" / "manifest.json").read_text() == (
        first.path / "manifest.json"
    ).read_text()


def test_every_row_is_accounted_for(prepared, films, tmp_path):
    zero = films[:1].with_columns(
        rating=0.0, time=2_000_000_000
    )  # Later than the row that it repeats.
    file = tmp_path / "reviews.jsonl"
    file.write_text(
        pl.concat([films, films[:7], zero], how="vertical_relaxed").write_ndjson() + '{"user": \n'
    )
    data = prepared(file)
    counts, skipped = data.summary.counts["target"], data.table("skipped")
    assert [counts[key] for key in ("read", "skipped", "merged", "reviews")] == [
        len(films) + 9,
        2,
        7,
        len(films),
    ]
    assert skipped["place"].to_list() == [f"line {len(films) + 9}", f"review {len(films) + 8}"]
    assert data.reviews["rating"].min() == 1
    assert re.search(r"merged as repeats +7\n", str(data.summary))
    assert "skipped.parquet" in str(data.summary)


@pytest.mark.slow
def test_a_small_input_does_not_import_ray(films, tmp_path):
    films.write_csv(tmp_path / "films.csv")
    program = (
        "import sys, raytrain; raytrain.inspect('films.csv'); raytrain.prepare('films.csv', 'data')"
        "; print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "polars" in imported.split()
    assert "ray" not in imported.split()
