import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raytrain.text import Corpus, Tokens, tokenize
from raytrain.text.vocabulary import bags

quick = settings(max_examples=40, derandomize=True, deadline=None)


def spelt(tokens):
    terms = tokens.terms.to_pylist()
    return [[terms[term] for term in row] for row in tokens.lists().to_pylist()]


def words(text):
    return " ".join(spelt(tokenize(pa.array([text])))[0][:-1])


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
    assert words(text) == expected


def test_missing_and_empty_texts_have_no_words():
    assert tokenize(pa.array([None, "", " ?! ", "two words"])).lengths().tolist() == [0, 0, 0, 2]
    assert len(tokenize(pa.array([], pa.string()))) == 0


@quick
@given(st.lists(st.text("abAB ,.\n", max_size=30), max_size=8))
def test_agrees_with_a_regular_expression(texts):
    found = [
        [word for word in row if word not in ",."]
        for row in spelt(tokenize(pa.array(texts, pa.string())))
    ]
    assert found == [re.findall("[ab]+", text.lower()) for text in texts]


@quick
@given(
    st.lists(
        st.none() | st.text(max_size=20) | st.sampled_from(["<b", "&#x0;", "&#xD800;", "n't"]),
        min_size=2,
    )
)
def test_a_review_is_tokenised_alike_in_any_company(texts):
    halves = [tokenize(pa.array(half, pa.string())) for half in (texts[:1], texts[1:])]
    whole = tokenize(pa.array(texts, pa.string()))
    assert spelt(Tokens.joined(halves)) == spelt(whole)
    assert spelt(whole.take(np.arange(len(texts))[::-1])) == spelt(whole)[::-1]


@pytest.mark.parametrize("width", [50, 2**24])  # The second needs 64-bit cells.
def test_bags_count_as_a_counter_does(width):
    rng = np.random.default_rng(0)
    tokens = tokenize(
        pa.array(
            [" ".join(f"w{n}" for n in rng.integers(0, 30, size)) for size in rng.poisson(9, 400)]
        )
    )
    columns = np.where(
        rng.random(len(tokens.terms)) < 0.3, -1, rng.integers(0, width, len(tokens.terms))
    )
    found, counts, offsets = bags(tokens, columns, width)
    for row, ids in enumerate(tokens.lists().to_pylist()):
        cells = slice(*offsets[row : row + 2])
        expected = sorted(Counter(columns[term] for term in ids if columns[term] >= 0).items())
        assert list(zip(found[cells], counts[cells], strict=True)) == expected


def test_a_corpus_survives_its_file_form():
    mentions = [[{"aspect": " Fit", "sentiment": 3.0}, {"aspect": None, "sentiment": 1.0}], None]
    corpus = Corpus.from_table(
        Corpus.of(pa.table({"text": [None, "a b"], "aspects": mentions})).to_table()
    )
    assert (spelt(corpus.tokens), spelt(corpus.given)) == ([[], ["a", "b", "."]], [["fit"], []])
    assert corpus.given_sentiments.tolist() == [1.0]
