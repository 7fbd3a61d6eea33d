"""Aspects' names and terms: plurals and other variants, and the lists that users give."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError, argument
from raytrain.text.tokens import STOP, Tokens, tokenize

Aspects = dict[str, list[str]]  # Each aspect's name, and the terms that count as a mention of it.

# Regular expressions and their replacements, applied in this order.
_STEMMING_RULES = [
    (r"(..)(?:ies|ie)$", "${1}y"),  # batteries, movie
    (r"(ss|sh|ch|x|zz)es$", "$1"),  # boxes
    (r"^(lens|bus|gas|bonus|chorus|canvas)es$", "$1"),
    (r"^(kni|shel|hal|lea|scar)(?:ves|fe)$", "${1}f"),
    (r"^len(s)$|^new(s)$|(..[^su])s$", "$3$1$2"),  # strings; "lens" and "news" are no plurals
    (r"^(menu)s$", "$1"),
    (r"^(col|flav|od|hum)our", "${1}or"),
]


def stems(words: pl.Series) -> pl.Series:
    """Return the stem of each word or phrase, which need not be a word itself.

    It is shared with the plural, and with the spelling as one word: "story lines" and "storyline".
    """
    stem = pl.first().str.replace_all(" ", "", literal=True)
    for pattern, replacement in _STEMMING_RULES:
        stem = stem.str.replace(pattern, replacement)
    return words.to_frame().select(stem).to_series()


def most_mentioned(given: Tokens, count: int) -> Aspects:
    """Return the `count` commonest names of given mentions, each as an aspect of one term."""
    mentions = given.term_counts()
    commonest_first = np.argsort(-mentions, kind="stable")
    kept = commonest_first[: min(count, np.count_nonzero(mentions))]
    return {name: [name] for name in given.terms.take(kept).to_pylist()}


def parse_aspect_list(lines: Sequence[str]) -> Aspects:
    """Parse a user's list of aspects, with lines such as `battery` or `service: staff, front desk`.

    Blank lines and those that start with # are skipped. An aspect's name is also its first term.
    """
    aspects: Aspects = {}
    for raw_line in lines:
        line = raw_line.strip()
        if not line or line.startswith("#"):
            continue
        name, _, after_colon = line.partition(":")
        name = name.strip()
        further_terms = [term for term in after_colon.strip().split(",") if term.strip()]
        terms = _normalize_terms([name, *further_terms])
        if not all(terms):
            raise RaytrainError(f"the aspect {line!r} has a name or a term without any word in it")
        known_terms = aspects.get(name, [])
        aspects[name] = list(dict.fromkeys(known_terms + terms))
    if not aspects:
        raise RaytrainError(
            f"the list of aspects is empty; to have none, pass {argument('aspects', 'off')}"
        )
    _require_distinct_terms(aspects)
    return aspects


def with_variants(aspects: Mapping[str, Sequence[str]], words: pa.Array) -> Aspects:
    """Return `aspects` with the variants of their terms, such as "front desks" for "front desk".

    A variant ends in another of `words` that has the same stem as the term's last word. It goes to
    the first aspect that has it, and never to one when another lists it.
    """
    taken = {term for terms in aspects.values() for term in terms}
    forms_of = _forms([term.rpartition(" ")[2] for term in taken], words)
    extended: Aspects = {}
    for name, terms in aspects.items():
        variants: set[str] = set()
        for term in terms:
            start, space, last_word = term.rpartition(" ")
            variants.update(start + space + form for form in forms_of[last_word])
        extended[name] = [*terms, *sorted(variants - taken)]
        taken |= variants
    return extended


def _forms(wanted: list[str], words: pa.Array) -> dict[str, list[str]]:
    """Map each of `wanted` to those of `words` that have the same stem."""
    wanted_stems = stems(pl.Series(wanted, dtype=pl.String)).to_list()
    candidates = pl.DataFrame({"word": words, "stem": stems(pl.Series(words))})
    candidates = candidates.filter(pl.col("stem").is_in(wanted_stems))
    words_by_stem = dict(candidates.group_by("stem").agg("word").iter_rows())
    return {
        word: words_by_stem.get(stem, []) for word, stem in zip(wanted, wanted_stems, strict=True)
    }


def _normalize_terms(terms: list[str]) -> list[str]:
    """Return each term as the tokeniser spells it, without marks."""
    tokens = tokenize(pa.array(terms))
    spellings = tokens.terms.to_pylist()
    normalized = []
    for ids in tokens.to_lists().to_pylist():
        words = [spellings[token_id] for token_id in ids if token_id > STOP]
        normalized.append(" ".join(words))
    return normalized


def _require_distinct_terms(aspects: Aspects) -> None:
    owner_of: dict[str, str] = {}
    for name, terms in aspects.items():
        for term in terms:
            owner = owner_of.setdefault(term, name)
            if owner != name:
                raise RaytrainError(
                    f"the term {term!r} is listed for two aspects, {owner!r} and {name!r}"
                )
