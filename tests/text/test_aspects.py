import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raytrain import synthetic
from raytrain.errors import COMMAND_LINE, RaytrainError
from raytrain.io.paths import StoragePath
from raytrain.text import Corpus, Lexicon, tokenize
from raytrain.text.learning import build_lexicon, fit_domain
from raytrain.text.mining import mine_aspects
from raytrain.text.naming import parse_aspect_list, stems
from raytrain.text.vocabulary import count_words, top_words

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")


def learn(*domains, source="auto", count=40, model=None):
    """Return the Lexicon of one table of reviews for each domain."""
    findings = [
        fit_domain(Corpus.from_reviews(reviews), reviews["rating"].to_numpy(), source, count)
        for reviews in domains
    ]
    vocabulary = top_words(count_words(Corpus.from_reviews(domains[0]).tokens), 500)
    return build_lexicon(vocabulary, findings, model)


def mentions(lexicon, reviews):
    """Map each aspect of the first review to its number of mentions and its sentiment."""
    row = lexicon.encode_reviews(pa.table(reviews)).to_pylist()[0]
    names = lexicon.aspects["name"].to_pylist()
    entries = zip(row["aspects"], row["mentions"], row["sentiments"], strict=True)
    return {names[aspect]: (count, sentiment) for aspect, count, sentiment in entries}


@pytest.fixture(scope="module")
def planted():
    return learn(synthetic.reviews(3000), synthetic.reviews(3000, domain="books"))


def test_mines_exactly_the_planted_aspects(planted):
    for number, domain in enumerate(("films", "books")):
        names = pl.DataFrame(planted.aspects).filter(domain=number)["name"]
        assert sorted(names) == sorted(synthetic.ASPECTS[domain])


@pytest.mark.parametrize(
    ("text", "signs"),
    [
        ("The plot was great but the acting was awful.", {"plot": 1, "acting": -1}),
        ("The plot was boring and the ending was superb", {"plot": -1, "ending": 1}),
        ("The plot wasn't good. The acting was not bad.", {"plot": -1, "acting": 1}),
        ("The plot was not only great", {"plot": 1}),
        ("Awful, terrible, boring, weak, poor. The soundtrack was brilliant.", {"soundtrack": 1}),
    ],
)
def test_a_mention_has_its_own_clauses_sign(planted, text, signs):
    found = mentions(planted, {"text": [text]})
    assert {name: np.sign(sentiment) for name, (_, sentiment) in found.items()} == signs


def test_polarity_comes_from_the_stars_in_any_language():
    texts = ["der Klang ist herrlich", "der Klang ist furchtbar"] * 30
    reviews = pa.table({"text": texts, "rating": [5.0, 1.0] * 30})
    lexicon = learn(reviews, source=parse_aspect_list(["Klang"]))
    assert mentions(lexicon, {"text": ["Klang herrlich"]})["Klang"][1] > 0.5
    assert mentions(lexicon, {"text": ["Klang furchtbar"]})["Klang"][1] < -0.5


def test_mining_merges_plurals_keeps_phrases_and_ignores_vague_words():
    sentences = [
        "The strings are great",
        "The string is bad",
        "The battery life is good",
        "A great time, a good thing",
    ]
    assert mine_aspects(tokenize(pa.array([*sentences, sentences[0]] * 5)), 10) == {
        "strings": ["strings", "string"],
        "battery life": ["battery life"],
    }


@pytest.mark.parametrize(
    "forms",
    [
        "battery batteries",
        "movie movies",
        "box boxes",
        "lens lenses",
        "knife knives",
        "glass glasses",
    ],
)
def test_a_plural_has_its_singulars_stem(forms):
    assert stems(pl.Series(forms.split())).n_unique() == 1


def test_a_list_matches_variants_and_prefers_the_longest_term():
    text = (
        "Batteries: fine. Battery life is good, the battery. "
        "Life goes on at the front desks with the staff"
    )
    listed = parse_aspect_list(
        ["# parts", "battery", "", "Battery-Life", "service: staff, front desk"]
    )
    lexicon = learn(pa.table({"text": [text], "rating": [3.0]}), source=listed)
    counts = {name: count for name, (count, _) in mentions(lexicon, {"text": [text]}).items()}
    assert counts == {"battery": 2, "Battery-Life": 1, "service": 2}


@pytest.mark.parametrize(
    ("lines", "message"), [([], "empty"), (["?"], "without any word"), (["a: c", "b: c"], "two")]
)
def test_unusable_lists(lines, message):
    with pytest.raises(RaytrainError, match=message):
        parse_aspect_list(lines)


def test_the_advice_on_an_empty_list_suits_python_and_the_command_line(monkeypatch):
    monkeypatch.delenv(COMMAND_LINE, raising=False)
    with pytest.raises(RaytrainError, match="aspects='off'"):
        parse_aspect_list([])
    monkeypatch.setenv(COMMAND_LINE, "1")
    with pytest.raises(RaytrainError, match="--aspects off"):
        parse_aspect_list([])


def test_given_mentions_are_averaged_and_the_commonest_kept():
    given = [
        ("fit", 1.0),
        ("fit", 0.0),
        ("price", -1.0),
        ("fit", 0.5),
        ("price", -1.0),
        ("smell", 1.0),
    ]
    reviews = {
        "aspects": [[{"aspect": name, "sentiment": value} for name, value in given]],
        "rating": [4.0],
    }
    lexicon = learn(pa.table(reviews), count=2)
    assert mentions(lexicon, reviews) == {"fit": (3, 0.5), "price": (2, -1.0)}
    encoded = lexicon.encode_reviews(pa.table(reviews))
    assert encoded["sentiment"].to_pylist() == pytest.approx([0.5 / 6])
    assert list(mentions(lexicon, {"text": ["What a price"]})) == ["price"]


def test_aspects_in_like_contexts_are_similar_across_domains():
    def domain(sound, looks):
        texts = [
            f"The {sound} is loud, melodic, rhythmic",
            f"The {looks} is colourful, vivid, painted",
        ] * 20
        return pa.table({"text": texts, "rating": [4.0] * 40})

    aspects = learn(domain("soundtrack", "scenery"), domain("narration", "cover")).aspects
    row = {name: number for number, name in enumerate(aspects["name"].to_pylist())}
    similarity = np.array(aspects["similarity"].to_pylist())
    assert similarity.min() >= 0
    assert (similarity == similarity.T).all()
    assert (similarity.diagonal() == 1).all()
    assert similarity[row["soundtrack"], row["narration"]] > 0.9
    assert similarity[row["soundtrack"], row["cover"]] < 0.1


def test_similarity_from_an_embedding_model(monkeypatch):
    reviews = pa.table({"text": ["x"], "rating": [1.0]})
    listed = parse_aspect_list(["east", "northeast", "west"])
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(RaytrainError, match="pip install sentence-transformers"):
        learn(reviews, source=listed, model="compass")

    vectors = {"east": [2, 0], "northeast": [3, 4], "west": [-1, 0]}
    model = SimpleNamespace(encode=lambda names: [vectors[name] for name in names])
    package = SimpleNamespace(SentenceTransformer=lambda name: model)
    monkeypatch.setitem(sys.modules, "sentence_transformers", package)
    lexicon = learn(reviews, source=listed, model="compass")
    assert lexicon.aspects["similarity"][0].as_py() == pytest.approx([1, 0.6, 0])


def test_a_saved_lexicon_encodes_alike(planted, tmp_path):
    planted.save(StoragePath.of(tmp_path))
    loaded = Lexicon.load(tmp_path)
    reviews = synthetic.reviews(50, domain="books")
    encoded = loaded.encode_reviews(reviews, "auxiliary")
    assert encoded == planted.encode_reviews(reviews, 1)
    assert loaded.encode_reviews(reviews[:0], 1) == encoded[:0]
    assert loaded.encode_reviews(reviews.drop_columns("text"))["length"].to_pylist() == [0] * 50


@needs_data
@pytest.mark.parametrize(
    ("file", "expected"),
    [("instruments", {"strings", "tuner", "sound"}), ("films-other", {"plot", "acting", "cast"})],
)
def test_real_aspects_are_things_that_a_reader_would_name(file, expected):
    texts = pq.read_table(SHARED / "bench" / f"{file}.parquet")["text"]
    names = set(mine_aspects(tokenize(texts), 20))
    assert expected <= names
    assert not names & {"great", "time", "thing", "one", "way", "product"}
