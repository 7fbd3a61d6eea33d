import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raytrain.text import Corpus, Tokens, tokenize
from raytrain.text.vocabulary import bag_of_words

quick = settings(max_examples=40, derandomize=True, deadline=None)


def spelt(tokens):
    """Return each review's tokens as strings."""
    terms = tokens.terms.to_pylist()
    return [[terms[token_id] for token_id in ids] for ids in tokens.to_lists().to_pylist()]


def tokenize_texts(texts):
    return tokenize(pa.array(texts, pa.string()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GREAT  strings,\tbad\ntuner!!!", "great strings , bad tuner ."),
        ("ends here.Starts there", "ends here . starts there"),
        ('one<br />two <a href="http://x.y/z" class="b">three</a>', "one . two . three ."),
        ("3 < 4 and 5 > 2", "3 4 and 5 2"),
        ("salt &amp; pepper &#34;caf&eacute;&#34;", "salt pepper café"),
        ("Don\u2019t, can't, won't, doesnt; it's", "do not , can not , will not , does not , it"),
        ("a 3.5mm jack at 10:30", "a 3.5 mm jack at 10:30"),
        ("Größe ПЛОХО \uff21\uff22 e\u0301 很好", "größe плохо ab é 很 好"),
        ("short " + "a" * 100, "short"),
    ],
)
def test_spelling(text, expected):
    (tokens,) = spelt(tokenize_texts([text]))
    assert tokens == [*expected.split(), "."]


def test_missing_and_empty_texts_have_no_words():
    assert tokenize(pa.array([None, "", " ?! ", "two words"])).lengths().tolist() == [0, 0, 0, 2]
    assert len(tokenize(pa.array([], pa.string()))) == 0


@quick
@given(st.lists(st.text("abAB ,.\n", max_size=30), max_size=8))
def test_agrees_with_a_regular_expression(texts):
    for text, tokens in zip(texts, spelt(tokenize_texts(texts)), strict=True):
        words = [token for token in tokens if token not in (",", ".")]
        assert words == re.findall("[ab]+", text.lower())


@quick
@given(
    st.lists(
        st.none() | st.text(max_size=20) | st.sampled_from(["<b", "&#x0;", "&#xD800;", "n't"]),
        min_size=2,
    )
)
def test_a_review_s_tokens_do_not_depend_on_the_other_reviews(texts):
    whole = tokenize_texts(texts)
    parts = [tokenize_texts(texts[:1]), tokenize_texts(texts[1:])]
    assert spelt(Tokens.concat(parts)) == spelt(whole)
    backwards = np.arange(len(texts))[::-1]
    assert spelt(whole.take(backwards)) == spelt(whole)[::-1]


@pytest.mark.parametrize("n_columns", [50, 2**24])  # The second needs 64-bit keys.
def test_bags_of_words_count_as_a_counter_does(n_columns):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in rng.integers(0, 30, size)) for size in rng.poisson(9, 400)]
    tokens = tokenize_texts(texts)
    column_of_term = rng.integers(0, n_columns, len(tokens.terms))
    column_of_term[rng.random(len(tokens.terms)) < 0.3] = -1

    bags = bag_of_words(tokens, column_of_term, n_columns)
    for row, ids in enumerate(tokens.to_lists().to_pylist()):
        entries = slice(bags.offsets[row], bags.offsets[row + 1])
        found = list(zip(bags.columns[entries], bags.counts[entries], strict=True))
        expected = Counter(column for column in column_of_term[ids] if column >= 0)
        assert found == sorted(expected.items())


def test_a_corpus_survives_serialisation():
    mentions = [[{"aspect": " Fit", "sentiment": 3.0}, {"aspect": None, "sentiment": 1.0}], None]
    original = Corpus.from_reviews(pa.table({"text": [None, "a b"], "aspects": mentions}))
    corpus = Corpus.from_table(original.to_table())
    assert spelt(corpus.tokens) == [[], ["a", "b", "."]]
    assert spelt(corpus.given) == [["fit"], []]
    assert corpus.given_sentiments.tolist() == [1.0]
