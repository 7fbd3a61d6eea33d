"""Aspects' names: plurals and other variants, and the lists that users give."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from raytrain.errors import RaytrainError
from raytrain.text.tokens import STOP, Tokens, tokenize

Aspects = dict[str, list[str]]  # Each aspect's name, and the terms that count as a mention of it.


def stems(words: pl.Series) -> pl.Series:
    """A key that a word or phrase shares with its plural, and with its spelling as one word. It need not be a word."""
    stem = pl.first().str.replace_all(" ", "", literal=True)
    for ending, replacement in [
        (r"(..)(?:ies|ie)$", "${1}y"),
        (r"(ss|sh|ch|x|zz)es$", "$1"),
        (r"^(lens|bus|gas|bonus|chorus|canvas)es$", "$1"),
        (r"^(kni|shel|hal|lea|scar)(?:ves|fe)$", "${1}f"),
        (r"^len(s)$|^new(s)$|(..[^su])s$", "$3$1$2"),
        (r"^(menu)s$", "$1"),
        (r"^(col|flav|od|hum)our", "${1}or"),
    ]:
        stem = stem.str.replace(ending, replacement)
    return words.to_frame().select(stem).to_series()


def most_mentioned(given: Tokens, count: int) -> Aspects:
    """The commonest of the names that came with the reviews, taken as they are."""
    mentions = np.bincount(given.ids, minlength=len(given.terms))
    top = np.argsort(-mentions, kind="stable")[: min(count, np.count_nonzero(mentions))]
    return {name: [name] for name in given.terms.take(top).to_pylist()}


def parse_list(lines: Sequence[str]) -> Aspects:
    """Read entries such as `battery` or `service: staff, front desk`."""
    aspects: Aspects = {}
    for line in filter(None, (line.strip() for line in lines)):
        if line.startswith("#"):
            continue
        name, _, others = (part.strip() for part in line.partition(":"))
        terms = _spelt([name, *filter(str.strip, others.split(","))])
        if not all(terms):
            raise RaytrainError(f"the aspect {line!r} has a name or a term without any word in it")
        aspects[name] = list(dict.fromkeys([*aspects.get(name, []), *terms]))
    owners: dict[str, str] = {}
    for name, terms in aspects.items():
        for term in terms:
            if owners.setdefault(term, name) != name:
                raise RaytrainError(
                    f"the term {term!r} is listed for two aspects, {owners[term]!r} and {name!r}"
                )
    if not aspects:
        raise RaytrainError("the list of aspects is empty; to have none, set aspects to 'off'")
    return aspects


def _spelt(terms: list[str]) -> list[str]:
    """The terms as the tokeniser would give them."""
    tokens = tokenize(pa.array(terms))
    words = tokens.terms.to_pylist()
    return [
        " ".join(words[word] for word in ids if word > STOP) for ids in tokens.lists().to_pylist()
    ]


def with_variants(aspects: Mapping[str, Sequence[str]], words: pa.Array) -> Aspects:
    """Add to each term the forms that its last word takes among `words`, unless another aspect has them."""
    taken = {term for terms in aspects.values() for term in terms}
    lasts = pl.Series([term.rpartition(" ")[2] for term in taken], dtype=pl.String)
    stem_of = dict(zip(lasts, stems(lasts), strict=True))
    known = pl.DataFrame({"word": words, "stem": stems(pl.Series(words))})
    forms = dict(
        known.filter(pl.col("stem").is_in(list(stem_of.values())))
        .group_by("stem")
        .agg("word")
        .iter_rows()
    )
    grown: Aspects = {}
    for name, terms in aspects.items():
        splits = (term.rpartition(" ") for term in terms)
        variants = {
            first + gap + form
            for first, gap, last in splits
            for form in forms.get(stem_of[last], [])
        }
        grown[name] = [*terms, *sorted(variants - taken)]
        taken |= variants
    return grown
