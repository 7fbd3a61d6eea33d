"""Mining a domain's aspects from its reviews, without labels, a tagger or a download.

An aspect is what reviewers pass judgement on. A noun, or a pair of words, earns a vote from each
review that says "the strings are ..." or "great strings". It must also behave like a noun
elsewhere, by following "the" often enough.

The head of a phrase is its last word, and its modifier the word before: "life" and "battery".
"""

import numpy as np
import polars as pl

from raytrain.text import english
from raytrain.text.naming import Aspects, stems, with_variants
from raytrain.text.ragged import Array, rows_at
from raytrain.text.tokens import MARKS, STOP, Tokens
from raytrain.text.vocabulary import is_content

# A word is a noun if at least this share of its uses follow a determiner or an opinion.
NOUN_SHARE = 0.1
# A pair of words is a term of its own if it is voted for this often, and has this share of the
# votes for its head.
FEWEST_PHRASES = 3
PHRASE_SHARE = 0.15

_PADDING = 3  # The furthest that a pattern looks from a head.
_NEVER_NOUNS = (
    english.OPINIONS | english.NOT_NOUNS | english.COPULAS | english.DEGREES | english.NEGATORS
)


def mine_aspects(tokens: Tokens, count: int) -> Aspects:
    """Return at most `count` aspects of these reviews, the one with the most votes first."""
    votes = _collect_votes(tokens)
    votes = _choose_terms(votes)
    aspects = _top_aspects(votes, count, fewest_reviews=2 + len(tokens) // 1000)
    return with_variants(aspects, tokens.terms)


def _collect_votes(tokens: Tokens) -> pl.DataFrame:
    """Return a row for each noun phrase that is judged: review, head, modifier, vague and votes.

    A phrase of one word has a full stop as its modifier.
    """
    words = pl.Series(tokens.terms)
    word_stems = stems(words)
    may_be_noun = is_content(tokens) & ~tokens.term_mask(_NEVER_NOUNS)
    is_determiner = tokens.term_mask(english.DETERMINERS)
    is_opinion = tokens.term_mask(english.OPINIONS)
    is_copula = tokens.term_mask(english.COPULAS)
    is_degree = tokens.term_mask(english.DEGREES)

    # The last word of each run of possible nouns is the head of a phrase.
    ids = np.pad(tokens.ids, _PADDING, constant_values=STOP)
    in_phrase = may_be_noun.take(ids)
    heads = np.flatnonzero(in_phrase[:-1] & ~in_phrase[1:])
    head_ids = ids[heads]
    has_modifier = in_phrase[heads - 1]
    before = ids[heads - 1 - has_modifier]
    first_after = ids[heads + 1]
    second_after = ids[heads + 2]
    third_after = ids[heads + 3]

    # "the strings are", "strings are (really) great" and "great strings".
    is_subject = is_determiner[before] & is_copula[first_after]
    opinion_follows = is_opinion[second_after] | (is_degree[second_after] & is_opinion[third_after])
    is_judged = is_copula[first_after] & opinion_follows
    votes = 1.0 * is_subject + 1.0 * is_judged + 0.5 * is_opinion[before]

    used_as_noun = is_determiner[before] | is_opinion[before]
    is_noun = _find_nouns(tokens, word_stems, head_ids, used_as_noun)
    kept = np.flatnonzero((votes > 0) & is_noun[head_ids])

    vague_stems = stems(pl.Series(list(english.VAGUE))).to_list()
    is_vague = word_stems.is_in(vague_stems).to_numpy()
    modifier_ids = np.where(has_modifier[kept], ids[heads[kept] - 1], STOP)
    return pl.DataFrame(
        {
            "review": rows_at(tokens.offsets, heads[kept] - _PADDING),
            "head": words.gather(head_ids[kept]),
            "modifier": words.gather(modifier_ids),
            "vague": is_vague[head_ids[kept]],
            "votes": votes[kept],
        }
    )


def _find_nouns(
    tokens: Tokens, word_stems: pl.Series, head_ids: Array, used_as_noun: Array
) -> Array:
    """Return whether each term behaves like a noun, shape (terms,). A stem's terms count as one.

    `head_ids` and `used_as_noun` have the shape (phrases,).
    """
    stem_of_term = word_stems.rank("dense").to_numpy().astype(np.int64)
    uses = np.bincount(stem_of_term, weights=tokens.term_counts())
    noun_uses = np.bincount(stem_of_term[head_ids], weights=used_as_noun, minlength=len(uses))
    is_noun_stem = noun_uses >= NOUN_SHARE * uses
    return is_noun_stem[stem_of_term]


def _choose_terms(votes: pl.DataFrame) -> pl.DataFrame:
    """Add the `term` that each row votes for, its pair of words or its head, and the term's `stem`.

    Votes for a vague head alone are dropped.
    """
    votes = votes.with_columns(head_stem=stems(votes["head"]))
    pair_votes = pl.col("votes").sum().over("head_stem", "modifier")
    head_votes = pl.col("votes").sum().over("head_stem")
    pair_uses = pl.len().over("head_stem", "modifier")
    has_modifier = pl.col("modifier") != MARKS[STOP]
    is_common = (pair_votes >= PHRASE_SHARE * head_votes) & (pair_uses >= FEWEST_PHRASES)
    votes = votes.with_columns(is_pair=has_modifier & is_common)

    votes = votes.filter(pl.col("is_pair") | ~pl.col("vague"))
    pair = pl.concat_str("modifier", "head", separator=" ")
    votes = votes.with_columns(term=pl.when("is_pair").then(pair).otherwise("head"))
    return votes.with_columns(stem=stems(votes["term"]))


def _top_aspects(votes: pl.DataFrame, count: int, fewest_reviews: int) -> Aspects:
    """Return the `count` stems with the most votes, each named by its commonest spelling.

    Of a review's votes for a stem, only the strongest counts.
    """
    by_review = votes.group_by("stem", "review").agg(pl.col("votes").max())
    totals = by_review.group_by("stem").agg(pl.col("votes").sum(), reviews=pl.len())
    totals = totals.filter(pl.col("reviews") >= fewest_reviews)

    spellings = votes.group_by("stem", "term").len()
    spellings = spellings.sort("len", "term", descending=[True, False])
    terms_by_stem = spellings.group_by("stem").agg("term")

    ranked = totals.join(terms_by_stem, on="stem").sort("votes", "stem", descending=[True, False])
    return {terms[0]: terms for terms in ranked["term"][:count].to_list()}
