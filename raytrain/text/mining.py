"""Mining a domain's aspects from its reviews, without labels, a tagger or a download.

An aspect is what reviewers pass judgement on. A noun, or a pair of words, earns a vote from each review that says
"the strings are ..." or "great strings". It must also behave like a noun elsewhere, by following "the" often enough.
"""

import numpy as np
import polars as pl

from raytrain.text import english
from raytrain.text.naming import Aspects, stems, with_variants
from raytrain.text.ragged import rows_at
from raytrain.text.tokens import STOP, Tokens
from raytrain.text.vocabulary import is_content

FEWEST_PHRASES = 3
NOUN_SHARE = 0.1  # Of a word's uses, at least so many follow a determiner.
PHRASE_SHARE = 0.15  # A pair stands by itself if it has so many of the votes for its last word.


def mine_aspects(tokens: Tokens, count: int) -> Aspects:
    """The `count` most judged things, the most judged first."""
    words = pl.Series(tokens.terms)
    stem = stems(words)
    ids = np.pad(tokens.ids, 3, constant_values=STOP)
    vague = stem.is_in(stems(pl.Series(list(english.VAGUE))).to_list()).to_numpy()
    closed = (
        english.OPINIONS | english.NOT_NOUNS | english.COPULAS | english.DEGREES | english.NEGATORS
    )
    nameable = is_content(tokens) & ~tokens.among(closed)
    determiner, opinion = tokens.among(english.DETERMINERS), tokens.among(english.OPINIONS)
    copula, degree = tokens.among(english.COPULAS), tokens.among(english.DEGREES)

    # The last word of each run of possible nouns is the head of its phrase.
    open_word = nameable.take(ids)
    heads = np.flatnonzero(open_word[:-1] & ~open_word[1:])
    paired = open_word[heads - 1]
    before = ids[heads - 1 - paired]
    after, second, third = (ids[heads + step] for step in (1, 2, 3))
    subject = determiner[before] & copula[after]
    judged = copula[after] & (opinion[second] | degree[second] & opinion[third])
    votes = 1.0 * subject + 1.0 * judged + 0.5 * opinion[before]

    group = stem.rank("dense").to_numpy().astype(np.int64)
    uses = np.bincount(group, np.bincount(tokens.ids, minlength=len(words)))
    nouns = (
        np.bincount(group[ids[heads]], determiner[before] | opinion[before], len(uses))
        >= NOUN_SHARE * uses
    )
    cast = np.flatnonzero((votes > 0) & nouns[group[ids[heads]]])
    ballots = pl.DataFrame(
        {
            "review": rows_at(tokens.offsets, heads[cast] - 3),
            "head": words.gather(ids[heads[cast]]),
            "modifier": words.gather(np.where(paired[cast], ids[heads[cast] - 1], STOP)),
            "vague": vague[ids[heads[cast]]],
            "votes": votes[cast],
        }
    )
    return with_variants(_elected(ballots, count, quorum=2 + len(tokens) // 1000), tokens.terms)


def _elected(ballots: pl.DataFrame, count: int, quorum: int) -> Aspects:
    """An aspect needs the votes of `quorum` reviews."""
    ballots = ballots.with_columns(stem=stems(ballots["head"]))
    votes = pl.col("votes").sum()
    pair = pl.col("modifier") != "."
    stands = pair & (votes.over("stem", "modifier") >= PHRASE_SHARE * votes.over("stem"))
    stands &= pl.len().over("stem", "modifier") >= FEWEST_PHRASES
    ballots = ballots.with_columns(stands=stands)
    ballots = ballots.filter(pl.col("stands") | ~pl.col("vague")).with_columns(
        term=pl.when("stands")
        .then(pl.concat_str("modifier", "head", separator=" "))
        .otherwise("head")
    )
    ballots = ballots.with_columns(stem=stems(ballots["term"]))
    scores = (
        ballots.group_by("stem", "review")
        .agg(pl.col("votes").max())
        .group_by("stem")
        .agg(votes, reviews=pl.len())
    )
    spellings = ballots.group_by("stem", "term").len().sort("len", "term", descending=[True, False])
    terms = spellings.group_by("stem").agg("term")
    top = scores.filter(pl.col("reviews") >= quorum).join(terms, on="stem")
    return {
        group[0]: group
        for group in top.sort("votes", "stem", descending=[True, False])["term"][:count].to_list()
    }
